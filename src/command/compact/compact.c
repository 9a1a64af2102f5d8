/*
 * The compact command. It plans every table before the run begins, to take the most rewarding
 * first and to know its WAL. command/common/run.c has the phases of the whole run, table.c those of
 * each table.
 */
#include "access/method.h"
#include "change/dry_log.h"
#include "command/common/rebuilds.h"
#include "command/vacuum/table.h"
#include "forecast/worth.h"
#include "task.h"
#include "util/assert.h"

/* What beginning and ending a table's job costs, in blocks written. */
#define FIXED_WORK 8

#define KEPT_MAPS_BYTES (8.0 * 1024 * 1024)

/* So much heap has a map of a few megabytes at most. */
#define OTHER_HEAPS_BYTES ((uint64_t) 256 * 1024 * 1024)

CompactPlan *
task_plan(const Task *task)
{
    CompactTask *own = task->own;

    Assert(own);
    return &own->plan;
}

static Status
read_database(const Run *run, const Database *database)
{
    const CompactRun *own = run->own;
    size_t number = (size_t) (database - run->catalog->databases);
    Status status =
        build_options_read(run->cluster, run->transactions, database, &own->options_maps[number]);

    status =
        first_error(status, dropped_shapes_read(run->transactions, database, &own->shapes[number]));
    if (!error_is_local(status))
        return status;

    Status noted = account_skip(run->result, (RelationName){.database = database->name}, status);
    error_free(status);
    return noted;
}

static const TableShape *
shape_of(const Run *run, const Relation *heap)
{
    const CompactRun *own = run->own;

    return dropped_shapes_find(&own->shapes[heap->database - run->catalog->databases], heap);
}

static Status
note_pinned_values(const Run *run, const Relation *heap)
{
    const CompactRun *own = run->own;

    if (!dropped_shapes_is_pinned(&own->shapes[heap->database - run->catalog->databases], heap))
        return OK;
    return result_add_text(run->result, &run->result->notes,
                           "The dropped columns of \"%s.%s\" keep their values, because a B-tree "
                           "may hold its whole rows. VACUUM FULL frees them.",
                           heap->schema, heap->name);
}

/*
 * Keeping a plan's map, or its proof, spares the job a pass over the heap. Each task may keep its
 * share, by size, of a little memory; one that is nearly the whole run may keep any, as no other
 * needs much.
 */
static bool
may_keep(const Run *run, const Task *task, uint64_t bytes)
{
    const CompactRun *own = run->own;
    uint64_t heap_bytes = task->heap_bytes + (task->toast ? task->toast->heap_bytes : 0);
    double share = (double) heap_bytes / (double) Max(own->heap_bytes, 1);

    return own->heap_bytes - heap_bytes <= OTHER_HEAPS_BYTES ||
           (double) bytes <= share * KEPT_MAPS_BYTES;
}

CompactSurvey
compact_survey(const Run *run, const Task *task, Share share)
{
    const CompactRun *own = run->own;

    return (CompactSurvey){.cluster = run->cluster,
                           .source = run->plan_source,
                           .transactions = run->transactions,
                           .options_map =
                               &own->options_maps[task->heap->database - run->catalog->databases],
                           .threads = share.worker_range.count,
                           .memory = share.memory,
                           .monitor = task_monitor(run, task),
                           .dropping = {.shape = shape_of(run, task->heap)},
                           .weighs = change_is_dry(run->change),
                           .codec = change_wal_codec(run->change)};
}

static Status
plan_task(const Run *run, Task *task, Share share)
{
    CompactTask *own = task->own;
    CompactSurvey survey = compact_survey(run, task, share);
    Status status = task->toast ? compact_plan_pair(run, task, share)
                                : plan_compaction(&survey, task->heap, &own->plan);

    for (const Task *part = task; part; part = part->toast)
        if (!may_keep(run, part, task_plan(part)->map_bytes))
            tidmap_free(compact_plan_take_map(task_plan(part)));
    own->is_stale = !may_keep(run, task, own->release.values.count * sizeof(Oid));
    if (own->is_stale)
        vec_free(&own->release.values);
    if (!error_is_local(status))
        return status;
    task->error = status;
    return OK;
}

/*
 * An interrupted run may have moved the rows, and not yet left the dead line pointer that an index
 * with rowless elements needs; and a lone one may be that of an earlier run. A vacuum of the table
 * then sees to it, and the report has the step that is still due.
 */
static bool
may_await_mending(const Run *run, const Task *task)
{
    vec_foreach (index, &task_plan(task)->indexes)
        if (index_method(index->index->method)->leaves_rowless)
            return run->resumed || task_plan(task)->dead_lines == 1;
    return false;
}

