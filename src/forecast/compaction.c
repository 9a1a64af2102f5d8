/*
 * Reads a heap and its indexes, to tell what compacting them would come to. This is the one
 * forecast: compact, its dry run and inspect --scan all take it.
 *
 *   heap     place each live row as the move will, which gives the heap's final length, and note
 *            the places in a TID map for as long as that fits into memory
 *   map      check that the visibility map points at no page that the heap has lost
 *   B-trees  build each anew from its leaves, through the TID map, and count the pages unwritten
 *   GIN      count the pages that its lists will need, through the same map
 *   others   estimate what the server's REINDEX would make of each, since we cannot pack them
 *
 * The heap and B-trees end as after heapam_relation_copy_for_cluster() and a REINDEX, with two
 * differences. The server copies the row versions that someone may still need, and ties their
 * chains together again in rewrite_heap_tuple(); for us they are an obstacle, because a TID map has
 * one place for each row. And it may lengthen a table to meet the fillfactor, where we move no row
 * to a later block.
 */
#include "forecast/compaction.h"

#include "access/btree/repack.h"
#include "access/heap/visibility_map.h"
#include "access/remap.h"
#include "forecast/eligibility.h"
#include "forecast/heap_rules.h"
#include "forecast/obstacles.h"
#include "storage/page_scale.h"
#include "util/assert.h"
#include "util/units.h"
#include "util/workers.h"

typedef struct Planner
{
    const CompactSurvey *survey;
    CompactPlan *plan;
    HeapPacker packer;
    BlankPages blank;
    bool has_shrunk;         /* since pg_class last had its size */
    bool keeps_dead_entries; /* the B-trees are repacked, but an index keeps vacuum from cleaning
                                them */

    /* Tells the B-trees' entries apart, for as many blocks as fit. */
    TidMap *map;
    bool map_is_full;
    uint64_t unmapped_rows;
    uint64_t unmapped_dead;

    uint64_t last_frozen; /* on the last block that stays in place so far */
    PageScale scale;
    uint8_t *page; /* the one that the packer is filling, if the survey weighs */
} Planner;

typedef struct Sifting
{
    const Planner *planner;
    bool is_valid;
    uint64_t entries_removed;
    PageScale scale;
    uint64_t image_bytes;
} Sifting;

static void
note_moved(CompactPlan *plan, BlockNumber block)
{
    plan->first_moved = Min(plan->first_moved, block);
}

static PageScale
scale_for(const CompactSurvey *survey)
{
    return (PageScale){.block_size = survey->cluster->storage.layout.block_size,
                       .codec = survey->codec,
                       .weighs_each = survey->weighs_each};
}

static void
finish_page(Planner *planner, const HeapPacker *packer)
{
    CompactPlan *plan = planner->plan;

    if (packer->placed.block < plan->first_moved || packer->placed.offset == 0)
        return;
    plan->most_free_bytes =
        Max(plan->most_free_bytes, packer->room - Min(packer->room, LINE_POINTER_SIZE));
    if (planner->page)
        plan->image_bytes += page_scale_weigh(&planner->scale, planner->page, 0);
}

/* As the slide will, from the packer as it was before these rows. */
static void
form_pages(Planner *planner, const PageRows *rows, HeapPacker packer)
{
    for (size_t rank = 0; rank < rows->count; rank++)
    {
        HeapPacker before = packer;
        Tid target = heap_place_row(&packer, rows->block, row_length(rows, rank));

        if (target.offset == 1)
        {
            finish_page(planner, &before);
            heap_page_begin(planner->page, planner->scale.block_size);
        }
        (void) heap_page_take_row(planner->page, target, rows, rank);
    }
}

/*
 * Rows move from the first block that has a gap in its line pointers, a value to drop, or that
 * takes a later row.
 */
