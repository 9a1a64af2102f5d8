/*
 * The undo command:
 *
 *   check    the whole file, that the cluster is where the run left it, and that there is room
 *   fence    as any run does, with the undo file in the journal's place
 *   restore  the files
 *   lift     pg_control gets the bytes that it had before the run
 *
 * The file of an interrupted run gets a trailer first. So behind an "undo" fence there is always a
 * whole file, and starting again from the top is always right.
 */
#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "change/interrupted.h"
#include "command/common/commands.h"
#include "command/undo/undo.h"
#include "format/wal_records.h"
#include "lifecycle/lifecycle.h"
#include "storage/disk.h"
#include "storage/file.h"
#include "undo/log.h"
#include "undo/restore.h"
#include "wal/read/followers.h"
#include "wal/read/reader.h"
#include "wal/write/space.h"

typedef struct Undo
{
    const Request *request;
    RunResult *result;
    Lifecycle lifecycle;
    Cluster *cluster; /* the life cycle's */
    Files *files;
    UndoFile file;
    Control original;   /* pg_control as the run found it */
    bool needs_trailer; /* the run was interrupted, and this is the first attempt to undo it */
    UndoTrailer trailer;
} Undo;

static bool
control_is(const Undo *u, const uint8_t bytes[CONTROL_SIZE])
{
    return memcmp(u->cluster->control.bytes, bytes, CONTROL_SIZE) == 0;
}

static bool
is_as_before(const Undo *u)
{
    return control_is(u, u->file.header.control);
}

static bool
is_as_left(const Undo *u)
{
    return u->file.has_trailer && control_is(u, u->file.trailer.control);
}

static Status
require_same_cluster(Undo *u)
{
    if (u->file.header.system_id != u->cluster->control.system_id)
        return with_hint(
            fail(ERR_REFUSED, "undo file \"%s\" is from another cluster", u->file.path),
            "Check the file's name and the data directory.");
    return in_context(control_parse(u->file.header.control, &u->original),
                      "undo file \"%s\" is damaged", u->file.path);
}

static bool
is_of_reclaim(const Undo *u)
{
    return strcmp(u->file.header.command, RECLAIM_COMMAND) == 0;
}

/*
 * A reclaim removes nothing before its file is whole. It leaves pg_control as it is, and so can a
 * server that starts: a segment that the server has filled since must not get its old bytes back.
 */
static Status
require_reclaim_undoable(const Undo *u)
{
    const Control *control = &u->cluster->control;

    vec_foreach (target, &u->file.targets)
    {
        const char *path = (*target)->path;
        const char *name = strrchr(path, '/');
        bool exists;
        bool used = false;
        TimeLineId timeline;
        WalSegment segment;

        TRY(file_exists(u->cluster->storage.directory, path, &exists));
        if (!exists)
            TRY(undo_file_require_whole(&u->file));
        if (exists && name && name == path + strlen(WAL_DIRECTORY) &&
            wal_parse_name(name + 1, control->wal_segment_size, &timeline, &segment) &&
            segment >= control->checkpoint.redo / control->wal_segment_size)
            TRY(wal_segment_is_used(u->cluster, name + 1, &used));
        if (used)
            return with_hint(
                with_detail(fail(ERR_REFUSED, "cluster has been started since the run"),
                            "File \"%s\" holds new WAL.", path),
                "Once the server has started, only a backup leads back.");
    }
    return OK;
}

/* A checkpoint can begin in one segment and fill it. */
static WalSegment
first_unfilled(const WalFormat *format, const Control *control)
{
    WalEnd end = wal_after_record(format, (WalEnd){.next = control->checkpoint_at},
                                  wal_checkpoint_record_size(format->version));

    return end.next / format->segment_size;
}

static Status
require_not_archived(const Undo *u, const WalFormat *format, WalSegment segment)
{
    char path[WAL_PATH_SIZE];
    bool is_archived;

    TRY(wal_space_is_archived(u->cluster, format, segment, &is_archived));

    /* With no archive, a reclaim took one that is gone. The check of the files will judge that. */
    wal_segment_path(format, segment, path);
    if (is_archived && cluster_archiving(u->cluster) == ARCHIVING_OFF)
        TRY(file_exists(u->cluster->storage.directory, path, &is_archived));
    if (!is_archived)
        return OK;
    return with_hint(
        with_detail(fail(ERR_REFUSED, "some of the run's WAL has been archived"),
                    "After an undo, the server would write other WAL under the same names."),
        "Only a backup leads back.");
}

