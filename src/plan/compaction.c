#include "plan/compaction.h"

#include "catalog/load.h"
#include "index/btree_repack.h"
#include "plan/eligibility.h"
#include "plan/heap_rules.h"
#include "util/units.h"

typedef struct Planner
{
    const CompactSurvey *survey;
    CompactPlan *plan;
    HeapPacker packer;

    /* Tells the B-trees' entries apart, for as many blocks as fit. */
    TidMap *map;
    bool map_is_full;
    uint64_t unmapped_rows;
    uint64_t unmapped_dead;
    uint64_t entries_removed;
} Planner;

Status
heap_check_movable(const Transactions *transactions, const Relation *heap)
{
    const Holder *holder;
    size_t count;

    if (heap_prepared_lock(transactions, heap, &holder) != PREPARED_NO_LOCK)
        return with_hint(
            fail(ERR_UNSUPPORTED, "prepared transaction \"%s\" holds a lock on it", holder->name),
            "End that with COMMIT PREPARED or ROLLBACK PREPARED.");

    /* Decoding finds what a transaction did to a catalog row by the row's TID. */
    for (holder = transactions_holders(transactions, &count); count > 0; count--, holder++)
        if (heap->is_catalog && holder->catalog_xmin != 0)
            return with_hint(fail(ERR_UNSUPPORTED,
                                  "replication slot \"%s\" needs the catalogs' "
                                  "rows where they are",
                                  holder->name),
                             "Use \"pg_reltool vacuum\" on it, or drop the slot.");
    return OK;
}

static void
note_moved(CompactPlan *plan, BlockNumber block)
{
    plan->first_moved = Min(plan->first_moved, block);
}

static Status
survey_page(void *context, const PageRows *rows, bool *enough)
{
    Planner *planner = context;
    CompactPlan *plan = planner->plan;
    const PageSummary *summary = &rows->plan.summary;
    HeapPacker before = planner->packer;
    bool added = false;

    (void) enough;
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

    if (rows->count == 0 || summary->dead_lines > 0 || summary->tuples_removed > 0)
        note_moved(plan, rows->block);
    if (rows->count > 0)
    {
        BlockNumber target = heap_place_row(&before, rows->block, row_length(rows, 0)).block;

        if (target < rows->block)
            note_moved(plan, target);
    }
    plan->rows += rows->count;
    plan->tuples_removed += summary->tuples_removed;
    plan->tuples_frozen += summary->tuples_frozen;
    return OK;
}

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
    return with_hint(fail(ERR_UNSUPPORTED, "%s \"%s\" still needs its old row versions",
                          holder_kind_name(holder->kind), holder->name),
                     "Use \"pg_reltool vacuum\" on it, or compact it once that has moved on.");
}

static Status
survey_heap(Planner *planner, const Relation *heap)
{
    const CompactSurvey *survey = planner->survey;
    CompactPlan *plan = planner->plan;
    Fork fork;
    RowWalk walk = {heap_rules_for(survey->cluster, survey->transactions, heap),
                    survey->transactions, survey->io, &fork, survey->monitor};

    walk.rules.freeze = walk.rules.free_dead_lines = true;
    TRY(fork_find(&survey->cluster->storage, heap->locator, MAIN_FORK, true, &fork));
    TRY(tidmap_create(0, (Tid){0}, survey->memory, &planner->map));
    planner->packer = heap_packer(survey->io->layout->block_size, heap->fillfactor, 0);
    plan->blocks_before = plan->first_moved = fork.nblocks;
    TRY(name_the_holder(
        survey, heap, heap_walk_rows(&walk, (BlockRange){0, fork.nblocks}, survey_page, planner)));

    plan->blocks_after = heap_packed_blocks(&planner->packer);
    plan->first_moved = Min(plan->first_moved, plan->blocks_after);
    plan->map_bytes = tidmap_bytes(planner->map);
    if (plan_moves_rows(plan))
        plan->rounds = (fork.nblocks - plan->first_moved - 1) / tidmap_range(planner->map).end + 1;
    return OK;
}