/* A plan that releases TOAST values was judged with its partner. */
static bool
is_worth_it(const Run *run, const Task *task)
{
    uint64_t blocks =
        (task->heap_bytes + task->index_bytes) / run->cluster->storage.layout.block_size;
    uint64_t gained = plan_blocks_gained(task_plan(task)) + task_rebuild_effect(task).blocks_gained;

    return task->heap->named || may_await_mending(run, task) ||
           task_plan(task)->dropping.released ||
           compaction_is_worthwhile(blocks,
                                    gained - Min(gained, plan_blocks_added(task_plan(task))));
}

static double
gain_for_work(const Task *task)
{
    uint64_t gained = 0, work = 0;

    for (; task; task = task->toast)
    {
        gained += plan_blocks_gained(task_plan(task)) + task_rebuild_effect(task).blocks_gained;
        work += plan_blocks_written(task_plan(task)) + FIXED_WORK;
    }
    return (double) gained / (double) work;
}

/* Whatever the trouble is, the table's turn will tell. */
static bool
must_wait_for_room(const Run *run, const Task *task)
{
    size_t number;
    Status status = growth_require_room(run, run->change, task, GROWTH_AT_START, &number);
    bool must = status != OK;

    error_free(status);
    return must;
}

static int
compare_rewards(const void *left, const void *right)
{
    const Task *a = *(Task *const *) left;
    const Task *b = *(Task *const *) right;
    int order = (gain_for_work(a) < gain_for_work(b)) - (gain_for_work(a) > gain_for_work(b));
    const CompactTask *own_a = a->own;
    const CompactTask *own_b = b->own;

    if (own_a->waits_for_room != own_b->waits_for_room)
        return own_a->waits_for_room - own_b->waits_for_room;
    return order != 0 ? order : (a > b) - (a < b);
}

CompactOutlook
compact_outlook(const Run *run)
{
    return (CompactOutlook){.may_invalidate = run->request->invalidate_indexes};
}

Status
compact_check_task(const Run *run, const Task *task)
{
    CompactOutlook outlook = compact_outlook(run);

    outlook.gains = plan_has_job(task_plan(task));
    outlook.moves_rows = plan_moves_rows(task_plan(task));
    return compaction_check(run->cluster, run->transactions, task->heap, &outlook);
}

/* A table that needs no work is no skip, whatever would have stood in the way. */
void
compact_judge(const Run *run, Task *task)
{
    CompactTask *own = task->own;

    if (task->error != OK)
        return;
    task->costly_move = plan_weigh(&own->plan, run->transactions, task->heap);
    if (task->costly_move.blocks_written == 0 && !plan_moves_rows(&own->plan))
        task->costly_move = own->release.declined;
    task->outcome.blocks_before = task->outcome.blocks_after = own->plan.blocks_before;
    task->needs_no_work = !is_worth_it(run, task);
    if (!task->needs_no_work)
        task->error = compact_check_task(run, task);
}

/* A TOAST table stands straight after its table. It follows that one if it may lose values. */
static void
pair_tasks(Run *run)
{
    size_t kept = 0;

    vec_foreach (entry, &run->order)
    {
        Task *last = kept > 0 ? run->order.items[kept - 1] : NULL;

        if (last && last->heap->toast == (*entry)->heap &&
            shape_may_release(shape_of(run, last->heap)))
            last->toast = *entry;
        else
            run->order.items[kept++] = *entry;
    }
    run->order.count = kept;
}

/* An index that was in the way has kept a table from releasing its TOAST values. */
static Status
choose_rebuilds(const Run *run, Task *task)
{
    const Request *request = run->request;
    bool clears_the_way = false;

    if (request->reindex && task->error == OK)
        TRY(rebuilds_choose(run, task, &clears_the_way));
    if (!clears_the_way || !task->toast)
        return OK;
    return plan_task(run, task, (Share){{0, request->parallel_workers}, request->memory});
}

static Status
keep_rewarding(Run *run)
{
    size_t kept = 0;

    /* A TOAST table that is to lose nothing stands alone again, and comes up later in this loop. */
    for (size_t i = 0; i < run->order.count; i++)
    {
        Task *task = run->order.items[i];

        TRY(choose_rebuilds(run, task));
        if (task->toast && !task_plan(task)->dropping.released)
        {
            TRY(vec_push(&run->order, task->toast));
            task->toast = NULL;
        }
        for (Task *part = task; part; part = part->toast)
            compact_judge(run, part);
        if (task->error == OK && !task->needs_no_work)
            run->order.items[kept++] = task;
        else
            TRY(rebuilds_cancel(task));
    }
    run->order.count = kept;
    vec_foreach (task, &run->order)
        ((CompactTask *) (*task)->own)->waits_for_room = must_wait_for_room(run, *task);
    vec_sort(&run->order, compare_rewards);
    return OK;
}

/*
 * One table may make room for the next, so each is asked again in its turn. If none can make a
 * start, the run is refused.
 */