/* A later run with --wal=archive may have archived the run's WAL, and changed nothing else. */
static Status
require_none_archived(const Undo *u, const WalFormat *format)
{
    if (!is_as_left(u) || u->cluster->fenced)
        return OK;

    WalSegment first = first_unfilled(format, &u->original);
    WalSegment past = first_unfilled(format, &u->cluster->control);

    /* It takes the oldest that waits, and one that the checkpoint fills even if none waits. */
    if (first < past)
        TRY(require_not_archived(u, format, first));
    return first + 1 < past ? require_not_archived(u, format, past - 1) : OK;
}

/* The server will start from it, and it may begin in a segment that the run did not write to. */
static Status
require_old_checkpoint(const Undo *u)
{
    WalFormat format = wal_format(&u->original);
    char path[WAL_PATH_SIZE];

    wal_segment_path(&format, u->original.checkpoint_at / format.segment_size, path);
    TRY(undo_restore_require_file(u->cluster, &u->file, path));
    return is_of_reclaim(u) ? OK : require_none_archived(u, &format);
}

/* There is no note: the run is over, or it was killed before it had raised its fence. */
static Status
accept_without_note(Undo *u)
{
    if (!u->cluster->fenced && !is_of_reclaim(u))
        TRY(require_clean_shutdown(u->cluster));

    /* An earlier undo may have added the trailer, and not yet cut off the room behind it. */
    if (is_as_before(u) && (!u->file.has_trailer || u->file.damage != OK))
    {
        u->needs_trailer = true;
        return OK;
    }
    TRY(undo_file_require_whole(&u->file));
    if (is_as_left(u) || (is_as_before(u) && u->cluster->fenced))
        return OK;
    if (is_as_before(u))
        return with_hint(fail(ERR_REFUSED, "this run has already been undone"),
                         "The cluster is as it was before the run, and the server may start.");
    return with_hint(
        with_detail(fail(ERR_REFUSED, "cluster has been started or changed since the run"),
                    "Its pg_control is not the one that the run left."),
        "Undo any later run first. Once the server has started, only a backup leads back.");
}

/* Only the journal knows how much of a file without a trailer the run had relied on. */
static Status
require_all_relied_on(const Undo *u, const FenceNote *note)
{
    InterruptedRun run;

    if (is_of_reclaim(u))
        return OK;

    Status status = interrupted_run_read(u->cluster, note, &run);

    if (status == OK)
        return undo_file_require_length(&u->file, run.undo_length);
    if (!error_is_local(status) || !(u->file.has_trailer || is_as_before(u)))
        return in_context(status, "could not tell whether the undo file is whole");
    error_free(status);
    return OK;
}

static Status
accept_with_note(Undo *u, const FenceNote *note)
{
    const Control *control = &u->cluster->control;

    if (note->run_id != u->file.run_id)
        return with_detail(fence_refusal(u->cluster), "Undo file \"%s\" is not that run's.",
                           u->file.path);
    u->needs_trailer = strcmp(note->command, UNDO_COMMAND) != 0;
    TRY(u->needs_trailer ? require_all_relied_on(u, note) : undo_file_require_whole(&u->file));
    if (u->needs_trailer)
        memcpy(u->trailer.journal, note->path, sizeof(u->trailer.journal));

    if (is_as_before(u) || is_as_left(u) ||
        fence_control_matches(control, u->file.header.control) ||
        (u->file.has_trailer && fence_control_matches(control, u->file.trailer.control)))
        return OK;
    return with_hint(fail(ERR_REFUSED, "file \"%s\" was changed by another program", CONTROL_PATH),
                     "Put back the one that the run left, or restore the cluster from a backup.");
}

static Status
accept_cluster(Undo *u)
{
    FenceNote note;
    bool has_note = false;

    u->trailer = u->file.trailer;
    if (!u->file.has_trailer)
        memcpy(u->trailer.control, u->file.header.control, CONTROL_SIZE);
    if (u->cluster->fenced)
        TRY(lifecycle_read_note(&u->lifecycle, &note, &has_note));
    return has_note ? accept_with_note(u, &note) : accept_without_note(u);
}

/* NULL if there is none, or if it is a file of the cluster's that will be restored. */
static const char *
journal_to_remove(const Undo *u)
{
    const char *journal = u->trailer.journal;

    return is_own_file(journal) && !undo_file_find(&u->file, journal) ? journal : NULL;
}

static Status
measure_free(const Undo *u, uint64_t *bytes)
{
    Disk disk;

    TRY(disk_measure(u->cluster->storage.directory, ".", &disk));
    *bytes = disk.free_bytes;
    return OK;
}