static Status
survey_page(void *context, const PageRows *rows, bool *enough)
{
    Planner *planner = context;
    CompactPlan *plan = planner->plan;
    const PageSummary *summary = &rows->summary;
    HeapPacker before = planner->packer;
    bool added = false;

    (void) enough;
    if (page_is_new(rows->page))
        TRY(blank_pages_add(&planner->blank, (BlockRange){rows->block, rows->block + 1}));
    if (!planner->map_is_full)
        TRY(rows_pack_into_map(rows, &planner->packer, planner->map, &added));
    if (!added)
    {
        planner->map_is_full = true;
        planner->unmapped_rows += rows->count;
        planner->unmapped_dead += summary->dead_lines;
        for (size_t rank = 0; rank < rows->count; rank++)
            heap_place_row(&planner->packer, rows->block, row_length(rows, rank));
    }

    if (rows->count == 0 || summary->dead_lines > 0 || summary->tuples_removed > 0 ||
        rows->dropped.values > 0)
        note_moved(plan, rows->block);
    if (rows->count > 0 || rows->dropped.released > 0)
        plan->rows_end = rows->block + 1;
    if (rows->count > 0)
    {
        HeapPacker trial = before;
        BlockNumber target = heap_place_row(&trial, rows->block, row_length(rows, 0)).block;

        if (target < Min(rows->block, plan->first_moved))
        {
            note_moved(plan, target);
            plan->frozen_in_place -= planner->last_frozen;
        }
    }
    if (rows->block < plan->first_moved)
        plan->frozen_in_place += planner->last_frozen = summary->tuples_frozen;
    if (planner->page)
        form_pages(planner, rows, before);
    plan->newest_settled = Max(plan->newest_settled, summary->newest_settled);
    plan->not_all_visible += !(get_u16(rows->page + PD_FLAGS) & PD_ALL_VISIBLE);
    if (rows->block < plan->first_moved)
        plan->to_vacuum = plan->not_all_visible;
    plan->rows += rows->count;
    plan->dead_lines += summary->dead_lines;
    plan->tuples_removed += summary->tuples_removed;
    plan->tuples_frozen += summary->tuples_frozen;
    plan->dropped.values += rows->dropped.values;
    plan->dropped.released += rows->dropped.released;
    plan->dropped.bytes += rows->dropped.bytes;
    return OK;
}

/* The walk knows only that some tuple is neither live nor dead for all. */
static Status
name_the_holder(const CompactSurvey *survey, const Relation *heap, Status status)
{
    const Holder *holder;

    if (status == OK || status->kind != ERR_UNSUPPORTED)
        return status;
    heap_horizon(survey->transactions, heap, &holder);
    if (!holder)
        return status;
    error_free(status);
    status =
        obstacle_error(OBSTACLE_OLD_ROW_VERSIONS, holder_kind_name(holder->kind), holder->name);
    if (holder->kind != HOLDER_SLOT)
        return status;
    return with_hint(status,
                     "A slot moves only while the server runs. Keep writers out until its xmin in "
                     "pg_replication_slots has caught up, and stop the server then, as the window "
                     "scripts do. Or drop the slot, or use \"pg_reltool vacuum\".");
}

static Status
check_map(const Planner *planner, const Fork *heap)
{
    const Storage *storage = &planner->survey->cluster->storage;
    VisibilityMap map;
    PageIO *io;
    Fork fork;

    TRY(fork_find(storage, heap->locator, VM_FORK, true, &fork));
    if (fork.nblocks == 0)
        return OK;
    TRY(pageio_open_readonly(storage, &io));

    Status status = vm_open(&map, io, &fork);
    if (status == OK)
        status = vm_check_targets(&map, heap, &planner->blank);
    vm_close(&map);
    pageio_close_readonly(io);
    return status;
}

