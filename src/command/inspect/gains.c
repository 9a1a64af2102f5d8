/*
 * Tells what each command would free of each scanned heap, and why compact would skip it.
 *
 * For truncate and vacuum that follows from where the scan found the last block in use. For compact
 * we make the command's own plan and its own checks, which reads the heap and its indexes again.
 *
 * A cluster that is not at rest has no such plan. Compact refuses it, and its files lack what the
 * server has not written out, so a B-tree's links need not lead anywhere. There the sizes are
 * estimated from the scan's counts, and go through the same checks.
 *
 * What a REINDEX would free of the other indexes comes from the plan too. Without one it is not
 * known which entries are dead, only how many rows are left.
 */
#include "gains.h"

#include "access/method.h"
#include "forecast/compaction.h"
#include "forecast/dropped_shapes.h"
#include "forecast/eligibility.h"
#include "forecast/heap_rules.h"
#include "forecast/obstacles.h"
#include "forecast/packing.h"
#include "forecast/release.h"
#include "forecast/truncation.h"
#include "forecast/worth.h"
#include "util/assert.h"
#include "util/workers.h"

/* Smaller tables are planned side by side, with a thread each. */
#define LARGE_BYTES ((uint64_t) 8 * 1024 * 1024)

/* A table or a TOAST table. Compact judges each by itself, unless values are released. */
typedef struct Table
{
    const Relation *heap;
    RelationScan *scan;
    VEC(RelationUsage) indexes; /* the ready ones */
    uint64_t bytes;             /* of the main forks of all these */

    CompactOutlook outlook;
    uint64_t dead_lines; /* known from a plan only */
    Status obstacle;

    struct Table *toast; /* if it may lose values, and so is planned with this one */
    bool is_planned_with_owner;
    bool releases;
} Table;

typedef struct Forecast
{
    const Survey *survey;
    const GainOptions *options;
    uint64_t block_size;
    VEC(Table) tables;
    BuildOptionsMap *options_maps; /* one for each database */
    DroppedShapes *shapes;         /* likewise */
} Forecast;

/* In a family, each heap is followed by its indexes. */
static Status
list_tables(Forecast *f, const Family *family)
{
    Table *table = NULL;

    for (size_t i = 0; i < family->count; i++)
    {
        const RelationUsage *member = &family->members[i];
        const Relation *relation = member->relation;

        Assert(member->scan);
        if (!relation)
            continue;
        if (relation->kind == 'r' || relation->kind == 'm' || relation->kind == 't')
        {
            TRY(vec_push(&f->tables, (Table){.heap = relation, .scan = member->scan}));
            table = &f->tables.items[f->tables.count - 1];
        }
        else if (table && relation->kind == 'i' && relation->ready)
            TRY(vec_push(&table->indexes, *member));
        else
            continue;
        table->bytes += member->forks[MAIN_FORK];
    }
    return OK;
}

static BuildOptionsMap *
options_map_of(const Forecast *f, const Table *table)
{
    return &f->options_maps[table->heap->database - f->survey->catalog->databases];
}

static DroppedShapes *
shapes_of(const Forecast *f, const Table *table)
{
    return &f->shapes[table->heap->database - f->survey->catalog->databases];
}

static void
note_plan(const Forecast *f, Table *table, CompactPlan *plan)
{
    plan_weigh(plan, f->survey->transactions, table->heap);
    table->outlook.moves_rows = plan_moves_rows(plan);
    table->releases = plan->dropping.released != NULL;
    table->dead_lines = plan->dead_lines;
    table->scan->reclaimable.compact = (plan->blocks_before - plan->blocks_after) * f->block_size;
    vec_foreach (index, &plan->indexes)
        vec_foreach (member, &table->indexes)
        {
            if (member->relation != index->index)
                continue;
            member->scan->reclaimable.compact =
                (index->blocks_before - index->blocks_after) * f->block_size;
            member->scan->compact_growth = index->blocks_added * f->block_size;
        }
    vec_foreach (member, &table->indexes)
    {
        const RebuildForecast *rebuild = rebuild_find(&plan->rebuilds, member->relation);

        if (rebuild)
            member->scan->rebuild = *rebuild;
    }
}

static Status
take_both_plans(const Forecast *f, Table *table, const CompactSurvey *survey)
{
    Table *tables[] = {table, table->toast};
    CompactPlan plans[lengthof(tables)] = {0};
    HeapOutlook heaps[] = {{&plans[0], OK}, {&plans[1], OK}};
    PairSurvey pair = {.survey = *survey,
                       .table = table->heap,
                       .most_values = release_most_values(f->options->memory)};
    Release release = {0};
    Status status = plan_pair(&pair, &release, &heaps[0], &heaps[1]);

    for (size_t i = 0; i < lengthof(tables); i++)
    {
        tables[i]->obstacle = heaps[i].obstacle;
        if (status == OK && heaps[i].obstacle == OK)
            note_plan(f, tables[i], &plans[i]);
        compact_plan_free(&plans[i]);
    }
    vec_free(&release.values);
    return status;
}

