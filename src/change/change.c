/*
 * The beginning and the end of a run.
 *
 *   begin    undo file, fence in PG_VERSION, PID file, journal, fence in pg_control
 *   seal     segment switch, checkpoint record, sync, and the final pg_control noted in the journal
 *   lift     the undo file's trailer, pg_control, journal, PID file, PG_VERSION
 *
 * So while pg_control is fenced there is a journal, and while it is not, no page is half changed.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <time.h>

#include "cluster/clean_stop.h"
#include "files/destination.h"
#include "state.h"
#include "util/assert.h"
#include "wal/read/end.h"
#include "wal/read/followers.h"
#include "wal/write/multi_log.h"
#include "wal/write/space.h"

Status
change_create(Lifecycle *lifecycle, const ChangeOptions *options, unsigned nworkers,
              Change **result)
{
    Cluster *cluster = lifecycle->cluster;

    TRY(ALLOC(*result, 1));

    Change *change = *result;
    change->cluster = cluster;
    change->lifecycle = lifecycle;
    change->options = *options;
    change->options.journal_directory = NULL;
    change->nworkers = nworkers;
    change->control = cluster->control;
    change->wal_format = wal_format(&cluster->control);
    pthread_mutex_init(&change->lock, NULL);
    pthread_cond_init(&change->applied, NULL);

    if (options->journal_directory)
    {
        TRY(destination_require_outside(cluster, options->journal_directory, "journal directory"));
        TRY(GOT(change->journal_directory = realpath(options->journal_directory, NULL)));
        change->options.journal_directory = change->journal_directory;
    }
    return options->dry_run ? OK : files_open(cluster, options->no_sync, &change->files);
}

void
change_plan_opening(Change *change)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    change->state.commit_time = (int64_t) now.tv_sec * 1000000 + now.tv_nsec / 1000;
    change->state.has_restore_point = change->control.wal_level != WAL_LEVEL_MINIMAL &&
                                      xid_can_be_spared(&change->control.checkpoint);
}

/* Every server replays pglz, whatever its settings and however it was built. */
static ImageCodec
choose_codec(const Change *change)
{
    Compression wanted = change->options.wal_compression;

    if (wanted == COMPRESS_DEFAULT)
        return cluster_compresses_with_lz4(change->cluster) ? IMAGE_LZ4 : IMAGE_PGLZ;
    return wanted == COMPRESS_LZ4 ? IMAGE_LZ4 : wanted == COMPRESS_PGLZ ? IMAGE_PGLZ : IMAGE_PLAIN;
}

static Status
choose_wal(Change *change)
{
    const Version *version = change->control.layout.version;
    Compression compression = change->options.wal_compression;

    if (compression == COMPRESS_LZ4 && version->wal_image_lz4 == 0)
        return with_hint(
            fail(ERR_USAGE, "PostgreSQL %u cannot replay page images in lz4", version->major),
            "Leave --wal-compression out.");
    change->state.writes_wal =
        change->options.wal != WAL_MODE_SKIP && change->control.wal_level != WAL_LEVEL_MINIMAL;
    change->state.wal_codec = choose_codec(change);
    change->state.next_xid = change->control.checkpoint.next_xid;
    change_plan_opening(change);
    if (change->cluster->clean_stop)
        change->state.wal = change->cluster->clean_stop->wal_end;
    else
        TRY(wal_end_find(change->cluster, &change->state.wal));
    change->info.stamp = change->state.wal.next;
    return OK;
}

/* Relation files are looked at as they are written. These are written by every run. */
static Status
require_no_links(const Change *change)
{
    char segment[WAL_PATH_SIZE];
    const char *const paths[] = {"PG_VERSION", CONTROL_PATH, segment};
    struct stat info;

    wal_segment_path(&change->wal_format, change->state.wal.next / change->wal_format.segment_size,
                     segment);
    for (size_t i = 0; i < lengthof(paths) && !change->options.allow_hard_links; i++)
    {
        bool exists = fstatat(change->cluster->storage.directory, paths[i], &info, 0) == 0;

        if (!exists && errno != ENOENT)
            return fail_errno(ERR_READ, "could not stat file \"%s\"", paths[i]);
        if (exists && info.st_nlink > 1)
            return with_hint(
                fail(ERR_REFUSED, "file \"%s\" has more than one hard link", paths[i]),
                "A copy made with links would be changed too. If it is no longer needed, pass "
                "--allow-hard-links.");
    }
    return OK;
}