static Status
survey_heap(Planner *planner, const Relation *heap)
{
    const CompactSurvey *survey = planner->survey;
    CompactPlan *plan = planner->plan;
    Fork fork;
    RowWalk walk = {.rules = heap_rules_for(survey->cluster, survey->transactions, heap),
                    .transactions = survey->transactions,
                    .storage = &survey->cluster->storage,
                    .heap = &fork,
                    .monitor = survey->monitor,
                    .threads = survey->threads,
                    .dropping = survey->dropping};
    bool can_clean_indexes = walk.rules.free_dead_lines;

    walk.rules.freeze = walk.rules.free_dead_lines = true;
    TRY(fork_find(&survey->cluster->storage, heap->locator, MAIN_FORK, true, &fork));
    TRY(tidmap_create(0, (Tid){0}, dropping_leaves(&survey->dropping, survey->memory),
                      &planner->map));
    planner->packer = heap_packer(walk.rules.layout->block_size, heap->fillfactor, 0);
    planner->scale = scale_for(survey);
    plan->rows_stay = survey->keeps_rows;
    if (survey->weighs && !survey->keeps_rows)
        TRY(GOT(planner->page = alloc_pages(walk.rules.layout->block_size)));
    plan->blocks_before = plan->first_moved = fork.nblocks;
    TRY(name_the_holder(
        survey, heap, heap_walk_rows(&walk, (BlockRange){0, fork.nblocks}, survey_page, planner)));
    TRY(check_map(planner, &fork));
    planner->has_shrunk = heap->pages > fork.nblocks;

    if (plan->dropped.values > 0 || plan->dropped.released > 0)
        plan->dropping = survey->dropping;
    plan->blocks_after = heap_packed_blocks(&planner->packer);
    plan->first_moved = Min(plan->first_moved, plan->blocks_after);
    finish_page(planner, &planner->packer);
    plan->is_guessed = planner->map_is_full;
    plan->map_bytes = tidmap_bytes(planner->map);
    planner->keeps_dead_entries = !can_clean_indexes && !plan_moves_rows(plan);
    if (plan_moves_rows(plan))
        plan->rounds = (fork.nblocks - plan->first_moved - 1) / tidmap_range(planner->map).end + 1;
    else
        plan->to_vacuum = plan->not_all_visible;
    return OK;
}

/* Past the map's end, as many entries are left out as there are dead ones, by a hash of the TID. */
static void
guess_unmapped(const Planner *planner, const Tid *tids, size_t count, bool *is_dead)
{
    uint64_t unmapped = planner->unmapped_rows + planner->unmapped_dead;
    BlockNumber end = tidmap_range(planner->map).end;

    for (size_t i = 0; i < count; i++)
    {
        uint64_t hash =
            ((uint64_t) tids[i].block << 16 | tids[i].offset) * UINT64_C(0x9E3779B97F4A7C15);

        if (tids[i].block >= end)
            is_dead[i] = (double) (hash >> 32) * (double) unmapped <
                         0x1p32 * (double) planner->unmapped_dead;
    }
}

/* Gives the live TIDs their new places, and tells how many are dead. */
static size_t
apply_map(const Planner *planner, Tid *tids, size_t count, bool *is_dead)
{
    size_t ndead = tidmap_apply(planner->map, tids, count, is_dead);

    if (planner->map_is_full)
    {
        guess_unmapped(planner, tids, count, is_dead);
        ndead = 0;
        for (size_t i = 0; i < count; i++)
            ndead += is_dead[i];
    }
    return ndead;
}

/* Likewise for rows that stay, whose entries keep their TIDs. */
static size_t
find_dead(const Planner *planner, const Tid *tids, size_t count, bool *is_dead)
{
    Tid copies[256];
    size_t ndead = 0;

    for (size_t first = 0; first < count; first += lengthof(copies))
    {
        size_t some = Min(count - first, lengthof(copies));

        memcpy(copies, tids + first, some * sizeof(Tid));
        ndead += apply_map(planner, copies, some, is_dead + first);
    }
    return ndead;
}

static Status
sift_entries(void *context, Tid *tids, size_t count, bool *is_dead)
{
    Sifting *sifting = context;
    const Planner *planner = sifting->planner;
    BlockNumber highest;

    if (sifting->is_valid)
        TRY(check_heap_tids(tids, count, planner->plan->blocks_before, &highest));
    if (!planner->keeps_dead_entries)
        sifting->entries_removed += planner->survey->keeps_rows
                                        ? find_dead(planner, tids, count, is_dead)
                                        : apply_map(planner, tids, count, is_dead);
    return OK;
}

static Status
weigh_tree_page(void *context, BlockNumber block, const uint8_t *page)
{
    Sifting *sifting = context;

    (void) block;
    sifting->image_bytes += page_scale_weigh(&sifting->scale, page, 0);
    return OK;
}

