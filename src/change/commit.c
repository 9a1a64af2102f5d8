/*
 * The way of one batch:
 *
 *   prepare   compress it, without the lock
 *   reserve   save what it overwrites, and allocate all that it needs; the run can still stop here
 *   record    sync it to the journal: from here on it must be applied, by this process or by resume
 *   apply     write its WAL and its pages, without the lock
 */
#include "change/wal_room.h"
#include "journal/apply.h"
#include "journal/images.h"
#include "state.h"
#include "util/assert.h"
#include "wal/write/space.h"
#include "wal/write/xid_log.h"

/* Where a batch lies in the WAL. */
typedef struct Claim
{
    WalEnd from;
    WalEnd to;
    XidRange xids;
    bool opens_run;
} Claim;

void
commit_space_free(CommitSpace *space)
{
    vec_free(&space->packed.bytes);
    vec_free(&space->wal);
}

/* Deferred WAL has one worker only, whose pages are ready: the others' threads are free. */
static Status
compress(const Change *change, Batch *batch)
{
    return batch_compress(batch, &change->control.layout,
                          change->state.writes_wal ? change->state.wal_codec : IMAGE_PLAIN,
                          batch_is_in_files(batch) ? change->nworkers : 1);
}

static Status
log_claim(const Change *change, const Batch *batch, bool opens_run, WalWriter *writer,
          FullXid *next_xid)
{
    int64_t time = change->state.commit_time;

    if (opens_run)
        TRY(wal_log_opening(writer, &change->control, time, next_xid));
    return change->state.writes_wal ? wal_log_batch(writer, &change->control, batch, time, next_xid)
                                    : OK;
}

static Status
measure(const Change *change, const Batch *batch, Claim *claim)
{
    const RunState *state = &change->state;
    WalWriter counter = {.format = &change->wal_format, .end = state->wal};

    *claim = (Claim){.from = state->wal,
                     .xids = {state->next_xid, state->next_xid},
                     .opens_run = state->has_restore_point && !state->changed};
    TRY(log_claim(change, batch, claim->opens_run, &counter, &claim->xids.end));
    claim->to = counter.end;
    return OK;
}

static Status
write_wal(Change *change, const Batch *batch, CommitSpace *space, const Claim *claim)
{
    WalWriter writer = {&change->wal_format, claim->from, change->files, &space->wal};
    FullXid xid = claim->xids.first;

    return claim->to.next == claim->from.next
               ? OK
               : log_claim(change, batch, claim->opens_run, &writer, &xid);
}

/* A run that logs no pages takes one XID at most, which was looked at before it began. */
static Status
check_xids(const Change *change, const Claim *claim)
{
    return change->state.writes_wal ? xid_log_check(&change->control, claim->xids) : OK;
}

XidRange
commit_xids_ahead(const Change *change)
{
    const RunState *state = &change->state;
    XidRange xids = {state->next_xid, state->next_xid};

    if (state->has_restore_point && !state->changed)
        xids.end = xid_after(xids.end);
    if (state->writes_wal)
        xids.end = xid_after(xids.end);
    return xids;
}

Status
commit_save_ahead(Change *change, Lsn wal_end, XidRange xids)
{
    /* With the checkpoint that may have to follow, so that a run can always end. */
    Lsn limit = wal_finishing_limit(&change->wal_format, wal_end);

    xids.first = Max(xids.first, change->xids_saved_until);
    TRY(xid_log_save(change->undo, &change->control, xids));
    TRY(wal_space_save(change->undo, &change->wal_format,
                       Max(change->wal_saved_until, change->state.wal.next), limit));
    TRY(undo_log_sync(change->undo));
    change->wal_saved_until = Max(change->wal_saved_until, limit);
    change->xids_saved_until = Max(change->xids_saved_until, xids.end);
    change->state.undo_length = undo_log_length(change->undo);
    return OK;
}

/* The commit that opens a run has done nothing, so it can do without a lost page of pg_xact. */
static Status
excuse_lost_page(const Change *change, Status status)
{
    if (change->state.writes_wal || !error_is_local(status))
        return status;
    error_free(status);
    return OK;
}

static Status
mark_committed(Change *change, const Claim *claim)
{
    return excuse_lost_page(
        change, xid_log_commit(change->files, change->cluster, &change->control, claim->xids));
}