static Status
describe_run(Change *change, const char *command, const Bytes *request)
{
    RunInfo *info = &change->info;
    struct timespec now;

    /* It only has to differ from the runs before it on this cluster. */
    clock_gettime(CLOCK_REALTIME, &now);
    if (getrandom(&info->run_id, sizeof(info->run_id), GRND_NONBLOCK) != sizeof(info->run_id))
        info->run_id = (uint64_t) now.tv_sec << 30 | (uint64_t) now.tv_nsec;
    info->started_at = now.tv_sec;
    memcpy(info->original_control, change->control.bytes, CONTROL_SIZE);

    if (request->count > JOURNAL_MAX_REQUEST)
        return fail(ERR_USAGE, "the patterns are too long in all");
    TRY(bytes_append(&info->request, request->items, request->count));
    if (!change->options.undo_file)
        return OK;
    TRY(undo_log_create(change->cluster, &change->options, command, info->run_id, &change->undo));
    snprintf(info->undo_file, sizeof(info->undo_file), "%s", undo_log_path(change->undo));
    return OK;
}

Status
change_prepare(Change *change)
{
    TRY(choose_wal(change));
    TRY(require_no_links(change));
    if (change->options.undo_file)
        TRY(undo_log_check_path(change->cluster, change->options.undo_file));
    TRY(wal_archive_plan(change));
    return headroom_survey(change);
}

Status
change_begin(Change *change, const char *command, const Bytes *request, size_t most_indexes)
{
    Assert(change->info.stamp != 0 && !change->resumed && !change->writers);
    change->info.most_indexes = most_indexes;
    if (change->options.dry_run)
    {
        TRY(page_writers_create(change, SIZE_MAX));
        return journal_place_foresee(change, request);
    }
    TRY(describe_run(change, command, request));
    TRY(journal_place(change, command));
    TRY(lifecycle_fence_control(change->lifecycle, change->files));
    return page_writers_create(change, journal_capacity(change->journal));
}

Status
change_rehearse(const Change *change, Change **rehearsal)
{
    ChangeOptions options = {.dry_run = true, .allow_hard_links = change->options.allow_hard_links};

    Assert(change_is_flushed(change));
    TRY(change_create(change->lifecycle, &options, change->nworkers, rehearsal));
    TRY(run_state_copy(&change->state, &(*rehearsal)->state));
    (*rehearsal)->info.stamp = change->info.stamp;
    return page_writers_create(*rehearsal, SIZE_MAX);
}

bool
change_left_out_map_pages(const Change *change)
{
    return change->left_out_map_pages;
}

size_t
change_most_indexes(const Change *change)
{
    return change->journal ? journal_most_indexes(change->journal) : SIZE_MAX;
}

bool
change_is_dry(const Change *change)
{
    return change->options.dry_run;
}

bool
change_writes_wal(const Change *change)
{
    return change->state.writes_wal;
}

void
change_allow_hard_links(Change *change)
{
    change->options.allow_hard_links = true;
}

Status
change_make_durable(Change *change)
{
    TRY(change_flush(change));
    return commit_state(change);
}

Status
change_note_owed(Change *change, FenceNote *standing, const char *list)
{
    return change->broken ? OK
                          : lifecycle_note_owed(change->lifecycle, change->files, standing, list);
}

WalEnd
change_wal_end(const Change *change)
{
    Assert(change_is_flushed(change));
    return change->state.wal;
}

Status
change_advance_oldest(Change *change, Xid xid, Oid xid_database, MultiXactId multi,
                      Oid multi_database)
{
    Checkpoint next = change->control.checkpoint;
    bool moves_xid = xid >= FIRST_NORMAL_XID && xid_precedes(next.oldest_xid, xid);
    bool moves_multi = multi != INVALID_MULTI && xid_precedes(next.oldest_multi, multi);

    if (moves_xid)
    {
        next.oldest_xid = xid;
        next.oldest_xid_database = xid_database;

        /* As AdvanceOldestCommitTsXid: left behind, it would soon seem to lie in the future. */
        if (next.oldest_commit_ts_xid != INVALID_XID &&
            xid_precedes(next.oldest_commit_ts_xid, xid))
            next.oldest_commit_ts_xid = xid;
    }
    if (moves_multi)
    {
        next.oldest_multi = multi;
        next.oldest_multi_database = multi_database;
    }

    if ((moves_xid || moves_multi) && !change->state.changed)
        TRY(commit_nothing(change));

    MultiTruncation truncation;
    if (multi_log_find_truncation(change->cluster, &change->control.checkpoint, &next, &truncation))
    {
        TRY(multi_log_save(change->undo, change->control.layout.block_size, &truncation));
        change->state.undo_length = undo_log_length(change->undo);
        change->state.truncates_members = true;
    }
    change->control.checkpoint = next;
    return OK;
}