/* A tree that cannot be built, or would be no smaller, is no obstacle: it is only remapped. */
static Status
forecast_repack(const Planner *planner, const BtreeBuildOptions *build_options,
                const IndexPass *pass, IndexForecast *forecast)
{
    Sifting sifting = {.planner = planner,
                       .is_valid = forecast->index->valid,
                       .scale = scale_for(planner->survey)};
    Repack repack = {pass, build_options, &sifting,
                     planner->survey->weighs ? weigh_tree_page : NULL, sift_entries};
    BlockNumber packed;
    Status status = btree_repack(&repack, &packed, &forecast->entries_left);

    forecast->image_bytes = sifting.image_bytes;
    forecast->entries_removed = sifting.entries_removed;
    if (status == OK && packed < forecast->blocks_before)
    {
        forecast->build_options = build_options;
        forecast->blocks_after = packed;
    }
    if (status != OK && status->kind != ERR_UNSUPPORTED)
        return status;
    error_free(status);
    return OK;
}

/*
 * The later rounds have no map yet, and are taken to be like the first. Whatever is wrong with the
 * index is met again in the table's turn, unless the index is given up before.
 */
static Status
forecast_growth(const Planner *planner, const IndexPass *pass, IndexForecast *forecast)
{
    BlockNumber lacking = 0;
    Status status = index_count_room(forecast->index->method, pass, planner->map, &lacking);

    if (status == OK)
        forecast->blocks_added = (BlockNumber) Min(lacking * planner->plan->rounds,
                                                   Max(lacking, forecast->blocks_before));
    return error_forgive_local(status);
}

static Status
survey_index(void *argument, unsigned worker, size_t number)
{
    const Planner *planner = argument;
    const CompactSurvey *survey = planner->survey;
    IndexForecast *forecast = &planner->plan->indexes.items[number];
    const BtreeBuildOptions *build_options =
        build_options_find(survey->options_map, forecast->index);
    Fork fork;
    IndexPass pass = {.monitor = survey->monitor,
                      .main = &fork,
                      .dead = {.heap_end = planner->plan->blocks_before, .blank = &planner->blank}};

    /* Pages may be lost if the heap has shrunk or has blank ones; the indexes would then tell. */
    bool is_read = build_options || plan_moves_rows(planner->plan);
    bool checks =
        forecast->index->valid && (planner->has_shrunk || (planner->blank.count > 0 && is_read));
    bool may_grow = plan_moves_rows(planner->plan) && index_may_need_room(forecast->index->method);

    (void) worker;
    TRY(fork_find(&survey->cluster->storage, forecast->index->locator, MAIN_FORK, true, &fork));
    forecast->blocks_before = forecast->blocks_after = fork.nblocks;
    if (!build_options && !checks && !may_grow)
        return OK;
    TRY(pageio_open_readonly(&survey->cluster->storage, &pass.io));

    Status status = checks ? index_verify(forecast->index->method, &pass) : OK;
    if (status == OK && build_options)
        status = forecast_repack(planner, build_options, &pass, forecast);
    if (status == OK && may_grow)
        status = forecast_growth(planner, &pass, forecast);
    pageio_close_readonly(pass.io);
    return status;
}

static Status
survey_indexes(Planner *planner, const Relation *heap)
{
    CompactPlan *plan = planner->plan;

    for (const Relation *index = heap->first_index; index; index = index->next_index)
        if (index->ready && index_method_known(index->method))
            TRY(vec_push(&plan->indexes, (IndexForecast){.index = index}));
    vec_foreach (index, &plan->indexes)
        plan->may_end_early |= plan_moves_rows(plan) && planner->map_is_full &&
                               index_may_need_room(index->index->method);
    return run_tasks(planner->survey->threads, plan->indexes.count, survey_index, planner);
}

static Status
sift_for_rebuild(const void *context, Tid *tids, size_t count, bool *is_dead)
{
    const Planner *planner = context;
    BlockNumber highest;

    TRY(check_heap_tids(tids, count, planner->plan->blocks_before, &highest));
    apply_map(planner, tids, count, is_dead);
    return OK;
}