static Status
require_room_for_one(const Run *run)
{
    Status first = OK;

    vec_foreach (entry, &run->order)
    {
        const Task *task = *entry;

        if (!plan_has_job(task_plan(task)))
            continue;

        Status status = room_require_for_job(run, run->change, task, NULL);

        if (status == OK || status->kind != ERR_UNSUPPORTED)
        {
            error_free(first);
            return error_forgive_local(status);
        }
        first = first_error(first, in_context(status, "no room for table \"%s.%s\"",
                                              task->heap->schema, task->heap->name));
    }
    return first == OK ? OK : with_kind(first, ERR_REFUSED);
}

static Status
create_own(Run *run)
{
    CompactRun *own;

    TRY(ALLOC(own, 1));
    run->own = own;
    TRY(ALLOC(own->tasks, run->tasks.count));
    for (size_t i = 0; i < run->tasks.count; i++)
        run->tasks.items[i].own = &own->tasks[i];
    TRY(ALLOC(own->shapes, run->catalog->ndatabases));
    return ALLOC(own->options_maps, run->catalog->ndatabases);
}

static void
free_own(Run *run)
{
    CompactRun *own = run->own;

    if (!own)
        return;
    for (size_t i = 0; own->tasks && i < run->tasks.count; i++)
    {
        compact_plan_free(&own->tasks[i].plan);
        vec_free(&own->tasks[i].release.values);
        vec_free(&own->tasks[i].rebuilds.list);
    }
    for (size_t i = 0; own->shapes && i < run->catalog->ndatabases; i++)
        dropped_shapes_free(&own->shapes[i]);
    free(own->shapes);
    for (size_t i = 0; own->options_maps && i < run->catalog->ndatabases; i++)
        build_options_free(&own->options_maps[i]);
    free(own->options_maps);
    free(own->tasks);
    free(own);
}

static Status
plan_tables(Run *run)
{
    TRY(create_own(run));

    CompactRun *own = run->own;
    vec_foreach (task, &run->order)
    {
        own->heap_bytes += (*task)->heap_bytes;
        TRY(read_database(run, (*task)->heap->database));
        TRY(note_pinned_values(run, (*task)->heap));
    }
    pair_tasks(run);
    if (run->resumed)
        TRY(compact_finish_memo(run));
    TRY(timing_plan_each(run, plan_task));
    if (run->request->reindex)
        TRY(rebuilds_find_user_code(run));
    TRY(keep_rewarding(run));
    return run->resumed ? OK : require_room_for_one(run);
}

static Status
confirm(Run *run)
{
    return run->request->reindex ? rebuilds_budget(run) : OK;
}

/* Once the run is sealed, no resume plans it again. The list is not worth failing for room. */
static Status
note_owed(const Run *run)
{
    char list[FENCE_PATH_SIZE];
    FenceNote note;

    if (run->lifecycle.fence != FENCE_CONTROL)
        return OK;
    TRY(fence_read(run->cluster, &note));
    rebuilds_list_valid(run->result, list, fence_room_for_owed(&note));

    Status status = change_note_owed(run->change, &note, list);
    if (!error_is_disk_full(status))
        return status;
    error_free(status);
    return OK;
}

/* An index that was emptied needs the server, however the run has ended. */
static Status
account(const Run *run, Status stop)
{
    if (run->request->reindex)
    {
        TRY(rebuilds_account(run));
        TRY(note_owed(run));
    }
    return stop == OK || stop->kind == ERR_STOPPED ? compact_account_for_waste(run) : OK;
}

static TaskOutlook
outlook(const Task *task)
{
    return (TaskOutlook){.plan = task_plan(task),
                         .blocks_gained = plan_blocks_gained(task_plan(task)) +
                                          task_rebuild_effect(task).blocks_gained,
                         .seconds_besides = task_rebuild_effect(task).seconds_owed,
                         .goes_last = ((const CompactTask *) task->own)->waits_for_room};
}

static const PlannedWork compact_work = {.plan = plan_tables,
                                         .confirm = confirm,
                                         .finish_deferred = compact_finish_deferred,
                                         .outlook = outlook,
                                         .estimate_room = compact_estimate_room,
                                         .perform = compact_perform,
                                         .way = compact_way,
                                         .perform_beside = compact_vacuum_beside,
                                         .draft = compact_draft,
                                         .invalidate_before = compact_invalidate_before,
                                         .invalidate_after = compact_invalidate_after,
                                         .account = account,
                                         .free_own = free_own};

const TableCommand compact_tables = {.name = "compact",
                                     .stage = "compacting",
                                     .cleans = true,
                                     .planned = &compact_work,
                                     .vacuum = vacuum_table,
                                     .delete_index_pages = vacuum_delete_index_pages};

void
compact_run(const Request *request, RunResult *result)
{
    run_command(&compact_tables, NULL, request, result);
}
