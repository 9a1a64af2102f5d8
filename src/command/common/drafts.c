/*
 * Does the small tables of a planned run as drafts (change/draft.h), side by side. They need no job
 * and share their batches, so they cost no sync of their own. Those that only need a vacuum are
 * done among them, without a draft.
 *
 * The order of the tasks stays. Those that follow each other and can all be done so make a stretch,
 * in which nothing else changes. A draft's WAL is allocated before its table gives any space back,
 * so a stretch is only as long as there is plenty of room for. Whatever is wrong with a table, its
 * draft is dropped and the table is done in the usual way, which finds the trouble again and knows
 * what to say.
 */
#include "catalog/load.h"
#include "change/deferred_wal.h"
#include "change/draft.h"
#include "change/job.h"
#include "change/wal_room.h"
#include "command/common/timing.h"
#include "forecast/obstacles.h"
#include "storage/disk.h"
#include "util/units.h"
#include "util/workers.h"

/* What stays free on each file system, though every page took new blocks in all these places. */
#define SPARE_BYTES (128 * MEGABYTE)
#define PLACES_OF_A_PAGE 3 /* its file, the WAL and the journal */

typedef struct Member
{
    Task *task;
    TableOutcome untouched;
    GuardPlace guard;
    bool has_guard;
    bool is_done;
} Member;

typedef struct Directory
{
    Oid tablespace;
    Oid database;
} Directory;

typedef struct Stretch
{
    const Run *run;
    size_t most_pages; /* that the memory and the journal allow a draft */
    VEC(Member) members;
    VEC(Directory) measured;
    uint64_t room;  /* for the pages of all members, in bytes */
    size_t largest; /* in pages */
    unsigned nworkers;
    Draft *drafts[MAX_WORKERS];
} Stretch;

static size_t
block_size_of(const Run *run)
{
    return run->cluster->storage.layout.block_size;
}

static size_t
pages_of(const Run *run, const Task *task)
{
    return draft_pages_for(task_bytes(task) / block_size_of(run), task_count_indexes(task));
}

static TaskWay
way_of(const Run *run, const Task *task)
{
    return run->command->planned->way(task);
}

/* The guard of a system catalog is of another kind, and pg_class holds those of the others. */
static bool
can_be_member(const Stretch *s, const Task *task)
{
    return task_bytes(task) < LARGE_TABLE_BYTES && pages_of(s->run, task) <= s->most_pages &&
           task->heap->oid >= FIRST_NORMAL_OID && way_of(s->run, task) != WAY_ALONE;
}

static uint64_t
room_for_drafts(uint64_t free_bytes)
{
    return (free_bytes - Min(free_bytes, SPARE_BYTES)) / PLACES_OF_A_PAGE;
}

static void
confine_room(Stretch *s, uint64_t free_bytes)
{
    s->room = Min(s->room, room_for_drafts(free_bytes));
}

/* An image with its header is less than twice a page. */
static Status
measure_wal(Stretch *s)
{
    const Run *run = s->run;
    Lsn slot_end = run->wal_limits.slot_end;
    WalRoom room;

    s->room = UINT64_MAX;
    if (!change_writes_wal(run->change))
        return OK;
    TRY(wal_room_measure(run->change, &room));
    confine_room(s, wal_room_total(&room));
    s->room = Min(s->room, (slot_end - Min(slot_end, change_wal_end(run->change).next)) / 2);
    return OK;
}

static Status
measure_beside(Stretch *s, const Relation *relation)
{
    const Storage *storage = &s->run->cluster->storage;
    Directory directory = {relation->locator.tablespace, relation->locator.database};
    char path[REL_PATH_SIZE];
    Disk disk;

    vec_foreach (known, &s->measured)
        if (known->tablespace == directory.tablespace && known->database == directory.database)
            return OK;
    database_path(&storage->layout, directory.tablespace, directory.database, path);
    TRY(disk_measure(storage->directory, path, &disk));
    confine_room(s, disk.free_bytes);
    return vec_push(&s->measured, directory);
}