static Status
survey_rebuild(void *argument, unsigned worker, size_t number)
{
    const Planner *planner = argument;
    const CompactPlan *plan = planner->plan;
    RebuildForecast *forecast = &plan->rebuilds.items[number];
    RebuildSurvey survey = {.storage = &planner->survey->cluster->storage,
                            .monitor = planner->survey->monitor,
                            .heap = {plan->blocks_after, plan->rows, sift_for_rebuild, planner},
                            .dead_rows = plan->dead_lines};

    (void) worker;
    return forecast_rebuild(&survey, forecast->index, forecast);
}

static Status
survey_rebuilds(Planner *planner, const Relation *heap)
{
    CompactPlan *plan = planner->plan;

    for (const Relation *index = heap->first_index; index; index = index->next_index)
        if (rebuild_is_forecast(index))
            TRY(vec_push(&plan->rebuilds, (RebuildForecast){.index = index}));
    return run_tasks(planner->survey->threads, plan->rebuilds.count, survey_rebuild, planner);
}

Status
plan_compaction(const CompactSurvey *survey, const Relation *heap, CompactPlan *plan)
{
    Planner planner = {.survey = survey, .plan = plan};

    Assert(heap->method == AM_HEAP && heap->persistence != 't');
    Assert(survey->threads >= 1 && !plan->map && plan->indexes.count == 0);

    monitor_pass(survey->monitor, PASS_SCAN);

    if (survey->source)
        return name_the_holder(survey, heap,
                               survey->source->plan(survey->source->context, survey, heap, plan));

    Status status = survey_heap(&planner, heap);

    monitor_pass(survey->monitor, PASS_BUILD);
    if (status == OK)
        status = survey_indexes(&planner, heap);
    if (status == OK && !survey->weighs_each)
        status = survey_rebuilds(&planner, heap);
    if (status == OK && plan_moves_rows(plan) && !planner.map_is_full)
    {
        tidmap_narrow(planner.map, plan->first_moved);
        plan->map = planner.map;
    }
    else
        tidmap_free(planner.map);
    vec_free(&planner.blank);
    free(planner.page);
    Assert(status != OK ||
           (plan->first_moved <= plan->blocks_after && plan->blocks_after <= plan->blocks_before));
    return status;
}

Status
compaction_check(const Cluster *cluster, const Transactions *transactions, const Relation *heap,
                 const CompactOutlook *outlook)
{
    if (outlook->gains)
        TRY(heap_check_movable(transactions, heap));
    for (const Relation *index = heap->first_index; index && outlook->moves_rows;
         index = index->next_index)
    {
        if (index_is_in_the_way(index) &&
            (!outlook->may_invalidate || index_reason_to_stay(&cluster->storage, index)))
            return index_blocks_moving(&cluster->storage, index);
    }
    return OK;
}

void
compact_plan_free(CompactPlan *plan)
{
    vec_free(&plan->indexes);
    vec_free(&plan->rebuilds);
    tidmap_free(compact_plan_take_map(plan));
    *plan = (CompactPlan){0};
}

TidMap *
compact_plan_take_map(CompactPlan *plan)
{
    TidMap *map = plan->map;

    plan->map = NULL;
    return map;
}

uint64_t
plan_blocks_gained(const CompactPlan *plan)
{
    uint64_t blocks = plan->blocks_before - plan->blocks_after;

    vec_foreach (index, &plan->indexes)
        blocks += index->blocks_before - index->blocks_after;
    return blocks;
}

bool
plan_has_job(const CompactPlan *plan)
{
    return plan_moves_rows(plan) || plan_blocks_gained(plan) > 0;
}

uint64_t
plan_blocks_added(const CompactPlan *plan)
{
    uint64_t blocks = 0;

    vec_foreach (index, &plan->indexes)
        blocks += index->blocks_added;
    return blocks;
}

uint64_t
plan_blocks_written(const CompactPlan *plan)
{
    uint64_t blocks = plan->blocks_after - plan->first_moved + plan_blocks_added(plan);

    vec_foreach (index, &plan->indexes)
        if (index->build_options || plan_moves_rows(plan) || plan->tuples_removed > 0)
            blocks += index->blocks_after;
    return blocks;
}
