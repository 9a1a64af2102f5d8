/*
 * How a reclaim or a rescue goes through the steps of lifecycle/lifecycle.h. It fences PG_VERSION
 * alone, since the server's binary must be able to read and write pg_control behind that fence. It
 * may have to make room for the fence first. And having no journal, it repairs what an interrupted
 * run left from the names of the files.
 */
#include "command/reclaim/file_run.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <search.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "command/common/after.h"
#include "command/reclaim/parts.h"
#include "lifecycle/after_file.h"
#include "lifecycle/supervisor.h"
#include "util/units.h"
#include "wal/write/move.h"
#include "wal/write/spool.h"

#define SLOT_LETTERS "abcdefghijklmnopqrstuvwxyz0123456789_"

/* Where even an overwrite takes room, this much lets PG_VERSION be written a few times. */
static const Space for_fence = {512 * KILOBYTE, 0};

static bool
is_borrowed(const char *path)
{
    return borrowed_place(path).text[0];
}

/* Whoever takes over the fence of a run with --reindex owes its rebuilds. */
static Status
inherit_rebuilds(FileRun *run)
{
    ReclaimRequest *asked = &run->asked, found = {0};
    char *lines = arena_strdup(RUN_ARENA(run), run->found.options);
    Status status = lines ? rescue_options_parse(lines, &found) : fail_no_memory();

    asked->reindex = true;
    asked->reindex_since = found.reindex_since;
    asked->owed = found.owed;
    asked->allow_unlogged_loss |= found.allow_unlogged_loss;
    if (!asked->recovery.bindir)
        asked->recovery.bindir = found.recovery.bindir;
    vec_free(&found.recovery.settings);
    return status;
}

/*
 * Either command goes on behind the fence that either left. A reclaim also works behind that of a
 * run with a journal or with --reindex, which may be waiting for just the room that it frees.
 */
static Status
judge_fence(FileRun *run)
{
    const Cluster *cluster = run->cluster;
    FenceNote note;
    bool has_note;

    if (!cluster->fenced)
        return cluster->control.state == STATE_STARTING_UP ? require_clean_shutdown(cluster) : OK;

    Status status = lifecycle_read_note(&run->lifecycle, &note, &has_note);
    if (status != OK)
        return status->kind == ERR_DAMAGE ? first_error(require_clean_shutdown(cluster), status)
                                          : status;

    bool owes_rebuilds = fence_has_reindex(&note);

    if (!has_note || (is_file_run(note.command) &&
                      !(owes_rebuilds && strcmp(run->command, RECLAIM_COMMAND) == 0)))
    {
        run->found = note;
        if (strcmp(run->command, RECLAIM_COMMAND) != 0)
            after_file_inherit(&run->request->change, &note);
        run->links_in_tablespaces = note_tells_of_links(&note);
        return owes_rebuilds ? inherit_rebuilds(run) : OK;
    }
    run->behind_journal = true;
    if (strcmp(run->command, RECLAIM_COMMAND) != 0 || strcmp(note.command, UNDO_COMMAND) == 0 ||
        run->request->change.undo_file)
        return fence_refusal(cluster);
    return OK;
}

static Status
require_slot(const Cluster *cluster, const char *name)
{
    char path[sizeof(SLOTS_PATH "/") + NAME_SIZE];
    struct stat info = {0};

    snprintf(path, sizeof(path), SLOTS_PATH "/%s", name);
    if (strlen(name) < NAME_SIZE && !name[strspn(name, SLOT_LETTERS)])
        TRY(path_examine(cluster, path, &info));
    if (S_ISDIR(info.st_mode))
        return OK;
    return with_hint(fail(ERR_USAGE, "replication slot \"%s\" does not exist", name),
                     "\"pg_reltool inspect\" names the slots that hold space. If an earlier run "
                     "dropped this one, leave the option out.");
}

static Status
choose_borrowed(FileRun *run)
{
    PathText directory, nearest;
    struct stat info;
    char name[96];

    TRY(other_disk_check(run->cluster, "--borrow", run->asked.borrow, &directory, &nearest));

    /* Copies of a cluster have one system identifier, and may borrow the same disk. */
    TRY(path_examine(run->cluster, ".", &info));
    snprintf(name, sizeof(name), BORROWED_PREFIX "%" PRIx64 ".%" PRIx64, (uint64_t) info.st_ino,
             run->note.run_id);
    return path_join(directory.text, name, &run->borrowed);
}

