/*
 * The last phase: tells pg_class, pg_database and pg_control what the run found, as
 * vac_update_relstats(), vac_update_datfrozenxid() and vac_truncate_clog() do.
 *
 * The server updates pg_class after each table. Here it waits until all are done, and runs on one
 * thread: pg_class may itself be vacuumed or compacted in the same run, so its rows are looked up
 * afresh. A relfrozenxid must also never reach the disk, or a standby, before the frozen pages that
 * it vouches for.
 */
#include "catalog/load.h"
#include "command/common/run.h"
#include "forecast/obstacles.h"
#include "format/vm_page.h"
#include "util/assert.h"

/*
 * A run that writes WAL takes XIDs itself. If it advanced the oldest XID by those alone, no run
 * would ever find nothing to do.
 */
#define XIDS_WORTH_A_WRITE 10000

typedef struct Statistics
{
    const Run *run;
    Change *change;
    bool changed_pages;
    bool maps_are_short;
    VEC(ClassUpdate) classes;
    VEC(DatabaseUpdate) databases;
    const Database *readable; /* any one whose pg_class could be updated */
} Statistics;

Status
catalog_rows_scope(const Run *run, const Database *database, Oid oid, TableScope *scope)
{
    const Relation *catalog = database_relation(database, oid);

    if (!catalog)
        return fail(ERR_DAMAGE, "pg_class has no row for catalog %u", oid);
    *scope = table_scope(run, catalog);
    scope->newest_removed = 0;
    scope->updates_rows = true;

    /* As heap_inplace_update. A lock on pg_class would stop every new session on a standby. */
    scope->needs_no_lock = true;
    return OK;
}

Status
catalog_rows_enter(const Run *run, Change *change, const Database *database, Oid oid,
                   CatalogWriter *writer)
{
    TableScope scope;

    TRY(catalog_rows_scope(run, database, oid, &scope));
    change_enter(change, (WorkerRange){0, 1}, &scope);
    *writer = (CatalogWriter){run->transactions, change_page_writers(change)[0]};
    return OK;
}

Status
catalog_rows_leave(Change *change, Status status)
{
    BatchRef last_batch;

    return first_error(change_leave(change, (WorkerRange){0, 1}, status == OK, &last_batch),
                       status);
}

static ClassUpdate
only_pages(Oid oid, BlockNumber pages)
{
    return (ClassUpdate){.oid = oid,
                         .pages = pages,
                         .tuples = -1,
                         .all_visible = INVALID_BLOCK,
                         .all_frozen = INVALID_BLOCK};
}

/* The server counts these in the map, which a full disk may have kept short or absent. */
static Status
confine_to_map(const Statistics *s, const Relation *relation, ClassUpdate *heap)
{
    const Storage *storage = &s->run->cluster->storage;
    Fork map;

    TRY(fork_find(storage, relation->locator, VM_FORK, relation->persistence == 'p', &map));

    uint64_t slots = (uint64_t) map.nblocks * vm_page_slots(storage->layout.block_size);

    heap->all_visible = (BlockNumber) Min(heap->all_visible, slots);
    heap->all_frozen = (BlockNumber) Min(heap->all_frozen, slots);
    return OK;
}

static Status
add_task(Statistics *s, const Task *task)
{
    const TableOutcome *outcome = &task->outcome;
    ClassUpdate heap = only_pages(task->heap->oid, outcome->blocks_after);

    heap.all_visible = outcome->all_visible_blocks;
    heap.all_frozen = outcome->all_frozen_blocks;
    if (s->maps_are_short)
        TRY(confine_to_map(s, task->heap, &heap));
    if (!s->run->command->cleans)
        return outcome->blocks_after < outcome->blocks_before ? vec_push(&s->classes, heap) : OK;

    heap.tuples = (float) outcome->live_tuples;
    heap.min_multi = outcome->min_multi;
    if (s->changed_pages || s->run->request->freeze ||
        outcome->frozen_xid - task->heap->frozen_xid >= XIDS_WORTH_A_WRITE)
        heap.frozen_xid = outcome->frozen_xid;
    TRY(vec_push(&s->classes, heap));

    vec_foreach (index, &outcome->indexes)
    {
        ClassUpdate update = only_pages(index->index->oid, index->nblocks);

        if (index->counts.entries_are_rows)
            update.tuples = (float) index->counts.entries_left;
        if (index->cleaned)
            TRY(vec_push(&s->classes, update));
    }
    return OK;
}

/* Stale statistics harm nothing, so a damaged catalog only costs them. */
static Status
tolerate(const Statistics *s, Status status, const Database *database, const char *catalog)
{
    if (!error_is_local(status))
        return status;
    status = obstacle_from(OBSTACLE_STATISTICS, in_context(status, "could not update %s", catalog));

    Status noted =
        s->change == s->run->change
            ? account_skip(s->run->result, (RelationName){.database = database->name}, status)
            : OK;
    error_free(status);
    return noted;
}

/* Every database has its own rows for the shared catalogs, each with its own oldest XID. */
static Status
update_classes(Statistics *s, const Database *database)
{
    CatalogWriter writer;
    Oldest oldest = {0};

    s->classes.count = 0;
    vec_foreach (task, &s->run->tasks)
        if (task->started && task->error == OK &&
            (task->heap->shared || task->heap->database == database))
            TRY(add_task(s, task));
    if (s->classes.count == 0)
        return OK;
    vec_sort(&s->classes, compare_leading_oids);

    TRY(catalog_rows_enter(s->run, s->change, database, PG_CLASS_OID, &writer));
    TRY(catalog_rows_leave(s->change, catalog_update_classes(&writer, database, s->classes.items,
                                                             s->classes.count, &oldest)));
    s->readable = database;
    return vec_push(&s->databases, (DatabaseUpdate){database->oid, oldest.xid, oldest.multi});
}

static Status
update_databases(Statistics *s)
{
    CatalogWriter writer;
    Oldest oldest = {0};

    vec_sort(&s->databases, compare_leading_oids);
    TRY(catalog_rows_enter(s->run, s->change, s->readable, PG_DATABASE_OID, &writer));
    TRY(catalog_rows_leave(s->change, catalog_update_databases(&writer, s->databases.items,
                                                               s->databases.count, &oldest)));
    TRY(change_flush(s->change));
    return change_advance_oldest(s->change, oldest.xid, oldest.xid_of, oldest.multi,
                                 oldest.multi_of);
}

static Status
update_all(Statistics *s)
{
    const Catalog *catalog = s->run->catalog;

    for (size_t i = 0; i < catalog->ndatabases; i++)
    {
        const Database *database = &catalog->databases[i];

        if (database->selected && database->nrelations > 0)
            TRY(tolerate(s, update_classes(s, database), database, "pg_class"));
    }
    if (s->readable && s->run->command->cleans)
        TRY(tolerate(s, update_databases(s), s->readable, "pg_database"));
    return change_flush(s->change);
}

Status
update_statistics(const Run *run, Change *change)
{
    Statistics s = {.run = run, .change = change, .changed_pages = run->resumed};

    Assert(change_is_flushed(change));
    s.maps_are_short = change_left_out_map_pages(change);
    monitor_stage(run->request->monitor, "updating pg_class", 0);
    vec_foreach (task, &run->tasks)
        s.changed_pages |= task->last_batch.batch != 0 ||
                           (run->request->change.estimate && task->outcome.tuples_removed > 0);

    Status status = update_all(&s);
    vec_free(&s.classes);
    vec_free(&s.databases);
    return status;
}
