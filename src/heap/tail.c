#include "heap/tail.h"

#include "heap/prune.h"
#include "util/memory.h"

/* The kernel's read-ahead does not work backwards, so this many windows are asked for early. */
#define WINDOWS_AHEAD 4

typedef struct Walk
{
    const HeapRules *rules;
    TailRule rule;
    Visibility *visibility;
    PageIO *io;
    const Fork *heap;
    const Monitor *monitor;
    Tail *tail;
    bool ended;
} Walk;

/* Adds the block before the tail to it, or ends the walk. */
static Status
take_page(Walk *walk, const uint8_t *page)
{
    const Layout *layout = walk->rules->layout;
    BlockNumber block = walk->tail->first - 1;
    PagePlan plan;

    TRY(page_verify(page, layout->block_size, block, layout->checksums));
    if (walk->rule == TAIL_EMPTY_NOW)
    {
        plan.summary = (PageSummary){0};
        TRY(heap_page_check(layout, page, &plan.summary.lines_left));
    }
    else
        TRY(heap_page_plan(walk->rules, walk->visibility, block, page, &plan));

    walk->ended = plan.summary.lines_left > 0;
    if (!walk->ended)
    {
        walk->tail->first = block;
        walk->tail->tuples += plan.summary.tuples_removed;
        walk->tail->indexed |= plan.summary.dead_lines > 0;
    }
    return OK;
}

/* Goes from the tail back to "first". */
static Status
take_window(Walk *walk, BlockNumber first, uint8_t *pages)
{
    const Layout *layout = walk->rules->layout;
    Tail *tail = walk->tail;
    BlockNumber end = tail->first;

    TRY(walk->io->read(walk->io, walk->heap, first, end - first, pages));
    while (!walk->ended && tail->first > first)
    {
        BlockNumber block = tail->first - 1;

        TRY(at_block(take_page(walk, pages + (size_t) (block - first) * layout->block_size), layout,
                     walk->heap, block));
    }
    return monitor_advance(walk->monitor, (uint64_t) (end - tail->first) * layout->block_size);
}

static Status
walk_back(Walk *walk, BlockNumber window, uint8_t *pages)
{
    Tail *tail = walk->tail;
    BlockNumber asked = INVALID_BLOCK;
    BlockNumber ahead = 1;

    /* Most heaps have no tail, and their last block says so. */
    TRY(take_window(walk, tail->first - 1, pages));
    while (!walk->ended && tail->first > 0)
    {
        BlockNumber first = (tail->first - 1) / window * window;
        BlockNumber wanted = first - Min(first, ahead * window);

        asked = Min(asked, first);
        if (wanted < asked)
            reader_prefetch(walk->io->reader, walk->heap, wanted, asked - wanted);
        asked = wanted;
        ahead = Min(ahead + 1, WINDOWS_AHEAD);
        TRY(take_window(walk, first, pages));
    }
    return OK;
}

Status
heap_find_tail(const HeapRules *rules, TailRule rule, Visibility *visibility, PageIO *io,
               const Fork *heap, const Monitor *monitor, Tail *tail)
{
    Walk walk = {rules, rule, visibility, io, heap, monitor, tail, false};
    BlockNumber window = SCAN_BYTES / rules->layout->block_size;
    uint8_t *pages;

    *tail = (Tail){.first = heap->nblocks};
    if (!rules->truncate || heap->nblocks == 0)
        return OK;
    TRY(GOT(pages = alloc_pages((size_t) Min(window, heap->nblocks) * rules->layout->block_size)));
    Status status = walk_back(&walk, window, pages);
    free(pages);
    return status;
}