static Status
require_short(const PathText *path)
{
    if (strlen(path->text) + FENCE_OPTIONS_LEAST < FENCE_PATH_SIZE && !strchr(path->text, '\n'))
        return OK;
    return with_hint(fail(ERR_USAGE, "path \"%s\" is too long, or holds a newline", path->text),
                     "Choose a directory with a shorter and plainer name.");
}

static Status
check_options(FileRun *run)
{
    const ChangeOptions *change = &run->request->change;
    ReclaimOptions *options = &run->asked.files;
    const Supervisor *supervisor;

    vec_foreach (name, &options->drop_slots)
        TRY(require_slot(run->cluster, *name));
    if (options->spool_directory)
        TRY(spool_check_path(run->cluster, options->spool_directory));
    if (run->asked.move_wal)
        TRY(wal_move_check(run->cluster, run->asked.move_wal, &run->wal_target));
    else if (!is_borrowed(run->found.path))
        snprintf(run->wal_target.text, sizeof(run->wal_target.text), "%s", run->found.path);
    if (run->asked.borrow)
        TRY(choose_borrowed(run));
    TRY(require_short(&run->wal_target));
    TRY(require_short(&run->borrowed));
    TRY(supervisor_find(run->cluster, &supervisor));
    options->supervised = supervisor != NULL;
    options->behind_journal = run->behind_journal;
    return change->undo_file ? undo_log_check_path(run->cluster, change->undo_file) : OK;
}

Status
file_run_measure(FileRun *run)
{
    ReclaimResult *result = run->result;

    if (IS_DRY(run) && result->rooms.count > 0)
        return OK;

    /* Such a file system counts a removal only once that is committed. */
    vec_foreach (room, &result->rooms)
    {
        if (room->copies_on_write && run->changed)
            TRY(file_system_sync(run->cluster,
                                 access(room->directory, F_OK) != 0 ? "." : room->directory));
    }
    if (run->changed)
        rooms_await_removals(&result->rooms);
    TRY(rooms_measure(run->cluster, RUN_ARENA(run), &result->rooms));
    result->run.free_bytes_before = result->rooms.items[0].free_before.bytes;
    result->run.free_bytes_after = result->rooms.items[0].measured.bytes;
    return OK;
}

Status
file_run_open(FileRun *run)
{
    RunResult *result = &run->result->run;

    run->note.run_id = (uint64_t) time(NULL) << 24 ^ (uint64_t) getpid();
    snprintf(run->note.command, sizeof(run->note.command), "%s", run->command);
    TRY(lifecycle_open(&run->lifecycle, run->request->data_directory, &run->request->change));
    run->cluster = run->lifecycle.cluster;
    TRY(settings_require_usable(run->cluster->settings, run->cluster->fenced));
    TRY(file_run_measure(run));
    result->version = run->cluster->control.layout.version->major;
    result->state = cluster_state_name(run->cluster->control.state);
    TRY(judge_fence(run));
    return check_options(run);
}

static void
leave_in_arena(void *path)
{
    (void) path;
}

Status
file_run_survey(FileRun *run, const Monitor *monitor)
{
    if (!IS_DRY(run))
    {
        tdestroy(run->gone, leave_in_arena);
        run->gone = NULL;
    }
    survey_free(&run->survey);
    monitor_stage(monitor, "listing files", 0);
    return survey_take(run->cluster, run->request->parallel_workers, monitor, &run->survey);
}

Status
file_run_tell(const FileRun *run, const char *step)
{
    TRY(GOT(step));
    monitor_stage(run->request->monitor, NULL, 0);
    if (run->asked.tell)
        run->asked.tell(step);
    return vec_push(&run->result->steps, step);
}

/* Raises the fence with this note, or with NULL lifts it. */
static Status
write_version_file(FileRun *run, const FenceNote *note)
{
    Files *files;

    TRY(files_open(run->cluster, run->request->change.no_sync, &files));

    Status status = note ? lifecycle_fence_version(&run->lifecycle, files, note)
                         : lifecycle_lift_version(&run->lifecycle, files);
    return first_error(status, files_close(files));
}

/*
 * A full btrfs refuses even an overwrite of three bytes, but not an unlink. The files that go for
 * it are those that even a server which starts at this moment does not miss.
 */
