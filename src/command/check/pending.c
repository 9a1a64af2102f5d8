/*
 * Lists the blocks that recovery will write. Any other block was on disk when the checkpoint ended
 * and has had no change since but hints, so it can be judged as if the cluster were at rest.
 */
#include "command/check/pending.h"

#include <stdio.h>

#include "cluster/archive_recovery.h"
#include "format/page.h"
#include "format/wal_codes.h"

#define XLOG_BACKUP_END 0x50
#define XLOG_FPI_FOR_HINT 0xA0
#define XLOG_HEAP_INIT_PAGE 0x80

#define MERGE_EVERY 4096

/* Beyond so many ranges, near ones are joined. That judges less, and bounds the memory. */
#define MOST_RANGES ((size_t) 256 * 1024)

typedef struct Reading
{
    Pending *pending;
    size_t merge_at;
    uint64_t gap; /* between ranges that are joined */
    bool saw_backup_end;
    bool opaque;
} Reading;

static int
compare_forks(const void *left, const void *right)
{
    const PendingBlocks *a = left, *b = right;
    int order = compare_locators(&a->locator, &b->locator);

    return order != 0 ? order : (int) a->fork - (int) b->fork;
}

static int
compare_starts(const void *left, const void *right)
{
    const PendingBlocks *a = left, *b = right;
    int order = compare_forks(a, b);

    return order != 0 ? order : (a->first > b->first) - (a->first < b->first);
}

static int
compare_overlap(const void *left, const void *right)
{
    const PendingBlocks *a = left, *b = right;
    int order = compare_forks(a, b);

    return order != 0 ? order : (a->first > b->last) - (a->last < b->first);
}

static void
join_ranges(PendingRanges *list, uint64_t gap)
{
    PendingBlocks *ranges = list->items;
    size_t kept = 0;

    vec_sort(list, compare_starts);
    for (size_t i = 0; i < list->count; i++)
    {
        if (kept > 0 && compare_forks(&ranges[kept - 1], &ranges[i]) == 0 &&
            ranges[i].first <= ranges[kept - 1].last + gap)
            ranges[kept - 1].last = Max(ranges[kept - 1].last, ranges[i].last);
        else
            ranges[kept++] = ranges[i];
    }
    list->count = kept;
}

static void
merge_ranges(Reading *reading)
{
    Pending *pending = reading->pending;

    join_ranges(&pending->blocks, reading->gap);
    join_ranges(&pending->fresh, reading->gap);
    pending->is_coarse = reading->gap > 1;

    size_t kept = Max(pending->blocks.count, pending->fresh.count);
    if (kept > MOST_RANGES && reading->gap < INVALID_BLOCK)
        reading->gap *= 2;
    reading->merge_at = 2 * kept + MERGE_EVERY;
}

/* A heap's record says so if it puts the first row on a page, which is then its first block. */
static bool
needs_rows(WalRecordHeader header, bool is_first_block)
{
    if (header.manager == RM_HEAP || header.manager == RM_HEAP2)
        return !is_first_block || (header.info & XLOG_HEAP_INIT_PAGE) == 0;
    return header.manager == RM_XLOG && (header.info & 0xF0) == XLOG_FPI_FOR_HINT;
}

static Status
note_record(void *context, const uint8_t *record, const WalRefs *refs)
{
    Reading *reading = context;
    Pending *pending = reading->pending;
    WalRecordHeader header = wal_record_header_parse(record);
    XactRecord xact;

    for (const WalRef *ref = refs->refs; ref < refs->refs + refs->count; ref++)
    {
        BlockNumber block = (BlockNumber) (ref->blocks - 1);
        PendingBlocks range = {ref->locator, ref->fork, block, block};

        if (ref->changes == 0)
            TRY(vec_push(&pending->replaced, ref->locator));
        else
            TRY(vec_push(&pending->blocks, range));
        if (ref->changes > 0 && !needs_rows(header, ref == refs->refs))
            TRY(vec_push(&pending->fresh, range));
    }
    reading->opaque |= !wal_record_xact(record, refs, &xact) || refs->unknown;
    for (uint32_t i = 0; i < xact.ndropped && !reading->opaque; i++)
        TRY(vec_push(&pending->replaced, xact_dropped_file(&xact, i)));

    /* Each record of dbase_redo() starts with the database that it makes or drops. */
    if (header.manager == RM_DBASE && refs->data_length >= sizeof(Oid))
        TRY(vec_push(&pending->databases, get_u32(refs->data)));
    if (header.manager == RM_XLOG && (header.info & 0xF0) == XLOG_BACKUP_END &&
        refs->data_length >= sizeof(Lsn))
        reading->saw_backup_end |= get_u64(refs->data) == pending->redo;
    if (pending->blocks.count >= reading->merge_at)
        merge_ranges(reading);
    return OK;
}

/* As read_backup_label(): a backup's pg_control may be of a later checkpoint than its files. */
static bool
start_at_label(Cluster *view, bool *from_standby)
{
    char text[2048] = "", name[WAL_NAME_LENGTH + 1], halves[2][9];
    Control *control = &view->control;
    WalSegment segment;
    size_t got;

    error_free(cluster_read_start(view, "backup_label", text, sizeof(text) - 1, &got));
    if (sscanf(text, "START WAL LOCATION: %8[0-9A-F]/%8[0-9A-F] (file %24[0-9A-F])", halves[0],
               halves[1], name) != 3 ||
        !wal_parse_name(name, control->wal_segment_size, &control->checkpoint.timeline, &segment))
        return false;
    control->checkpoint.redo = strtoull(halves[0], NULL, 16) << 32 | strtoull(halves[1], NULL, 16);
    *from_standby = strstr(text, "\nBACKUP FROM: standby") != NULL;
    return true;
}