static Status
gather(Stretch *s, size_t first)
{
    const Run *run = s->run;
    uint64_t bytes = 0;

    TRY(measure_wal(s));
    for (size_t i = first; i < run->order.count && can_be_member(s, run->order.items[i]); i++)
    {
        Task *task = run->order.items[i];

        TRY(measure_beside(s, task->heap));
        for (const Relation *index = task->heap->first_index; index; index = index->next_index)
            if (index->ready)
                TRY(measure_beside(s, index));
        bytes += pages_of(run, task) * block_size_of(run);
        if (bytes > s->room)
            break;
        s->largest = Max(s->largest, pages_of(run, task));
        TRY(vec_push(&s->members, (Member){.task = task, .untouched = task->outcome}));
    }
    return OK;
}

static bool
needs_guard(const Run *run, const Task *task)
{
    return way_of(run, task) == WAY_DRAFT && task->heap->persistence == 'p' &&
           change_writes_wal(run->change);
}

static Status
find_guards_in(Stretch *s, const Database *database, ColumnCountPlace *places)
{
    const Run *run = s->run;
    CatalogWriter reader = {run->transactions, change_page_writers(run->change)[0]};
    TableScope pg_class;
    size_t count = 0;
    Fork fork;

    vec_foreach (member, &s->members)
        if (member->task->heap->database == database && needs_guard(run, member->task))
            places[count++] = (ColumnCountPlace){.oid = member->task->heap->oid};
    if (count == 0)
        return OK;
    qsort(places, count, sizeof(*places), compare_leading_oids);
    TRY(catalog_rows_scope(run, database, PG_CLASS_OID, &pg_class));
    TRY(fork_find(&run->cluster->storage, pg_class.locator, MAIN_FORK, true, &fork));
    TRY(catalog_find_column_counts(&reader, database, places, count));
    vec_foreach (member, &s->members)
    {
        const Relation *heap = member->task->heap;
        const ColumnCountPlace *place =
            heap->database == database
                ? bsearch(&heap->oid, places, count, sizeof(*places), compare_leading_oids)
                : NULL;

        if (!place)
            continue;
        member->guard = (GuardPlace){fork, place->block, place->byte};
        member->has_guard = true;
    }
    return OK;
}

/* For each stretch anew, since pg_class may have been compacted in between. */
static Status
find_guards(Stretch *s)
{
    const Catalog *catalog = s->run->catalog;
    ColumnCountPlace *places;
    Status status = OK;

    TRY(ALLOC(places, s->members.count));
    for (size_t i = 0; i < catalog->ndatabases && status == OK; i++)
        status = error_forgive_local(find_guards_in(s, &catalog->databases[i], places));
    free(places);
    return status;
}

/* For a worker's TID map or store, which takes far less than a copy of its table. */
static size_t
memory_of(const Stretch *s)
{
    return Max(s->run->request->memory / s->nworkers / DRAFT_COPIES, TIDSTORE_MIN_MEMORY);
}

static Status
draft_and_commit(const Stretch *s, unsigned worker, const Member *member)
{
    const Run *run = s->run;
    Task *task = member->task;
    TableScope scope;

    TRY(run->command->planned->draft(run, task, draft_io(s->drafts[worker]), memory_of(s), &scope));
    return draft_commit(s->drafts[worker], &scope, member->has_guard ? &member->guard : NULL,
                        &task->last_batch);
}

static void
forget_outcome(const Member *member)
{
    table_outcome_free(&member->task->outcome);
    member->task->outcome = member->untouched;
}

/* Unless its draft is committed, a task is left as if it had not come up. */
static Status
do_draft(const Stretch *s, unsigned worker, Member *member)
{
    Task *task = member->task;
    Meter meter;

    if (needs_guard(s->run, task) && !member->has_guard)
        return OK;
    timing_begin_task(s->run, task, &meter);

    Status status = draft_and_commit(s, worker, member);

    timing_end_task(task);
    member->is_done = task->started = status == OK;
    if (status == OK)
        return OK;
    draft_discard(s->drafts[worker]);
    forget_outcome(member);
    member->is_done = error_is_local(status) && obstacle_of(status) == OBSTACLE_TIME_LIMIT;
    if (!member->is_done)
        return error_forgive_local(status);
    task->error = status;
    return OK;
}