static Status
take_plan(const Forecast *f, Table *table, unsigned threads, size_t memory)
{
    CompactSurvey survey = {
        .cluster = f->survey->cluster,
        .transactions = f->survey->transactions,
        .options_map = options_map_of(f, table),
        .threads = threads,
        .memory = memory,
        .monitor = f->options->monitor,
        .dropping = {.shape = dropped_shapes_find(shapes_of(f, table), table->heap)}};
    CompactPlan plan = {0};

    if (table->toast)
        return take_both_plans(f, table, &survey);

    Status status = plan_compaction(&survey, table->heap, &plan);
    if (status == OK)
        note_plan(f, table, &plan);
    compact_plan_free(&plan);
    if (!error_is_local(status))
        return status;
    table->obstacle = status;
    return OK;
}

static bool
needs_plan(const Table *table, bool if_large)
{
    return !table->is_planned_with_owner && table->obstacle == OK &&
           (table->bytes + (table->toast ? table->toast->bytes : 0) >= LARGE_BYTES) == if_large;
}

/* As compact pairs its tasks. */
static void
pair_tables(Forecast *f)
{
    for (size_t i = 0; i + 1 < f->tables.count; i++)
    {
        Table *table = &f->tables.items[i], *next = table + 1;

        next->is_planned_with_owner =
            table->heap->toast == next->heap && !next->heap->excluded && table->obstacle == OK &&
            next->obstacle == OK &&
            shape_may_release(dropped_shapes_find(shapes_of(f, table), table->heap));
        table->toast = next->is_planned_with_owner ? next : NULL;
    }
}

static Status
plan_if_small(void *argument, unsigned worker, size_t number)
{
    const Forecast *f = argument;
    Table *table = &f->tables.items[number];

    (void) worker;
    return needs_plan(table, false)
               ? take_plan(f, table, 1, f->options->memory / f->options->parallel_workers)
               : OK;
}

static Status
plan_tables(Forecast *f)
{
    const Survey *survey = f->survey;
    uint64_t total = 0;

    vec_foreach (table, &f->tables)
    {
        Status status = build_options_read(survey->cluster, survey->transactions,
                                           table->heap->database, options_map_of(f, table));

        status =
            first_error(status, dropped_shapes_read(survey->transactions, table->heap->database,
                                                    shapes_of(f, table)));

        /* The plans then do without for that database, and so would compact. */
        TRY(error_forgive_local(status));
        total += table->obstacle == OK ? table->bytes : 0;
    }
    pair_tables(f);
    monitor_stage(f->options->monitor, "planning", total);
    vec_foreach (table, &f->tables)
        if (needs_plan(table, true))
            TRY(take_plan(f, table, f->options->parallel_workers, f->options->memory));
    return run_tasks(f->options->parallel_workers, f->tables.count, plan_if_small, f);
}

/* Entries of dead rows look like any others, but no more can stay than the heap has rows. */
static void
estimate_btree(const Forecast *f, const RelationUsage *index, uint64_t rows)
{
    RelationScan *scan = index->scan;
    const uint64_t *of = scan->counts.of;
    double share = 0, key_bytes = 0;

    if (of[LEAF_ENTRIES] > 0)
    {
        uint64_t posted = (of[LEAF_ENTRIES] - of[LIVE_TUPLES]) * TID_SIZE;

        share = (double) Min(rows, of[LEAF_ENTRIES]) / (double) of[LEAF_ENTRIES];
        key_bytes = (double) (of[LEAF_ENTRY_BYTES] - posted) / (double) of[LIVE_TUPLES];
    }

    uint64_t blocks = btree_packed_blocks((uint32_t) f->block_size, index->relation->fillfactor,
                                          share * (double) of[LIVE_TUPLES],
                                          share * (double) of[LEAF_ENTRY_BYTES], key_bytes);
    if (blocks < scan->nblocks)
        scan->reclaimable.compact = (scan->nblocks - blocks) * f->block_size;
}

/* Of a TOAST table, what is not the dropped columns'. Its table stands before it in the list. */
static double
share_that_stays(const Forecast *f, const Table *table)
{
    const Table *owner = table > f->tables.items ? table - 1 : NULL;
    uint64_t live = table->scan->counts.of[LIVE_BYTES];

    if (!owner || owner->heap->toast != table->heap || owner->obstacle != OK || live == 0)
        return 1;
    return (double) (live - Min(live, owner->scan->dropped_chunk_bytes)) / (double) live;
}