/* As vac_truncate_clog. A standby takes these limits from no checkpoint. */
static Status
log_oldest(const Change *change, WalWriter *writer, const Checkpoint *checkpoint)
{
    const Control *before = &change->cluster->control;
    WalRecord record;
    MultiTruncation truncation;

    for (XidLog log = XID_LOG_STATUS; log <= XID_LOG_TIMESTAMP; log++)
    {
        uint32_t page;

        if (!xid_log_frees_file(before, log, checkpoint->oldest_xid, &page))
            continue;
        wal_xid_log_truncate_record(&record, before->layout.version, log, page, checkpoint);
        TRY(wal_writer_append(writer, &record, INVALID_XID));
    }
    if (!change->state.truncates_members ||
        !multi_log_find_truncation(change->cluster, &before->checkpoint, checkpoint, &truncation))
        return OK;
    wal_multi_truncate_record(&record, &truncation);
    return wal_writer_append(writer, &record, INVALID_XID);
}

static Status
log_last_records(const Change *change, WalWriter *writer)
{
    WalRecord record;

    if (change->state.writes_wal)
        return log_oldest(change, writer, &change->control.checkpoint);
    wal_barrier_record(&record);
    return wal_writer_append(writer, &record, INVALID_XID);
}

/* The undo file must have the old bytes first, so the records are measured before they are written.
 */
static Status
log_up_to_checkpoint(Change *change, WalWriter *writer)
{
    WalWriter counter = {.format = writer->format, .end = writer->end};
    bool switches;

    TRY(log_last_records(change, &counter));
    TRY(wal_switch_prepare(change, counter.end.next, &switches));
    TRY(log_last_records(change, writer));
    if (switches)
        TRY(wal_writer_switch(writer));
    change->switch_bytes = writer->end.next - counter.end.next;
    return OK;
}

/*
 * A shutdown checkpoint, as CreateCheckPoint() writes it: its redo point is the record itself.
 *
 * A run needs one at any wal_level. Its pages bear an LSN past the old redo point, so
 * XLogRecordAssemble() would take them for imaged since that checkpoint, and leave out the
 * full-page image that protects their next write from tearing.
 */
static Status
write_checkpoint(Change *change, WalWriter *writer, Control *final)
{
    Checkpoint *checkpoint = &final->checkpoint;
    WalRecord record;

    TRY(log_up_to_checkpoint(change, writer));
    final->state = STATE_SHUT_DOWN;
    final->time = checkpoint->time = time(NULL);
    final->checkpoint_at = checkpoint->redo = wal_record_start(writer->format, writer->end.next);
    checkpoint->previous_timeline = checkpoint->timeline;
    checkpoint->next_xid = change->state.next_xid;
    checkpoint->oldest_active_xid = INVALID_XID;

    /* A summarizer leaves a gap after "minimal", across which no incremental backup is taken. */
    checkpoint->wal_level = change->state.writes_wal ? final->wal_level : WAL_LEVEL_MINIMAL;

    wal_checkpoint_record(&record, final->layout.version, checkpoint);
    TRY(wal_writer_append(writer, &record, INVALID_XID));
    change->state.wal = writer->end;
    TRY(wal_writer_pad(writer));
    return wal_writer_flush(writer);
}

/* Once this state is in the journal, all that is left to do is to write its final_control. */
static Status
seal(Change *change)
{
    const WalFormat *format = &change->wal_format;
    RunState *state = &change->state;
    Control final = change->control;
    Bytes buffer = {0};
    WalWriter writer = {format, state->wal, change->files, &buffer};

    if (change->files)
        TRY(wal_space_reserve(change->files, format, state->wal.next,
                              wal_finishing_limit(format, state->wal.next)));
    Status status = write_checkpoint(change, &writer, &final);
    vec_free(&buffer);
    TRY(status);

    control_encode(&final, state->final_control);
    change->control = final;
    if (change->options.dry_run)
        return OK;

    /* An archiver may be at work already, and until the state is saved resume can rewrite these. */
    if (change->options.wal != WAL_MODE_ARCHIVE &&
        cluster_archiving(change->cluster) != ARCHIVING_OFF)
        TRY(wal_space_mark_ready(change->files, change->cluster, format, change->info.stamp,
                                 state->wal.next));
    state->finished = true;
    return commit_state(change);
}

static Status
remove_old_members(Change *change)
{
    Control before;
    Control after;
    MultiTruncation truncation;

    TRY(control_parse(change->info.original_control, &before));
    TRY(control_parse(change->state.final_control, &after));
    return multi_log_find_truncation(change->cluster, &before.checkpoint, &after.checkpoint,
                                     &truncation)
               ? multi_log_remove(change->files, after.layout.block_size, &truncation)
               : OK;
}