static Status
do_member(void *argument, unsigned worker, size_t number)
{
    const Stretch *s = argument;
    const Run *run = s->run;
    Member *member = &s->members.items[number];

    TRY(monitor_check(run->request->monitor));
    if (way_of(run, member->task) == WAY_DRAFT)
        return do_draft(s, worker, member);
    member->is_done = true;
    return run->command->planned->perform_beside(run, member->task,
                                                 (Share){{worker, 1}, memory_of(s)});
}

static Status
do_members(Stretch *s)
{
    const Run *run = s->run;
    size_t affordable = run->request->memory / (s->largest * block_size_of(run) * DRAFT_COPIES);
    Status status = OK;

    s->nworkers = (unsigned) Min(Min(run->request->parallel_workers, s->members.count), affordable);
    for (unsigned i = 0; i < s->nworkers && status == OK; i++)
        status = draft_create(run->change, i, s->largest, &s->drafts[i]);
    if (status == OK)
        status = run_tasks(s->nworkers, s->members.count, do_member, s);

    /* A lost batch matters more than a stop, and none of the rows in it has moved. */
    status = first_error(change_flush(run->change), status);
    vec_foreach (member, &s->members)
        if (member->task->outcome.rows_moved &&
            !change_batch_committed(run->change, member->task->last_batch))
            forget_outcome(member);
    for (unsigned i = 0; i < s->nworkers; i++)
    {
        draft_free(s->drafts[i]);
        s->drafts[i] = NULL;
    }
    return status;
}

/* Does at least the task at *next. */
static Status
do_stretch(Stretch *s, size_t *next)
{
    const Run *run = s->run;
    Change *change = run->change;

    s->members.count = s->measured.count = s->largest = 0;
    if (can_be_member(s, run->order.items[*next]) && !deferred_wal_pending(change) &&
        !job_memo_is_kept(change))
    {
        TRY(change_flush(change));
        TRY(error_forgive_local(gather(s, *next)));
    }
    if (s->members.count == 0)
        return schedule_one(run, change, run->order.items[(*next)++]);
    *next += s->members.count;
    TRY(find_guards(s));
    TRY(do_members(s));

    /* The tables after them may count on the space. */
    if (*next < run->order.count)
        TRY(change_make_durable(change));
    vec_foreach (member, &s->members)
        if (!member->is_done)
            TRY(schedule_one(run, change, member->task));
    return OK;
}

/* Returns how large they may be, or 0. A dry run foresees the same pages and WAL either way. */
static size_t
consider_drafts(const Run *run)
{
    size_t count = 0;

    if (change_is_dry(run->change) || run->wal_is_tight)
        return 0;

    Stretch s = {.run = run,
                 .most_pages = Min(draft_most_pages(run->change),
                                   run->request->memory / DRAFT_COPIES / block_size_of(run))};

    vec_foreach (task, &run->order)
        count += can_be_member(&s, *task);
    return count >= FEWEST_DRAFTS ? s.most_pages : 0;
}

Status
drafts_schedule(const Run *run)
{
    Stretch s = {.run = run, .most_pages = consider_drafts(run)};
    Status status = OK;

    for (size_t next = 0; next < run->order.count && status == OK;)
        status = do_stretch(&s, &next);
    vec_free(&s.members);
    vec_free(&s.measured);
    return status;
}

uint64_t
drafts_foresee(const Run *run)
{
    uint64_t bytes = Min(LARGE_TABLE_BYTES, run->request->memory / DRAFT_COPIES);
    size_t count = 0;
    Disk disk = {0};

    vec_foreach (task, &run->order)
        count += task_bytes(*task) < bytes && (*task)->heap->oid >= FIRST_NORMAL_OID;
    if (count < FEWEST_DRAFTS || !run->command->planned)
        return 0;
    error_free(disk_measure(run->cluster->storage.directory, ".", &disk));
    return Min(bytes, room_for_drafts(disk.free_bytes));
}
