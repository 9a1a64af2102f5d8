/* Notes which figures of a dry run are bounds or predictions, and why. */
#include "command/common/inexact.h"

#include "journal/apply.h"

/* A monitor without a limit has far more seconds left than this. */
#define LONGEST_LIMIT 1e20

#define WHY_BATCHES "the run's batches fall differently"
#define WHY_PASSES "--memory does not hold all dead rows at once"
#define WHY_ARCHIVE "a dry run neither archives nor reuses segments"
#define WHY_SERVER "only the server's build tells an index's size"

static Status
add(RunResult *result, Inexact entry)
{
    /* The first reason for a total stands. Totals are few, and kept in front. */
    size_t at = 0;

    if (entry.name.name)
        return vec_push(&result->inexact, entry);
    for (; at < result->inexact.count && !result->inexact.items[at].name.name; at++)
    {
        Inexact *other = &result->inexact.items[at];

        if (strcmp(other->key, entry.key) != 0)
            continue;
        other->kind = other->kind == entry.kind ? entry.kind : INEXACT_ABOUT;
        return OK;
    }
    TRY(vec_push(&result->inexact, entry));
    memmove(result->inexact.items + at + 1, result->inexact.items + at,
            (result->inexact.count - at - 1) * sizeof(entry));
    result->inexact.items[at] = entry;
    return OK;
}

/* What a relation may end up larger by, the run frees less. */
static Status
add_with_total(RunResult *result, Inexact entry)
{
    static const Inexactness opposite[] = {[INEXACT_ABOUT] = INEXACT_ABOUT,
                                           [INEXACT_AT_LEAST] = INEXACT_AT_MOST,
                                           [INEXACT_AT_MOST] = INEXACT_AT_LEAST};

    TRY(add(result, entry));
    if (strcmp(entry.key, "bytes_after") != 0)
        return OK;
    return add(
        result,
        (Inexact){.key = "bytes_freed", .kind = opposite[entry.kind], .reason = entry.reason});
}

Status
inexact_note(RunResult *result, const Relation *relation, const char *key, Inexactness kind,
             const char *reason)
{
    Inexact entry = {.key = key, .kind = kind, .reason = reason};

    if (relation && !relation->shared)
        TRY(GOT(entry.name.database = arena_strdup(&result->arena, relation->database->name)));
    if (relation)
    {
        TRY(GOT(entry.name.schema = arena_strdup(&result->arena, relation->schema)));
        TRY(GOT(entry.name.name = arena_strdup(&result->arena, relation->name)));
    }
    return add_with_total(result, entry);
}

Status
inexact_note_rebuild(RunResult *result, RelationName name)
{
    TRY(inexact_note(result, NULL, "wal_bytes", INEXACT_ABOUT, WHY_SERVER));
    TRY(inexact_note(result, NULL, "bytes_freed_net", INEXACT_ABOUT, WHY_SERVER));
    return add_with_total(result, (Inexact){name, "bytes_after", INEXACT_ABOUT, WHY_SERVER});
}

/* A later pass may be shown a page as it was before the first: see storage/pageio.h. */
static Status
note_passes(RunResult *result, const TableOutcome *outcome)
{
    if (outcome->index_passes < 2 || outcome->rows_moved)
        return OK;
    vec_foreach (index, &outcome->indexes)
        TRY(inexact_note(result, index->index, "pages_deleted", INEXACT_AT_LEAST, WHY_PASSES));
    return inexact_note(result, NULL, "pages_written", INEXACT_ABOUT, WHY_PASSES);
}

/* The journal takes less than half of what is free. */
static bool
maps_may_lack_room(const RunResult *result)
{
    return result->net.map_growth > 0 &&
           result->free_bytes_before / 2 <
               MAP_PLENTY_BYTES + result->wal_bytes + (uint64_t) result->net.map_growth;
}

Status
inexact_account(const Run *run)
{
    const Monitor *monitor = run->request->monitor;
    RunResult *result = run->result;

    vec_foreach (task, &run->tasks)
    {
        TRY(note_passes(result, &task->outcome));
        if (task->emptied.count > 0)
            TRY(inexact_note(result, NULL, "pages_written", INEXACT_ABOUT,
                             "a table is gone through again once an index is given up"));
    }
    if (monitor && monitor->seconds_left(monitor->context) < LONGEST_LIMIT)
        TRY(inexact_note(result, NULL, "skipped", INEXACT_ABOUT,
                         "what fits into --time-limit is foreseen by a model"));
    if (run->request->change.wal == WAL_MODE_ARCHIVE)
    {
        TRY(inexact_note(result, NULL, "wal_files_archived", INEXACT_AT_LEAST, WHY_ARCHIVE));
        TRY(inexact_note(result, NULL, "pg_wal_growth_bytes", INEXACT_ABOUT, WHY_ARCHIVE));
        TRY(inexact_note(result, NULL, "bytes_freed_net", INEXACT_ABOUT, WHY_ARCHIVE));
    }
    if (maps_may_lack_room(result))
        TRY(inexact_note(result, NULL, "pages_written", INEXACT_AT_MOST,
                         "a map is left short where the disk has no room for it"));
    if (result->wal_bytes == 0)
        return OK;
    TRY(inexact_note(result, NULL, "wal_bytes", INEXACT_ABOUT, WHY_BATCHES));
    TRY(inexact_note(result, NULL, "bytes_freed_net", INEXACT_ABOUT, WHY_BATCHES));

    /* Each batch that is logged takes an XID. */
    TRY(inexact_note(result, NULL, "xid_age_after", INEXACT_ABOUT, WHY_BATCHES));
    if (run->request->change.undo_file)
        TRY(inexact_note(result, NULL, "undo_bytes", INEXACT_AT_LEAST,
                         "a dry run does not measure the undo file"));
    if (run->wal_would_be_tight && run->command->planned)
        TRY(inexact_note(result, NULL, "skipped", INEXACT_AT_LEAST,
                         "the WAL fits only into space that the run frees"));
    return OK;
}