/* Whatever this process was asked for, an earlier one may have archived and reused segments. */
static Status
remove_stranded_wal(Change *change)
{
    Control before;
    Control after;

    TRY(control_parse(change->info.original_control, &before));
    TRY(control_parse(change->state.final_control, &after));
    return wal_space_close_gap(change->files, change->cluster, &change->wal_format,
                               wal_archive_untouched_before(change, before.checkpoint_at),
                               after.checkpoint_at);
}

/* pg_control first, since resume needs the journal for as long as that is fenced. */
static Status
lift(Change *change, const uint8_t *control)
{
    /* Without a new checkpoint, the server must find no page changed. */
    Assert(change->state.finished || !change->state.changed);
    TRY(lifecycle_lift_control(change->lifecycle, change->files, control));
    if (change->state.finished && change->state.truncates_members)
        TRY(remove_old_members(change));
    if (change->state.finished)
        TRY(remove_stranded_wal(change));
    if (change->journal_path[0] != '\0' && !journal_is_in_wal(change->journal_path))
        TRY(files_unlink(change->files, change->journal_path));
    TRY(files_sync(change->files));
    return lifecycle_lift_version(change->lifecycle, change->files);
}

/* A rehearsal shares the life cycle of a run that may be fenced. */
static bool
has_fence(const Change *change)
{
    return !change->options.dry_run && change->lifecycle->fence != FENCE_NONE;
}

/*
 * Leaves the fences up if the files may be behind the journal, or a table is invalid or not yet
 * logged, or a memo tells of work that nothing else could find again.
 */
static Status
end_run(Change *change, bool keep_undo)
{
    RunState *state = &change->state;

    if (change->broken || state->deferred_wal.is_pending || state->job.description.count > 0 ||
        state->memo_at != 0)
        return OK;
    if (state->changed && !state->finished)
    {
        TRY(wal_archive_before_seal(change));
        TRY(seal(change));
    }
    if (!has_fence(change))
        return OK;
    if (state->finished && change->lifecycle->fence == FENCE_CONTROL)
        TRY(wal_archive_after_seal(change));

    /* An undo file that cannot be ended is no reason to keep the server down. */
    const uint8_t *control = state->finished ? state->final_control : change->info.original_control;
    Status undo_status = keep_undo ? undo_log_finish(change->undo, control) : OK;
    return first_error(lift(change, control), undo_status);
}

static void
change_free(Change *change)
{
    page_writers_free(change);
    journal_close(change->journal);
    vec_foreach (directory, &change->copying_directories)
        free(*directory);
    vec_free(&change->copying_directories);
    vec_free(&change->info.request);
    run_state_free(&change->state);
    free(change->journal_directory);
    error_free(change->breakage);
    pthread_cond_destroy(&change->applied);
    pthread_mutex_destroy(&change->lock);
    free(change);
}

Status
change_finish(Change *change, bool failed, ChangeSummary *summary)
{
    *summary = (ChangeSummary){0};
    if (!change)
        return OK;

    Status status = page_writers_wait(change);
    bool keep_undo = !failed || change->state.changed || change->touched || change->resumed;

    status = first_error(end_run(change, keep_undo), status);

    *summary = (ChangeSummary){
        .changed = change->state.changed,
        .touched = change->touched,
        .left_out_map_pages = change_left_out_map_pages(change),
        .skips_wal = change->info.stamp != 0 ? !change->state.writes_wal
                                             : change->options.wal == WAL_MODE_SKIP,
        .copies_on_write = change->copying_directories.count > 0,
        .pages_written = change->pages_written,
        .wal_bytes = change->state.wal.next - change->info.stamp,
        .wal_start = change->info.stamp,
        .switch_bytes = change->switch_bytes,
        .wal_excess = change->wal_excess,
        .archive_ends_within =
            change->state.changed && wal_switch_is_wanted(change, change->control.checkpoint.redo),
        .undo_bytes = undo_log_length(change->undo),
        .checkpoint = change->control.checkpoint};
    if (change->state.changed && change->state.has_restore_point && !change->options.dry_run)
        summary->restore_point = restore_point_before(&change->wal_format, change->info.stamp,
                                                      change->state.commit_time);
    status = first_error(status, wal_archive_close(change, has_fence(change), &summary->archive));
    status = first_error(status, undo_log_close(change->undo, !keep_undo && !has_fence(change)));
    status = first_error(status, files_close(change->files));
    change_free(change);
    return status;
}