static Status
allocate(Change *change, const Claim *claim)
{
    Lsn limit = wal_finishing_limit(&change->wal_format, claim->to.next);

    TRY(wal_archive_reuse(change, claim->from.next, limit));

    Status status = wal_space_reserve(change->files, &change->wal_format, claim->from.next, limit);
    if (status == OK)
        status = excuse_lost_page(
            change, xid_log_reserve(change->files, change->cluster, &change->control, claim->xids));
    if (!error_is_disk_full(status))
        return status;
    return with_hint(status, "%s",
                     change->state.writes_wal
                         ? wal_room_full_disk_hint(change)
                         : "Free room for one WAL segment, and for a page of pg_xact.");
}

/*
 * A resumed run must get its table done if that is possible at all. Only new work needs headroom.
 */
static Status
check_headroom(Change *change, const Batch *batch)
{
    if (change->resumed &&
        (change->state.job.description.count > 0 || change->state.deferred_wal.is_pending))
        return OK;
    if (change->resumed && !change->has_headroom)
        TRY(headroom_survey(change));
    change->has_headroom = true;
    return headroom_check(change, batch);
}

static Status
reserve(Change *change, Batch *batch, CommitSpace *space, Claim *claim)
{
    TRY(check_headroom(change, batch));
    TRY(measure(change, batch, claim));
    TRY(check_xids(change, claim));
    if (!change->state.changed)
        TRY(wal_space_unmark_done(change->files, change->cluster, &change->wal_format,
                                  change->info.stamp));
    if (change->undo && change->state.job.description.count == 0)
        TRY(batch_save(batch, &change->cluster->storage, change->undo));
    if (change->undo)
        TRY(commit_save_ahead(change, claim->to.next, claim->xids));
    TRY(allocate(change, claim));

    /* Last, since the maps can do without. Pages that they drop are not logged either. */
    TRY(batch_grow_maps(batch, &change->cluster->storage, change->files));
    vec_foreach (step, &batch->steps)
        change->left_out_map_pages |= step->kind == STEP_PAGE && step->page.dropped;
    TRY(measure(change, batch, claim));
    return batch_pack_steps(batch, change->state.undo_length, &space->packed);
}

static void
count_pages(Change *change, const Batch *batch)
{
    vec_foreach (step, &batch->steps)
    {
        if (step->kind == STEP_PAGE && !step->page.dropped && !step->page.wal_only)
            change->pages_written++;
        change->deferred_wal_is_empty &= step->kind == STEP_CURSOR;
    }
}

static void
account(Change *change, const Batch *batch, const Claim *claim)
{
    change->state.wal = claim->to;
    change->state.next_xid = claim->xids.end;
    change->state.changed = true;
    count_pages(change, batch);
    vec_foreach (step, &batch->steps)
        if (step->kind == STEP_CURSOR)
            memcpy(change->state.job.cursor, step->cursor, CURSOR_SIZE);
}

/* Under the lock. Every later commit fails with the same error, so that none hides the cause. */
static Status
break_run(Change *change, Status status)
{
    if (status == OK)
        return OK;
    change->broken = true;
    if (change->breakage == OK)
        change->breakage = error_copy(status);
    return status;
}

static Status
already_broken(const Change *change)
{
    return change->breakage != OK ? error_copy(change->breakage)
                                  : fail(ERR_WRITE, "the interrupted run is not repaired");
}

/* A segment can be archived only once the ring holds no batch that was logged in it. */
static bool
needs_new_lap(const Change *change, size_t size)
{
    return !journal_has_room(change->journal, size) || wal_archive_is_due(change);
}

/* Waiting gives up the lock, so this comes before anything is claimed. */
static Status
make_room(Change *change, const Batch *batch, const CommitSpace *space)
{
    size_t size = space->packed.bytes.count + batch_packed_bound(0, batch->steps.count);

    while (needs_new_lap(change, size) && change->applying > 0)
        pthread_cond_wait(&change->applied, &change->lock);
    if (change->broken)
        return already_broken(change);
    return needs_new_lap(change, size) ? commit_state(change) : OK;
}

Status
commit_state(Change *change)
{
    if (change->options.dry_run)
        return OK;
    if (change->broken)
        return already_broken(change);

    /* The ring holds the only whole copy of a batch that is still being applied. */
    Assert(change->applying == 0);
    TRY(break_run(change, journal_restart(change->journal, change->files, &change->state)));
    wal_archive_hand_over(change);
    return OK;
}

/*
 * Under the lock. The batch takes effect at the journal's sync, and nothing after that may refuse.
 */
static Status
record(Change *change, Batch *batch, CommitSpace *space, Claim *claim)
{
    Assert(change->lifecycle->fence == FENCE_CONTROL && !change->state.finished);
    TRY(make_room(change, batch, space));