static void
estimate(const Forecast *f, Table *table)
{
    RelationScan *scan = table->scan;
    const Holder *holder;

    heap_horizon(f->survey->transactions, table->heap, &holder);
    if (holder && scan->counts.of[TUPLES_KEPT] > 0)
        table->obstacle =
            obstacle_error(OBSTACLE_OLD_ROW_VERSIONS, holder_kind_name(holder->kind), holder->name);

    double share = share_that_stays(f, table);
    BlockNumber packed = (BlockNumber) (share * scan->packed_blocks);

    table->outlook.moves_rows = packed < scan->nblocks;
    scan->reclaimable.compact = (scan->nblocks - packed) * f->block_size;
    vec_foreach (index, &table->indexes)
        if (index_method(index->scan->method)->repacks)
            estimate_btree(f, index, (uint64_t) (share * (double) scan->counts.of[TUPLES_LEFT]));
}

static uint64_t
compact_gain(const Table *table)
{
    uint64_t bytes = table->scan->reclaimable.compact;

    vec_foreach (index, &table->indexes)
        bytes += index->scan->reclaimable.compact;
    return bytes;
}

static uint64_t
net_gain(const Table *table)
{
    uint64_t bytes = compact_gain(table);

    vec_foreach (index, &table->indexes)
        bytes -= Min(bytes, index->scan->compact_growth);
    return bytes;
}

/* Damage in a map is no obstacle, since the commands make that page anew. */
static const ForeseenSkip *
main_fork_damage(const RelationScan *scan)
{
    return scan->problem.reason && (scan->counts.of[UNREADABLE_BYTES] > 0 || scan->nblocks == 0)
               ? &scan->problem
               : NULL;
}

/* Damage stops the plan only in a B-tree. The work would meet that of the other indexes. */
static const ForeseenSkip *
index_damage(const Table *table)
{
    vec_foreach (index, &table->indexes)
        if (!index_is_in_the_way(index->relation) && main_fork_damage(index->scan))
            return main_fork_damage(index->scan);
    return NULL;
}

/* The obstacles after the plan, in the order in which compact would meet them. */
static Status
check_compaction(const Forecast *f, Table *table)
{
    const Survey *survey = f->survey;

    table->outlook.gains = compact_gain(table) > 0 || table->releases;
    TRY(compaction_check(survey->cluster, survey->transactions, table->heap, &table->outlook));
    return table->outlook.gains || table->dead_lines > 0
               ? heap_check_files(&survey->cluster->storage, table->heap, true)
               : OK;
}

/* An index of an unknown method lets compact repack the B-trees, but not free line pointers. */
static Status
check_dead_lines(const Forecast *f, const Table *table)
{
    vec_foreach (index, &table->indexes)
        if (table->dead_lines > 0 && index_is_in_the_way(index->relation))
            return index_keeps_dead_lines(&f->survey->cluster->storage, index->relation,
                                          table->dead_lines);
    return OK;
}

static Status
conclude_compact(const Forecast *f, Table *table, Arena *arena)
{
    RelationScan *scan = table->scan;
    const ForeseenSkip *damage = main_fork_damage(scan);

    if (table->obstacle == OK)
        table->obstacle = check_compaction(f, table);
    if (table->obstacle != OK && !error_is_local(table->obstacle))
        return error_copy(table->obstacle);
    if (!damage && (table->outlook.moves_rows || table->dead_lines > 0 || !f->options->is_at_rest))
        damage = index_damage(table);
    if (table->obstacle == OK && !damage)
    {
        scan->compact_is_worthwhile =
            table->releases ||
            compaction_is_worthwhile(table->bytes / f->block_size, net_gain(table) / f->block_size);
        table->obstacle = check_dead_lines(f, table);
    }
    else
    {
        scan->reclaimable.compact = 0;
        vec_foreach (index, &table->indexes)
            index->scan->reclaimable.compact = index->scan->compact_growth = 0;
    }
    if (table->obstacle != OK)
        return skip_foresee(table->obstacle, arena, &scan->compact_skip);
    if (damage)
        scan->compact_skip = *damage;
    return OK;
}

static Status
foresee_rebuilds(void *argument, unsigned worker, size_t number)
{
    const Forecast *f = argument;
    const Table *table = &f->tables.items[number];
    const RelationScan *heap = table->scan;
    RebuildSurvey survey = {.storage = &f->survey->cluster->storage,
                            .monitor = f->options->monitor,
                            .heap = {.blocks = heap->nblocks, .rows = heap->counts.of[TUPLES_LEFT]},
                            .dead_rows =
                                heap->counts.of[DEAD_TUPLES] -
                                Min(heap->counts.of[DEAD_TUPLES], heap->counts.of[TUPLES_KEPT])};
    bool rows_are_counted = table->heap->method == AM_HEAP && table->heap->persistence != 't' &&
                            !main_fork_damage(heap) &&
                            (table->obstacle == OK || table->obstacle->kind != ERR_DAMAGE);

    (void) worker;
    vec_foreach (index, &table->indexes)
    {
        RelationScan *scan = index->scan;

        if (!scan->rebuild.index && rows_are_counted && rebuild_is_forecast(index->relation))
            TRY(forecast_rebuild(&survey, index->relation, &scan->rebuild));
        scan->reclaimable.reindex = rebuild_blocks_wasted(&scan->rebuild) * f->block_size;
    }
    return OK;
}