static Status
read_wal(const Cluster *cluster, const Monitor *monitor, Pending *pending, bool *is_whole)
{
    Reading reading = {.pending = pending, .merge_at = MERGE_EVERY, .gap = 1};
    Cluster view = *cluster;
    Replay replay = {0};
    bool from_standby = false;
    bool needs_end = start_at_label(&view, &from_standby) && !from_standby;

    pending->redo = view.control.checkpoint.redo;

    Status status = replay_foresee(&view, monitor, &replay);
    if (status == OK)
        status = replay_visit(&view, monitor, note_record, &reading);
    merge_ranges(&reading);
    vec_sort(&pending->replaced, compare_locators);

    /* The conditions of CheckRecoveryConsistency(). */
    *is_whole = status == OK && !replay.flaw[0] && !reading.opaque &&
                replay.end >= view.control.min_recovery_point && view.control.backup_start == 0 &&
                (!needs_end || reading.saw_backup_end);
    replay_free(&replay);
    return error_forgive_local(status);
}

/* Any one that overlaps, or NULL. */
static const PendingBlocks *
find_range(const PendingRanges *list, PendingBlocks range)
{
    return list->count > 0
               ? bsearch(&range, list->items, list->count, sizeof(range), compare_overlap)
               : NULL;
}

static bool
has_blocks(const Pending *pending, PendingBlocks range)
{
    return find_range(&pending->blocks, range) != NULL;
}

PendingTail
pending_tail(const Pending *pending, RelLocator locator, BlockNumber first)
{
    PendingBlocks rest = {locator, MAIN_FORK, first, INVALID_BLOCK};
    const PendingBlocks *ranges = pending->blocks.items;
    const PendingBlocks *range = find_range(&pending->blocks, rest);
    PendingTail tail = {.end = first, .unbroken_end = first};

    if (!range)
        return tail;
    while (range > ranges && compare_overlap(range - 1, &rest) == 0)
        range--;
    if (range->first <= first)
        tail.unbroken_end = (uint64_t) range->last + 1;
    for (; range < ranges + pending->blocks.count && compare_overlap(range, &rest) == 0; range++)
    {
        BlockNumber start = Max(range->first, first);
        const PendingBlocks *fresh =
            find_range(&pending->fresh, (PendingBlocks){locator, MAIN_FORK, start, start});

        tail.has_old_block |= !pending->is_coarse && (!fresh || fresh->last < range->last);
        tail.end = (uint64_t) range->last + 1;
    }
    return tail;
}

bool
pending_replaces(const Pending *pending, RelLocator locator)
{
    vec_foreach (database, &pending->databases)
        if (*database == locator.database)
            return true;
    return pending->replaced.count > 0 &&
           bsearch(&locator, pending->replaced.items, pending->replaced.count, sizeof(locator),
                   compare_locators);
}

bool
pending_changes(const Pending *pending, RelLocator locator)
{
    for (ForkNumber fork = MAIN_FORK; fork < FORK_COUNT; fork++)
        if (has_blocks(pending, (PendingBlocks){locator, fork, 0, INVALID_BLOCK}))
            return true;
    return pending_replaces(pending, locator);
}

/*
 * Records change the maps without naming their blocks, so those go with their relation. The
 * free-space map changes with no record at all, and fsm_readbuf() zeroes a torn page of it.
 */
static bool
fork_may_change(void *context, const Fork *fork)
{
    const Pending *pending = context;

    return pending->rest != WAL_KNOWN || fork->number == FSM_FORK ||
           pending_changes(pending, fork->locator);
}

/* Where the WAL is not known, a page's LSN decides, as in verify_page_checksum() of a backup. */
static bool
block_may_change(void *context, const Fork *fork, BlockNumber block, const uint8_t *page)
{
    const Pending *pending = context;

    if (fork->number == FSM_FORK || fork->number == VM_FORK)
        return fork_may_change(context, fork);
    if (pending->rest == WAL_UNKNOWN && (!page || page_lsn(page) >= pending->redo))
        return true;
    return pending_replaces(pending, fork->locator) ||
           has_blocks(pending, (PendingBlocks){fork->locator, fork->number, block, block});
}

Status
pending_read(const Cluster *cluster, bool server_runs, const Monitor *monitor, Pending *pending)
{
    bool is_whole = false;

    /* Without pg_control there is no telling, and pages are judged as they lie. */
    if (cluster->control_error != OK ||
        (!server_runs && cluster_was_shut_down(cluster) && !cluster_archive_recovery(cluster)))
        return OK;
    pending->unsettled = (Unsettled){pending, block_may_change, fork_may_change};
    monitor_stage(monitor, "reading the WAL", 0);
    TRY(read_wal(cluster, monitor, pending, &is_whole));
    pending->rest = server_runs ? SERVER_RUNS : is_whole ? WAL_KNOWN : WAL_UNKNOWN;
    return OK;
}

const Unsettled *
pending_unsettled(const Pending *pending)
{
    return pending->rest == AT_REST ? NULL : &pending->unsettled;
}

void
pending_free(Pending *pending)
{
    vec_free(&pending->blocks);
    vec_free(&pending->fresh);
    vec_free(&pending->replaced);
    vec_free(&pending->databases);
}