static Status
open_and_check(Undo *u)
{
    const Request *request = u->request;

    TRY(lifecycle_open(&u->lifecycle, request->data_directory, &request->change));
    u->cluster = u->lifecycle.cluster;
    u->result->version = u->cluster->control.layout.version->major;
    u->result->state = cluster_state_text(u->cluster);

    TRY(undo_file_open(request->change.undo_file, request->monitor, &u->file));
    if (strlen(u->file.path) >= FENCE_PATH_SIZE || strchr(u->file.path, '\n'))
        return with_hint(
            fail(ERR_USAGE, "path of undo file \"%s\" cannot be recorded", u->file.path),
            "Move it to one of under %d bytes, without a newline.", FENCE_PATH_SIZE);
    TRY(GOT(u->result->command = arena_strdup(&u->result->arena, u->file.header.command)));
    u->result->undo_bytes = u->file.length;
    u->result->pages_written = u->file.saved_bytes / u->cluster->control.layout.block_size;

    TRY(require_same_cluster(u));
    TRY(accept_cluster(u));
    TRY(is_of_reclaim(u) ? require_reclaim_undoable(u) : require_old_checkpoint(u));
    TRY(undo_restore_check(u->cluster, &u->file, journal_to_remove(u), &request->change));
    return measure_free(u, &u->result->free_bytes_before);
}

static Status
raise_fences(Undo *u)
{
    FenceNote note = {.command = UNDO_COMMAND, .run_id = u->file.run_id};

    TRY(files_open(u->cluster, u->request->change.no_sync, &u->files));
    if (u->needs_trailer)
        TRY(undo_log_seal(&u->file, &u->trailer, u->request->change.no_sync));

    snprintf(note.path, sizeof(note.path), "%s", u->file.path);
    Status status = lifecycle_fence_version(&u->lifecycle, u->files, &note);
    if (status == OK)
        status = lifecycle_hold_pid_file(&u->lifecycle);

    /* A cluster that was whole still is, and need not stay down. */
    if (status != OK && !u->cluster->fenced && u->lifecycle.fence != FENCE_NONE)
        return first_error(status, lifecycle_lift_version(&u->lifecycle, u->files));
    TRY(status);
    return lifecycle_fence_control(&u->lifecycle, u->files);
}

/* Behind an "undo" fence nothing needs it, and the files may need its space. */
static Status
remove_journal(Undo *u)
{
    const char *journal = journal_to_remove(u);

    if (!journal)
        return OK;

    /* It may lie on a disk that is gone. */
    if (journal[0] == '/' && access(journal, F_OK) != 0 && errno == ENOENT)
        return OK;
    return files_unlink(u->files, journal);
}

static int64_t
size_now(const Undo *u, const char *path)
{
    struct stat info;

    return fstatat(u->cluster->storage.directory, path, &info, 0) == 0 ? info.st_size : 0;
}

static int64_t
foresee_gain(const Undo *u)
{
    const char *journal = journal_to_remove(u);
    uint64_t gain = journal && journal[0] != '/' ? (uint64_t) size_now(u, journal) : 0;

    /* Unsigned, since the sizes come from a file, and their sum may wrap. */
    vec_foreach (target, &u->file.targets)
        gain += (uint64_t) size_now(u, (*target)->path) - ((*target)->absent ? 0 : (*target)->size);
    return Max(Min((int64_t) gain, INT64_MAX / 4), -(INT64_MAX / 4));
}

static Status
undo(Undo *u)
{
    TRY(open_and_check(u));
    u->result->free_bytes_after = u->result->free_bytes_before;
    if (u->request->change.dry_run)
    {
        u->result->net.other_gain = foresee_gain(u);
        return OK;
    }

    TRY(raise_fences(u));
    TRY(remove_journal(u));
    TRY(undo_restore(u->files, &u->file, u->request->monitor));
    TRY(lifecycle_lift_control(&u->lifecycle, u->files, u->file.header.control));
    TRY(lifecycle_lift_version(&u->lifecycle, u->files));

    u->result->state = cluster_state_name(u->original.state);
    error_free(measure_free(u, &u->result->free_bytes_after));
    return OK;
}

void
undo_run(const Request *request, RunResult *result)
{
    Undo u = {.request = request, .result = result};
    Status status = undo(&u);

    /* All that was written is synced by now, or the cluster is fenced. */
    error_free(files_close(u.files));
    undo_file_close(&u.file);
    result->error = first_error(status, lifecycle_close(&u.lifecycle));
    result->outcome = lifecycle_outcome(&u.lifecycle, result->error, false, false);

    /* An undo is all or nothing: one that was stopped before its fence has done no part. */
    if (result->outcome == OUTCOME_PARTIAL)
        result->outcome = OUTCOME_REFUSED;
    if (result->outcome == OUTCOME_UNFINISHED)
    {
        result->state = "fenced";
        result->error = with_hint(result->error, "Remove the cause, and then run undo again, or "
                                                 "\"pg_reltool resume\".");
    }
}