static Status
write_version_file_with_room(FileRun *run, const FenceNote *note)
{
    static const Dispensable kinds[] = {DISPENSE_CACHES, DISPENSE_MAPS};
    Status status = write_version_file(run, note);

    for (size_t i = 0; i < lengthof(kinds) && error_is_disk_full(status) &&
                       run->result->rooms.items[0].copies_on_write;
         i++)
    {
        error_free(status);
        TRY(file_run_survey(run, NULL));
        TRY(dispense_with(run, kinds[i], run->result->rooms.items, NULL, for_fence));
        status = write_version_file(run, note);
    }
    return error_is_disk_full(status)
               ? with_hint(status, "Free %s on \"%s\", as by moving a log file away.",
                           size_text(for_fence.bytes).text, run->result->rooms.items[0].mount_point)
               : status;
}

static Status
write_note(FileRun *run, const char *path)
{
    snprintf(run->note.path, sizeof(run->note.path), "%.*s", FENCE_PATH_SIZE - 1, path);
    return file_run_rewrite_note(run);
}

Status
file_run_note_path(FileRun *run, const char *path)
{
    if (IS_DRY(run) || run->behind_journal || strcmp(run->note.path, path) == 0)
        return OK;
    return write_note(run, path);
}

Status
file_run_rewrite_note(FileRun *run)
{
    file_run_encode_options(run);
    return write_version_file_with_room(run, &run->note);
}

Status
file_run_fence(FileRun *run)
{
    const ChangeOptions *change = &run->request->change;
    bool was_fenced = run->cluster->fenced;

    if (IS_DRY(run))
        return OK;
    TRY(after_file_take(run->cluster, change));
    if (change->undo_file)
        TRY(undo_log_create(run->cluster, change, RECLAIM_COMMAND, run->note.run_id, &run->undo));
    if (!run->behind_journal)
    {
        if (was_fenced)
            lifecycle_adopt(&run->lifecycle, FENCE_VERSION);
        run->unsettled = was_fenced;
        TRY(write_note(run, was_fenced ? run->found.path : run->wal_target.text));
        TRY(lifecycle_hold_pid_file(&run->lifecycle));
        TRY(fence_require_same_control(run->cluster));
        TRY(cluster_reread(run->cluster));
    }
    if (was_fenced)
        TRY(file_run_repair(run));
    run->unsettled = false;
    return file_run_measure(run);
}

static Outcome
outcome_of(const FileRun *run, Status status, bool still_down)
{
    Outcome outcome = lifecycle_outcome(&run->lifecycle, status, run->changed,
                                        run->result->run.outcome == OUTCOME_PARTIAL);

    /* Exit statuses 0 and 2 say that the server may start. */
    if (run->behind_journal && (status == OK || run->changed))
        return OUTCOME_UNFINISHED;
    return still_down && outcome != OUTCOME_UNFINISHED ? OUTCOME_STILL_DOWN : outcome;
}

/* Why the fence stays matters more than the error that the run had come to. */
static Status
lift(FileRun *run, Status earlier)
{
    Status status = file_run_release_wal(run);

    if (strcmp(run->command, RESCUE_COMMAND) == 0)
        after_script_save_early(&run->request->change, &run->result->run);
    if (status == OK)
        status = write_version_file_with_room(run, NULL);
    if (status != OK && earlier != OK && strcmp(status->message, earlier->message) != 0)
        error_free(RECLAIM_NOTE(run->result, warnings, "%s", earlier->message));
    return first_error(status, earlier);
}

void
file_run_close(FileRun *run, Status status, bool still_down)
{
    RunResult *result = &run->result->run;

    if (run->lifecycle.fence != FENCE_NONE && !run->unsettled)
        status = lift(run, status);

    bool fenced = run->lifecycle.fence != FENCE_NONE;
    if (fenced || run->behind_journal)
        result->state = "fenced";

    /* Behind the fence, undo needs the file to recognise the run. */
    status =
        first_error(status, undo_log_close(run->undo, status != OK && !run->changed && !fenced));
    tdestroy(run->gone, leave_in_arena);
    survey_free(&run->survey);
    status = first_error(status, lifecycle_close(&run->lifecycle));
    result->outcome = outcome_of(run, status, still_down);
    reclaim_conclude(run->result, status);
}
