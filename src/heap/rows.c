#include "heap/rows.h"

#include "util/memory.h"

typedef struct Walker
{
    const RowWalk *walk;
    Visibility *visibility;
    uint8_t *window;
    PageRows rows;
} Walker;

static Status
find_rows(PageRows *rows)
{
    const PagePlan *plan = &rows->plan;

    rows->count = 0;
    for (OffsetNumber root = 1; plan->summary.tuples_left > 0 && root <= plan->nlines; root++)
    {
        const LinePlan *line = &plan->lines[root];
        OffsetNumber tuple = line->state == LP_REDIRECT ? line->redirect : root;

        if (line->state == LP_NORMAL && line->verdict.state != TUPLE_LIVE)
            return fail(ERR_UNSUPPORTED, "tuple %u may still be needed", root);
        if (line->state == LP_REDIRECT ||
            (line->state == LP_NORMAL &&
             !tuple_is_heap_only(rows->page + page_line(rows->page, root).offset)))
        {
            if (plan->lines[tuple].state != LP_NORMAL)
                return fail(ERR_DAMAGE, "line pointer %u leads to no row", root);
            rows->roots[rows->count] = root;
            rows->tuples[rows->count++] = tuple;
        }
    }
    if (rows->count != plan->summary.tuples_left)
        return fail(ERR_DAMAGE, "an update chain has more than one live version");
    return OK;
}

static Status
plan_rows(Walker *walker, BlockNumber block, const uint8_t *page)
{
    PageRows *rows = &walker->rows;

    rows->block = block;
    rows->page = page;
    TRY(heap_page_plan(&walker->walk->rules, walker->visibility, block, page, &rows->plan));
    return find_rows(rows);
}

static Status
walk_windows(Walker *walker, BlockRange blocks, RowsVisitor *visit, void *context)
{
    const RowWalk *walk = walker->walk;
    const Layout *layout = walk->io->layout;
    BlockNumber window = SCAN_BYTES / layout->block_size;
    bool enough = false;

    for (BlockNumber first = blocks.first, count; first < blocks.end && !enough; first += count)
    {
        count = Min(window, blocks.end - first);
        if (blocks.end - first > count)
            reader_prefetch(walk->io->reader, walk->heap, first + count,
                            Min(window, blocks.end - first - count));
        TRY(pageio_read(walk->io, walk->heap, first, count, walker->window));
        for (BlockNumber i = 0; i < count && !enough; i++)
        {
            TRY(at_block(
                plan_rows(walker, first + i, walker->window + (size_t) i * layout->block_size),
                layout, walk->heap, first + i));
            TRY(visit(context, &walker->rows, &enough));
        }
        TRY(monitor_advance(walk->monitor, (uint64_t) count * layout->block_size));
    }
    return OK;
}

Status
heap_walk_rows(const RowWalk *walk, BlockRange blocks, RowsVisitor *visit, void *context)
{
    Walker *walker;

    TRY(ALLOC(walker, 1));
    walker->walk = walk;

    Status status = GOT(walker->window = alloc_pages(SCAN_BYTES));
    if (status == OK)
        status = visibility_create(walk->transactions, &walker->visibility);
    if (status == OK)
        status = walk_windows(walker, blocks, visit, context);
    visibility_free(walker->visibility);
    free(walker->window);
    free(walker);
    return status;
}

Status
rows_pack_into_map(const PageRows *rows, HeapPacker *packer, TidMap *map, bool *added)
{
    HeapPacker trial = *packer;
    Tid targets[MAX_HEAP_LINES];

    for (size_t rank = 0; rank < rows->count; rank++)
        targets[rank] = heap_place_row(&trial, rows->block, row_length(rows, rank));
    TRY(tidmap_add_block(map, rows->roots, targets, rows->count, added));
    if (*added)
        *packer = trial;
    return OK;
}

void
heap_page_begin(uint8_t *page, uint32_t block_size)
{
    page_init(page, block_size, 0);
    put_u16(page + PD_FLAGS, PD_ALL_VISIBLE);
}

bool
heap_page_take_row(uint8_t *page, Tid target, const PageRows *rows, size_t rank)
{
    const LinePlan *plan = &rows->plan.lines[rows->tuples[rank]];
    LinePointer line = page_line(rows->page, rows->tuples[rank]);
    uint32_t lower = page_lower(page) + (uint32_t) LINE_POINTER_SIZE;
    uint32_t size = MAXALIGN((uint32_t) line.length);

    if (target.offset != page_max_offset(page) + 1 || lower + size > page_upper(page))
        return false;

    uint16_t upper = (uint16_t) (page_upper(page) - size);
    uint8_t *tuple = memcpy(page + upper, rows->page + line.offset, line.length);

    freeze_apply(tuple, &plan->verdict, plan->freeze);
    put_tid(tuple + T_CTID, target);
    put_u16(tuple + T_INFOMASK2,
            (uint16_t) (tuple_infomask2(tuple) & ~(HEAP_HOT_UPDATED | HEAP_ONLY_TUPLE)));

    page_set_line(page, target.offset, (LinePointer){upper, line.length, LP_NORMAL});
    put_u16(page + PD_LOWER, (uint16_t) lower);
    put_u16(page + PD_UPPER, upper);
    if (rows->plan.summary.map_bits_after == 0)
        put_u16(page + PD_FLAGS, 0);
    return true;
}
