/*
 * A server writes pg_xact, pg_twophase and pg_control at its checkpoints. Until then the WAL alone
 * knows which transactions have begun, committed or been prepared. This does in memory what
 * xact_redo() and AdvanceNextFullTransactionIdPastXid() do in recovery. Pages are not replayed: it
 * only counts how often each relation was changed.
 */
#include "wal/read/clean_stop.h"

#include "cluster/clean_stop.h"
#include "format/wal_records.h"
#include "util/crc32c.h"
#include "wal/read/followers.h"
#include "wal/read/replay.h"

#define MERGE_EVERY 4096

/* Among so many of the newest entries, a relation is looked for before it gets another. */
#define RECENT_RELATIONS 8

typedef struct Foresight
{
    const Version *version;
    WalFormat format;
    CleanStop *stop;
    size_t merge_at;
    Bytes state_file;
} Foresight;

static FullXid
note_xid(CleanStop *stop, Xid xid)
{
    FullXid full = xid_widen(stop->next_xid, xid);

    if (xid >= FIRST_NORMAL_XID && full >= stop->next_xid)
    {
        stop->next_xid = full + 1;
        while ((Xid) stop->next_xid < FIRST_NORMAL_XID)
            stop->next_xid++;
    }
    return full;
}

static Status
note_commit(CleanStop *stop, Xid xid)
{
    if (xid < FIRST_NORMAL_XID)
        return OK;

    FullXid full = note_xid(stop, xid);

    if (full < stop->first_xid)
        return vec_push(&stop->older_commits, xid);

    uint64_t bit = full - stop->first_xid;
    Bytes *commits = &stop->commits;

    if (bit / 8 >= commits->count)
    {
        size_t more = bit / 8 + 1 - commits->count;

        TRY(vec_reserve(commits, more));
        memset(commits->items + commits->count, 0, more);
        commits->count += more;
    }
    commits->items[bit / 8] |= (uint8_t) (1U << bit % 8);
    return OK;
}

/* The record is the state file without its CRC, as in RecreateTwoPhaseFile(). */
static Status
note_prepared(Foresight *foresight, const WalRefs *refs)
{
    Bytes *file = &foresight->state_file;
    uint32_t crc = crc32c(0, refs->data, refs->data_length);
    TwoPhase state;

    file->count = 0;
    TRY(bytes_append(file, refs->data, refs->data_length));
    TRY(bytes_append(file, &crc, sizeof(crc)));

    Status status = twophase_parse(foresight->version, file->items, file->count, &state);
    if (status == OK)
        status = vec_push(&foresight->stop->prepared, state);
    if (status != OK)
        twophase_free(&state);
    return in_context(status, "a prepared transaction in the WAL");
}

static void
forget_prepared(CleanStop *stop, Xid xid)
{
    vec_foreach (state, &stop->prepared)
        if (state->xid == xid)
        {
            twophase_free(state);
            *state = stop->prepared.items[--stop->prepared.count];
            return;
        }
}

static Status
note_transaction(Foresight *foresight, const uint8_t *record, const WalRefs *refs)
{
    CleanStop *stop = foresight->stop;
    XactRecord xact;

    if (!wal_record_xact(record, refs, &xact) || xact.end == XACT_GOES_ON)
        return OK;
    if (xact.end == XACT_PREPARES)
        return note_prepared(foresight, refs);

    Xid prepared = wal_record_prepared_xid(foresight->version, record, refs);

    if (prepared != INVALID_XID)
        forget_prepared(stop, prepared);
    if (xact.end == XACT_ABORTS)
        return OK;
    for (uint32_t i = 0; i < xact.nsubxacts; i++)
        TRY(note_commit(stop, get_u32(xact.subxacts + (size_t) i * sizeof(Xid))));
    return note_commit(stop,
                       prepared != INVALID_XID ? prepared : wal_record_header_parse(record).xid);
}

static void
merge_relations(CleanStop *stop)
{
    LaggingRelation *all = stop->lagging.items;
    size_t kept = 0;

    vec_sort(&stop->lagging, compare_locators);
    for (size_t i = 0; i < stop->lagging.count; i++)
    {
        if (kept > 0 && locators_equal(all[kept - 1].locator, all[i].locator))
            all[kept - 1].changes += all[i].changes;
        else
            all[kept++] = all[i];
    }
    stop->lagging.count = kept;
}

static Status
note_change(Foresight *foresight, const WalRef *ref)
{
    CleanStop *stop = foresight->stop;
    size_t count = stop->lagging.count;

    if (ref->fork != MAIN_FORK || ref->changes == 0)
        return OK;
    for (size_t i = count; i > count - Min(count, RECENT_RELATIONS); i--)
        if (locators_equal(stop->lagging.items[i - 1].locator, ref->locator))
        {
            stop->lagging.items[i - 1].changes += ref->changes;
            return OK;
        }
    if (count >= foresight->merge_at)
    {
        merge_relations(stop);
        foresight->merge_at = 2 * stop->lagging.count + MERGE_EVERY;
    }
    return vec_push(&stop->lagging, (LaggingRelation){ref->locator, ref->changes});
}

static Status
note_record(void *context, const uint8_t *record, const WalRefs *refs)
{
    Foresight *foresight = context;
    WalRecordHeader header = wal_record_header_parse(record);
    WalEnd before = wal_after_record(&foresight->format, (WalEnd){.next = header.previous},
                                     WAL_RECORD_HEADER_SIZE);

    /* A record does not say where it lies, but its neighbour is near enough for an estimate. */
    if (before.next > foresight->stop->wal_end.next)
        foresight->stop->wal_end = before;
    note_xid(foresight->stop, header.xid);

    /* The image that is logged for a hint bit changes no row. */
    for (size_t i = 0; i < refs->count && !wal_record_is_for_hint(record); i++)
        TRY(note_change(foresight, &refs->refs[i]));
    return note_transaction(foresight, record, refs);
}

Status
clean_stop_foresee(Cluster *cluster, bool server_runs, const Monitor *monitor)
{
    Control *control = &cluster->control;
    Foresight foresight = {
        .version = control->layout.version, .format = wal_format(control), .merge_at = MERGE_EVERY};

    TRY(ALLOC(cluster->clean_stop, 1));

    CleanStop *stop = foresight.stop = cluster->clean_stop;
    stop->server_runs = server_runs;
    stop->first_xid = stop->next_xid = control->checkpoint.next_xid;
    stop->wal_end = wal_after_record(&foresight.format, (WalEnd){.next = control->checkpoint_at},
                                     wal_checkpoint_record_size(foresight.version));

    Status status = replay_visit(cluster, monitor, note_record, &foresight);
    vec_free(&foresight.state_file);
    merge_relations(stop);
    vec_sort(&stop->older_commits, clean_stop_compare_xids);
    stop->wal_bytes = stop->wal_end.next - Min(stop->wal_end.next, control->checkpoint.redo);
    control->checkpoint.next_xid = stop->next_xid;

    /* With archiving on, ShutdownXLOG() goes on to the next segment for its checkpoint. */
    if (cluster_archiving(cluster) == ARCHIVING_ON)
    {
        uint64_t size = foresight.format.segment_size;
        WalEnd switched = {.next = (stop->wal_end.next + size - 1) / size * size};

        stop->wal_end = wal_after_record(&foresight.format, switched,
                                         wal_checkpoint_record_size(foresight.version));
    }
    return status;
}
