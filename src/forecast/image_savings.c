/*
 * Plans a table a second time, with every new page compressed, and keeps the weights of the files
 * for which that plan agrees with the first.
 *
 * A moved page is the run's own but for its header, on which the length in pglz does not depend. A
 * B-tree has the run's entries, but its pages may end at other ones if it is built after the remap.
 * Hence a margin.
 */
#include "forecast/image_savings.h"

#define MARGIN_DIVISOR 32

uint64_t
image_saving(const CompactSurvey *survey, BlockNumber blocks, uint64_t image_bytes)
{
    uint64_t whole = (uint64_t) blocks * survey->cluster->storage.layout.block_size;

    return whole - Min(whole, image_bytes + image_bytes / MARGIN_DIVISOR);
}

static bool
has_same_rows(const CompactPlan *plan, const CompactPlan *weighed)
{
    return plan->rows == weighed->rows && plan->blocks_before == weighed->blocks_before &&
           plan->dropped.bytes == weighed->dropped.bytes &&
           plan->indexes.count == weighed->indexes.count &&
           plan_moves_rows(plan) == plan_moves_rows(weighed) &&
           (!plan_moves_rows(plan) || (plan->first_moved == weighed->first_moved &&
                                       plan->blocks_after == weighed->blocks_after));
}

static void
take_savings(const CompactSurvey *survey, CompactPlan *plan, const CompactPlan *weighed)
{
    if (plan_moves_rows(plan))
        plan->bytes_saved =
            image_saving(survey, plan->blocks_after - plan->first_moved, weighed->image_bytes);

    /* Past the end of the map, neither the entries nor their TIDs are the run's. */
    for (size_t i = 0; i < plan->indexes.count && !weighed->is_guessed; i++)
    {
        IndexForecast *index = &plan->indexes.items[i];
        const IndexForecast *tree = &weighed->indexes.items[i];

        if (index->index == tree->index && index->build_options && tree->build_options)
            index->bytes_saved = image_saving(survey, Min(index->blocks_after, tree->blocks_after),
                                              tree->image_bytes);
    }
}

Status
plan_find_savings(const CompactSurvey *survey, const Relation *heap, CompactPlan *plan)
{
    CompactSurvey weighing = *survey;
    CompactPlan weighed = {0};
    bool had_map = plan->map != NULL;

    if (plan->knows_savings || survey->codec == IMAGE_PLAIN || survey->source ||
        !plan_has_job(plan))
        return OK;
    weighing.dropping = plan->dropping;
    weighing.weighs = weighing.weighs_each = true;
    weighing.keeps_rows = !plan_moves_rows(plan);

    /* There is memory for one map only. */
    tidmap_free(compact_plan_take_map(plan));

    Status status = plan_compaction(&weighing, heap, &weighed);
    if (status == OK && has_same_rows(plan, &weighed))
    {
        take_savings(survey, plan, &weighed);
        plan->map = had_map ? compact_plan_take_map(&weighed) : NULL;
    }
    compact_plan_free(&weighed);
    TRY(error_forgive_local(status));
    plan->knows_savings = true;
    return OK;
}

uint64_t
plan_bytes_saved(const CompactPlan *plan)
{
    uint64_t bytes = plan_moves_rows(plan) ? plan->bytes_saved : 0;

    vec_foreach (index, &plan->indexes)
        bytes += index->build_options ? index->bytes_saved : 0;
    return bytes;
}