/* Past the map's end it leaves out as many entries as there are dead ones, by a hash of the TID. */
static void
tell_dead(void *context, const Tid *tids, size_t count, bool *is_dead)
{
    Planner *planner = context;
    uint64_t unmapped = planner->unmapped_rows + planner->unmapped_dead;

    for (size_t i = 0; i < count; i++)
    {
        Tid tid = tids[i];
        uint64_t hash = ((uint64_t) tid.block << 16 | tid.offset) * UINT64_C(0x9E3779B97F4A7C15);

        if (tid.block < tidmap_range(planner->map).end)
            tidmap_apply(planner->map, &tid, 1, &is_dead[i]);
        else
            is_dead[i] = (double) (hash >> 32) * (double) unmapped <
                         0x1p32 * (double) planner->unmapped_dead;
        planner->entries_removed += is_dead[i];
    }
}

static const BtreeRecipe *
find_recipe(const RecipeBook *book, const Relation *index)
{
    const Oid *oid = book->oids.count == 0
                         ? NULL
                         : bsearch(&index->oid, book->oids.items, book->oids.count, sizeof(Oid),
                                   compare_leading_oids);

    return oid ? &book->recipes[oid - book->oids.items] : NULL;
}

static Status
survey_index(Planner *planner, const Relation *index)
{
    const CompactSurvey *survey = planner->survey;
    const BtreeRecipe *recipe = find_recipe(survey->book, index);
    BlockNumber heap_end = planner->plan->blocks_before;
    BlockNumber packed = INVALID_BLOCK;
    Fork fork;
    IndexPass pass = {.io = survey->io,
                      .monitor = survey->monitor,
                      .main = &fork,
                      .dead = {.tail = heap_end, .heap_end = heap_end}};

    TRY(fork_find(&survey->cluster->storage, index->locator, MAIN_FORK, true, &fork));

    IndexForecast forecast = {index, NULL, fork.nblocks, fork.nblocks, 0, 0};
    planner->entries_removed = 0;
    if (recipe)
    {
        Status status = btree_repack(&(Repack){&pass, recipe, planner, NULL, tell_dead}, &packed,
                                     &forecast.entries_left);

        if (status != OK && status->kind != ERR_UNSUPPORTED)
            return status;
        packed = status == OK ? packed : INVALID_BLOCK;
        error_free(status);
    }
    if (packed < fork.nblocks)
    {
        forecast.recipe = recipe;
        forecast.blocks_after = packed;
    }
    forecast.entries_removed = planner->entries_removed;
    return vec_push(&planner->plan->indexes, forecast);
}

Status
plan_compaction(const CompactSurvey *survey, const Relation *heap, CompactPlan *plan)
{
    Planner planner = {.survey = survey, .plan = plan};
    double start = monotonic_seconds();
    Status status = survey_heap(&planner, heap);

    for (const Relation *index = heap->first_index; index && status == OK;
         index = index->next_index)
        if (index->ready && index_method_known(index->method))
            status = survey_index(&planner, index);
    tidmap_free(planner.map);
    plan->seconds = monotonic_seconds() - start;
    return status;
}

void
compact_plan_free(CompactPlan *plan)
{
    vec_free(&plan->indexes);
}

uint64_t
plan_blocks_gained(const CompactPlan *plan)
{
    uint64_t blocks = plan->blocks_before - plan->blocks_after;

    vec_foreach (index, &plan->indexes)
        blocks += index->blocks_before - index->blocks_after;
    return blocks;
}

uint64_t
plan_blocks_written(const CompactPlan *plan)
{
    uint64_t blocks = plan->blocks_after - plan->first_moved;

    vec_foreach (index, &plan->indexes)
        if (index->recipe || plan_moves_rows(plan) || plan->tuples_removed > 0)
            blocks += index->blocks_after;
    return blocks;
}
