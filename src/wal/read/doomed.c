/*
 * Follows each relation file through the WAL, from its creation to the end of its transaction.
 *
 * A file that a commit or an abort drops may lack any page, because DropRelationFiles() makes
 * recovery forget the invalid pages that it met there. A file that was created after the redo
 * point is made anew by replay, as it must be after a power cut.
 */
#include "wal/read/doomed.h"

#include <search.h>

#include "format/wal_codes.h"
#include "util/assert.h"

typedef struct Creator
{
    Xid xid;
    bool committed;
} Creator;

/* Times count records, from 1. */
typedef struct Life
{
    RelLocator locator;
    uint64_t created_at; /* 0 if that was before the redo point */
    Creator *creator;    /* NULL if it is not known */
    Creator *writer;     /* then: one that wrote to it and has committed, or else the last one */
    bool dropped;
    bool in_doubt;
} Life;

typedef struct Tracker
{
    Arena arena;
    void *lives_by_locator;
    void *creators_by_xid;
    VEC(Life *) lives;
    uint64_t now;
    uint64_t last_commit;

    /* A prepared transaction may commit later, and for a mapped catalog the map is the commit. */
    uint64_t last_prepare_or_map;
    bool unreadable;
} Tracker;

static int
compare_creators(const void *left, const void *right)
{
    const Creator *a = left, *b = right;

    return (a->xid > b->xid) - (a->xid < b->xid);
}

static Status
find_or_add_life(Tracker *tracker, RelLocator locator, Life **life)
{
    Life **known = tfind(&locator, &tracker->lives_by_locator, compare_locators);

    if (known)
    {
        *life = *known;
        return OK;
    }
    TRY(GOT(*life = arena_alloc(&tracker->arena, 1, sizeof(Life))));
    (*life)->locator = locator;
    TRY(GOT(tsearch(*life, &tracker->lives_by_locator, compare_locators)));
    return vec_push(&tracker->lives, *life);
}

static Status
follow_transaction(Tracker *tracker, Xid xid, Creator **followed)
{
    Creator *creator, **found;

    *followed = NULL;
    if (xid == INVALID_XID)
        return OK;
    TRY(GOT(creator = arena_alloc(&tracker->arena, 1, sizeof(Creator))));
    creator->xid = xid;
    TRY(GOT(found = tsearch(creator, &tracker->creators_by_xid, compare_creators)));
    *followed = *found;
    return OK;
}

/* A write after the drop means that the file node is in use again. */
static Status
note_write(Tracker *tracker, RelLocator locator, Xid xid)
{
    Life **known = tfind(&locator, &tracker->lives_by_locator, compare_locators);

    if (!known)
        return OK;

    Life *life = *known;
    life->in_doubt |= life->dropped;
    if (life->created_at == 0 || life->creator || xid == INVALID_XID ||
        (life->writer && (life->writer->committed || life->writer->xid == xid)))
        return OK;
    return follow_transaction(tracker, xid, &life->writer);
}

static void
note_commit(Tracker *tracker, Xid xid)
{
    Creator **creator = tfind(&(Creator){.xid = xid}, &tracker->creators_by_xid, compare_creators);

    if (creator)
        (*creator)->committed = true;
}

static Status
note_end(Tracker *tracker, Xid xid, const XactRecord *xact)
{
    Life *life;

    if (xact->end == XACT_COMMITS)
    {
        tracker->last_commit = tracker->now;
        note_commit(tracker, xid);
        for (uint32_t i = 0; i < xact->nsubxacts; i++)
            note_commit(tracker, get_u32(xact->subxacts + (size_t) i * sizeof(Xid)));
    }
    for (uint32_t i = 0; i < xact->ndropped; i++)
    {
        TRY(find_or_add_life(tracker, xact_dropped_file(xact, i), &life));
        life->dropped = true;
    }
    return OK;
}

static Status
track(void *context, const uint8_t *record, const WalRefs *refs)
{
    Tracker *tracker = context;
    WalRecordHeader header = wal_record_header_parse(record);
    XactRecord xact;

    tracker->now++;
    tracker->unreadable |= refs->unknown || !wal_record_xact(record, refs, &xact);
    if (tracker->unreadable)
        return OK;
    if (xact.end == XACT_PREPARES || header.manager == RM_RELMAP)
        tracker->last_prepare_or_map = tracker->now;
    if (wal_record_creates_file(record, refs))
    {
        Life *life;

        TRY(find_or_add_life(tracker, refs->refs[refs->count - 1].locator, &life));
        life->created_at = tracker->now;
        life->writer = NULL;
        TRY(follow_transaction(tracker, header.xid, &life->creator));
    }
    for (size_t i = 0; i < refs->count; i++)
        TRY(note_write(tracker, refs->refs[i].locator, header.xid));
    return note_end(tracker, header.xid, &xact);
}

/*
 * Older servers can create a file before its transaction has an XID. The first writer is no guide
 * then, since it may be a subtransaction that rolls back while its parent commits. Such a file is
 * doomed only if nothing at all commits after it.
 */
static bool
ends_unused(const Tracker *tracker, const Life *life)
{
    if (life->in_doubt || life->dropped)
        return !life->in_doubt;
    return life->created_at > tracker->last_prepare_or_map &&
           (life->creator ? !life->creator->committed : life->created_at > tracker->last_commit);
}

/* No write to a file can commit unless its creation does. */
static bool
is_committed(const Life *life)
{
    const Creator *witness = life->creator ? life->creator : life->writer;

    return witness && witness->committed;
}

static void
leave_in_arena(void *node)
{
    (void) node;
}

Status
doomed_find(const Cluster *cluster, const Replay *replay, const Monitor *monitor, Doomed *doomed,
            Locators *committed)
{
    Assert(replay->flaw[0] == '\0');

    Tracker tracker = {0};

    /* Replay of CREATE DATABASE copies whatever files the template has at that moment. */
    Status status = replay->copies_databases ? OK : replay_visit(cluster, monitor, track, &tracker);

    vec_foreach (life, &tracker.lives)
    {
        if (status == OK && !tracker.unreadable && ends_unused(&tracker, *life))
            status = vec_push(doomed, (DoomedRelation){(*life)->locator, (*life)->dropped});
        else if (status == OK && committed && is_committed(*life))
            status = vec_push(committed, (*life)->locator);
    }
    if (committed)
        vec_sort(committed, compare_locators);
    vec_sort(doomed, compare_locators);
    tdestroy(tracker.lives_by_locator, leave_in_arena);
    tdestroy(tracker.creators_by_xid, leave_in_arena);
    vec_free(&tracker.lives);
    arena_free(&tracker.arena);
    return status;
}