static bool
files_may_change(const Forecast *f, const Table *table, bool with_indexes)
{
    Status obstacle = heap_check_files(&f->survey->cluster->storage, table->heap, with_indexes);
    bool may = obstacle == OK;

    error_free(obstacle);
    return may;
}

static void
conclude_tail(const Forecast *f, const Table *table)
{
    RelationScan *scan = table->scan;

    if (!heap_may_be_truncated(f->survey->transactions, table->heap) ||
        (table->obstacle != OK && obstacle_of(table->obstacle) == OBSTACLE_LOST_PAGES))
        return;

    /* Truncate reads back only as far as the last block in use, and damage elsewhere is unseen. */
    if (scan->used_end < scan->nblocks && scan->damage_end <= scan->used_end &&
        files_may_change(f, table, false))
        scan->reclaimable.truncate = (scan->nblocks - scan->used_end) * f->block_size;
    if (scan->kept_end < scan->nblocks && scan->damage_end == 0 && !index_damage(table) &&
        files_may_change(f, table, true))
        scan->reclaimable.vacuum = (scan->nblocks - scan->kept_end) * f->block_size;
}

static void
find_holder(const Forecast *f, const Table *table)
{
    const Transactions *transactions = f->survey->transactions;
    RelationScan *scan = table->scan;

    if (heap_prepared_lock(transactions, table->heap, &scan->holder) == PREPARED_NO_LOCK)
        scan->holder = NULL;
    if (!scan->holder && scan->counts.of[TUPLES_KEPT] > 0)
        heap_horizon(transactions, table->heap, &scan->holder);
}

static Status
foresee_all(Forecast *f, Arena *arena)
{
    const Survey *survey = f->survey;

    TRY(ALLOC(f->options_maps, survey->catalog->ndatabases));
    TRY(ALLOC(f->shapes, survey->catalog->ndatabases));
    vec_foreach (family, &survey->usage.ranking)
        TRY(list_tables(f, *family));
    vec_foreach (table, &f->tables)
    {
        table->obstacle = heap_check_eligible(survey->transactions, table->heap);
        if (table->obstacle == OK && !f->options->is_at_rest)
            estimate(f, table);
    }
    if (f->options->is_at_rest)
        TRY(plan_tables(f));
    TRY(run_tasks(f->options->parallel_workers, f->tables.count, foresee_rebuilds, f));
    vec_foreach (table, &f->tables)
    {
        TRY(conclude_compact(f, table, arena));
        conclude_tail(f, table);
        if (table->heap->method == AM_HEAP)
            find_holder(f, table);
    }
    return OK;
}

Status
foresee_gains(const Survey *survey, const GainOptions *options, Arena *arena)
{
    Forecast f = {.survey = survey,
                  .options = options,
                  .block_size = survey->cluster->storage.layout.block_size};

    Assert(options->parallel_workers >= 1 && options->parallel_workers <= MAX_WORKERS);
    if (!survey->catalog)
        return OK;

    Status status = foresee_all(&f, arena);
    vec_foreach (table, &f.tables)
    {
        error_free(table->obstacle);
        vec_free(&table->indexes);
    }
    vec_free(&f.tables);
    for (size_t i = 0; f.options_maps && i < survey->catalog->ndatabases; i++)
        build_options_free(&f.options_maps[i]);
    free(f.options_maps);
    for (size_t i = 0; f.shapes && i < survey->catalog->ndatabases; i++)
        dropped_shapes_free(&f.shapes[i]);
    free(f.shapes);
    return status;
}

Reclaimable
total_reclaimable(const Usage *usage)
{
    Reclaimable sum = {0};
    uint64_t growth = 0;

    vec_foreach (family, &usage->ranking)
    {
        for (size_t i = 0; i < (*family)->count; i++)
        {
            const RelationUsage *member = &(*family)->members[i];

            if (member->relation && member->relation->excluded)
                continue;
            sum.truncate += member->scan->reclaimable.truncate;
            sum.vacuum += member->scan->reclaimable.vacuum;
            sum.compact += member->scan->reclaimable.compact;
            sum.reindex += member->scan->reclaimable.reindex;
            growth += member->scan->compact_growth;
        }
    }
    sum.compact -= Min(sum.compact, growth);
    return sum;
}