    uint64_t growths = files_growths(change->files);
    Status status = reserve(change, batch, space, claim);
    change->touched |= files_growths(change->files) != growths;
    TRY(status);

    status = journal_append(change->journal, change->files, &space->packed);
    if (status == OK)
        status = mark_committed(change, claim);
    TRY(break_run(change, status));
    account(change, batch, claim);
    change->applying++;
    return OK;
}

static Status
count_dry_run(Change *change, const Batch *batch)
{
    Claim claim;

    TRY(measure(change, batch, &claim));
    TRY(check_xids(change, &claim));
    account(change, batch, &claim);
    return dry_log_batch(change, batch);
}

Status
commit_prepare(const Change *change, Batch *batch, CommitSpace *space)
{
    TRY(compress(change, batch));
    return change->options.dry_run
               ? OK
               : batch_pack_images(batch, change->control.layout.block_size, &space->packed);
}

Status
commit_prepared(Change *change, Batch *batch, CommitSpace *space)
{
    bool dry_run = change->options.dry_run;
    Claim claim;

    pthread_mutex_lock(&change->lock);
    Status status = dry_run ? count_dry_run(change, batch) : record(change, batch, space, &claim);
    pthread_mutex_unlock(&change->lock);
    if (status != OK || dry_run)
        return status;

    status = write_wal(change, batch, space, &claim);
    if (status == OK)
        status = batch_apply(batch, &change->cluster->storage, change->files);
    if (status == OK)
        status = wal_space_retire(change->files, &change->wal_format, change->info.stamp,
                                  claim.from.next, claim.to.next);

    pthread_mutex_lock(&change->lock);
    status = break_run(change, status);
    change->applying--;
    pthread_cond_broadcast(&change->applied);
    pthread_mutex_unlock(&change->lock);
    return status;
}

Status
commit_nothing(Change *change)
{
    Batch batch = {0};
    CommitSpace space = {0};
    Status status = commit_prepare(change, &batch, &space);

    if (status == OK)
        status = commit_prepared(change, &batch, &space);
    commit_space_free(&space);
    return status;
}

Status
commit_unjournalled(Change *change, const Batch *batch)
{
    Assert(change->lifecycle->fence == FENCE_CONTROL && change->state.job.description.count > 0);

    Status status = batch_apply(batch, &change->cluster->storage, change->files);

    pthread_mutex_lock(&change->lock);
    if (status == OK)
        count_pages(change, batch);
    status = break_run(change, status);
    pthread_mutex_unlock(&change->lock);
    return status;
}

static Status
allocate_and_write(Change *change, const Batch *batch, CommitSpace *space, const Claim *claim)
{
    TRY(allocate(change, claim));
    return write_wal(change, batch, space, claim);
}

/* Shortens the claim's WAL to that, if the batch is the run's first, and else to nothing. */
static Status
write_opening_alone(Change *change, CommitSpace *space, Claim *claim)
{
    const Batch empty = {0};
    Claim opening;

    TRY(measure(change, &empty, &opening));
    claim->to = opening.to;
    return opening.opens_run ? allocate_and_write(change, &empty, space, &opening) : OK;
}

/* A batch that has its images as the WAL holds them is logged with those very bytes. */
static Status
compress_again(const Change *change, Batch *batch)
{
    if (batch->codec != IMAGE_PLAIN)
        return batch->codec == change->state.wal_codec
                   ? OK
                   : fail(ERR_DAMAGE, "a batch of journal \"%s\" is not compressed as its run is",
                          change->journal_path);
    batch_find_holes(batch, &change->control.layout);
    return compress(change, batch);
}

Status
replay_batch(Change *change, Batch *batch, CommitSpace *space, bool with_wal)
{
    const Storage *storage = &change->cluster->storage;
    Claim claim;

    Assert(change->lifecycle->fence == FENCE_CONTROL && !change->writers);
    TRY(batch_read_images(batch, storage, change->info.stamp));
    TRY(compress_again(change, batch));

    /* Measured first: what was logged must not depend on how much room the maps find now. */
    TRY(measure(change, batch, &claim));
    TRY(with_wal ? allocate_and_write(change, batch, space, &claim)
                 : write_opening_alone(change, space, &claim));
    TRY(mark_committed(change, &claim));
    TRY(batch_grow_maps(batch, storage, change->files));
    TRY(batch_apply(batch, storage, change->files));
    TRY(batch_adopt(batch, storage, change->files));
    account(change, batch, &claim);
    return OK;
}
