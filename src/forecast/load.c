/*
 * Guesses a table's work from a sample. The empty tail is found by bisection, as if no empty page
 * came before it, and the pages are drawn evenly from those that the command could not skip.
 */
#include "forecast/load.h"

#include "access/heap/prune.h"
#include "access/heap/visibility_map.h"
#include "access/method.h"
#include "forecast/heap_rules.h"

#define MOST_SAMPLES 48
#define BLOCKS_FOR_A_SAMPLE 32

#define USUAL_ROWS_IN_PAGE 60
#define USUAL_FILL 0.9

/* A page of posting lists holds about so many TIDs at most, and a GIN index has few others. */
#define MOST_ENTRIES_IN_PAGE 1400

/* The TID store takes about so much for each page with a dead row, and the TID map for any. */
#define MEMORY_FOR_A_PAGE 16

#define MAP_BLOCKS 4096

/* Sums over the pages that were looked at. */
typedef struct Tally
{
    double pages;
    double changed;
    double rows;
    double dead;
    double dead_bytes;
    double bytes_left;
} Tally;

typedef struct Sampler
{
    const LoadQuestion *question;
    HeapRules rules;
    PageIO *io;
    Visibility *visibility;
    Fork heap;
    Fork map_fork;
    VisibilityMap map;
    Tally body;
    Tally tail;
    double tuples_seen;
    PagePlan plan;
    _Alignas(64) uint8_t page[MAX_BLOCK_SIZE];
} Sampler;

static Status
look_at(Sampler *s, BlockNumber block)
{
    TRY(pageio_read(s->io, &s->heap, block, 1, s->page));
    TRY(heap_page_plan(&s->rules, s->visibility, block, s->page, &s->plan));
    s->tuples_seen += s->plan.summary.rows + s->plan.summary.dead_lines;
    return OK;
}

static void
count_page(Tally *tally, const PageSummary *summary)
{
    tally->pages++;
    tally->changed += summary->changes;
    tally->rows += summary->rows;
    tally->dead += summary->dead_lines;
    tally->dead_bytes += summary->dead_bytes + summary->dead_lines * LINE_POINTER_SIZE;
    tally->bytes_left += summary->bytes_left + summary->lines_left * LINE_POINTER_SIZE;
}

static Status
find_tail(Sampler *s, BlockNumber *first)
{
    const PageSummary *summary = &s->plan.summary;
    BlockNumber low = 0;

    for (*first = s->heap.nblocks; low < *first && s->rules.truncate;)
    {
        bool is_last = *first == s->heap.nblocks;
        BlockNumber block = is_last ? *first - 1 : low + (*first - low) / 2;

        TRY(look_at(s, block));
        if ((s->question->kind == LOAD_TRUNCATE ? summary->lines_in_use : summary->lines_left) > 0)
            low = block + 1;
        else
        {
            count_page(&s->tail, summary);
            *first = block;
        }
    }
    return OK;
}

/* Counts the blocks before "end" that cannot be skipped. With a stride, it looks at each nth. */
static Status
walk_map(Sampler *s, BlockNumber end, BlockNumber stride, BlockNumber *count)
{
    const LoadQuestion *question = s->question;
    bool skips = question->kind == LOAD_VACUUM && !question->disable_page_skipping;
    uint8_t wanted = question->freeze ? VM_BOTH : VM_ALL_VISIBLE;
    uint8_t bits[MAP_BLOCKS] = {0};
    uint64_t next = stride > 0 ? stride / 2 : UINT64_MAX;

    *count = 0;
    for (BlockRange range = {0, 0}; range.end < end; range.first = range.end)
    {
        range.end += Min(end - range.first, MAP_BLOCKS);
        if (skips)
            TRY(vm_read(&s->map, range, bits));
        for (BlockNumber block = range.first; block < range.end; block++)
        {
            if ((bits[block - range.first] & wanted) == wanted || (*count)++ != next)
                continue;
            TRY(look_at(s, block));
            count_page(&s->body, &s->plan.summary);
            next += stride;
        }
    }
    return OK;
}

static double
scaled(double sum, const Tally *tally, double blocks)
{
    return tally->pages > 0 ? sum * blocks / tally->pages : 0;
}

static unsigned
rounds_for(const LoadQuestion *question, double blocks)
{
    return (unsigned) (blocks * MEMORY_FOR_A_PAGE / (double) Max(question->memory, 1)) + 1;
}

static uint64_t
entries_of(const Relation *index, BlockNumber blocks, uint64_t tuples)
{
    uint64_t most = (uint64_t) blocks * MOST_ENTRIES_IN_PAGE;

    return index->method == AM_GIN ? most : Min(tuples, most);
}

static bool
is_cleaned(const Relation *index)
{
    return index->ready && index_method_known(index->method);
}

static Status
add_indexes(const LoadQuestion *question, const Relation *heap, TableLoad *load)
{
    const Storage *storage = &question->cluster->storage;

    for (const Relation *index = heap->first_index; index; index = index->next_index)
    {
        Fork fork;

        if (!is_cleaned(index))
            continue;
        TRY(fork_find(storage, index->locator, MAIN_FORK, true, &fork));
        TRY(vec_push(
            &load->indexes,
            (IndexLoad){.method = index->method,
                        .blocks = fork.nblocks,
                        .blocks_changed = blocks_hit(fork.nblocks, load->dead_rows),
                        .entries = entries_of(index, fork.nblocks, load->rows + load->dead_rows),
                        .uncached = share_uncached(storage, index->locator, fork.nblocks)}));
    }
    return OK;
}

/* The B-trees are taken to shrink as the heap does. */
static double
guess_compaction(const Sampler *s, const Relation *heap, TableLoad *load)
{
    double block_size = s->rules.layout->block_size;
    double room = block_size * (heap->fillfactor > 0 ? heap->fillfactor : 100) / 100;
    double needed = scaled(s->body.bytes_left, &s->body, load->blocks_after) / room / 0.97;
    double kept = Min(needed / Max(load->blocks, 1), 1);
    double gain = load->blocks * (1 - kept);

    load->blocks_after = load->blocks_moved = (BlockNumber) (load->blocks * kept) + 1;
    load->blocks_scanned = load->blocks_changed = 0;
    load->fill = room / block_size;
    load->passes = rounds_for(s->question, load->blocks);
    vec_foreach (index, &load->indexes)
        if (index_method(index->method)->repacks)
        {
            index->blocks_after = (BlockNumber) (index->blocks * kept) + 1;
            gain += index->blocks * (1 - kept);
        }
    return gain * block_size;
}

static Status
sample(Sampler *s, const Relation *heap, TableLoad *load, double *gain)
{
    const LoadQuestion *question = s->question;
    const Storage *storage = &question->cluster->storage;
    double block_size = storage->layout.block_size;

    TRY(fork_find(storage, heap->locator, MAIN_FORK, true, &s->heap));
    load->blocks = load->blocks_after = s->heap.nblocks;
    load->uncached = share_uncached(storage, heap->locator, load->blocks);
    TRY(find_tail(s, &load->blocks_after));

    double tail = load->blocks - load->blocks_after;

    *gain = tail * block_size;
    if (question->kind == LOAD_TRUNCATE)
        return OK;
    TRY(fork_find(storage, heap->locator, VM_FORK, true, &s->map_fork));
    TRY(vm_open(&s->map, s->io, &s->map_fork));
    TRY(walk_map(s, load->blocks_after, 0, &load->blocks_scanned));

    BlockNumber scanned = load->blocks_scanned;
    BlockNumber stride = Max(scanned / MOST_SAMPLES, Min(scanned / 2, BLOCKS_FOR_A_SAMPLE)) | 1;

    TRY(walk_map(s, load->blocks_after, stride, &load->blocks_scanned));

    /* Where the sample finds no dead row, the pages between may still have a few. */
    const Tally *body = &s->body;
    double dead = scaled(body->dead, body, scanned) + scaled(s->tail.dead, &s->tail, tail);

    load->dead_rows = (uint64_t) Max(dead, scanned > 0 ? stride / 2 : 0);
    load->rows = (uint64_t) (body->pages > 0 ? scaled(body->rows, body, load->blocks_after)
                                             : (double) load->blocks_after * USUAL_ROWS_IN_PAGE);
    load->blocks_changed = (BlockNumber) scaled(body->changed, body, scanned);
    load->log_reads = (double) visibility_log_reads(s->visibility) / Max(s->tuples_seen, 1);
    load->fill = scaled(body->bytes_left, body, 1) / block_size;
    load->passes = load->dead_rows > 0 ? rounds_for(question, load->blocks_changed) : 0;
    TRY(add_indexes(question, heap, load));
    if (question->kind == LOAD_COMPACT)
        *gain = guess_compaction(s, heap, load);
    else
        *gain += scaled(body->dead_bytes, body, scanned);
    return OK;
}

static void
reset(TableLoad *load, LoadKind kind, bool logged)
{
    *load = (TableLoad){.kind = kind, .logged = logged, .indexes = load->indexes};
    load->indexes.count = 0;
}

static Status
open_and_sample(Sampler *s, const Relation *heap, TableLoad *load, double *gain)
{
    const LoadQuestion *question = s->question;

    s->rules = heap_rules_for(question->cluster, question->transactions, heap);
    s->rules.freeze = question->freeze;
    s->rules.truncate &= !question->no_truncate;
    TRY(pageio_open_readonly(&question->cluster->storage, &s->io));
    TRY(visibility_create(question->transactions, &s->visibility));
    return sample(s, heap, load, gain);
}

Status
load_guess(const LoadQuestion *question, const Relation *heap, TableLoad *load, double *gain)
{
    Sampler *s;

    *gain = 0;
    reset(load, question->kind, question->logs && heap->persistence == 'p');
    TRY(GOT(s = alloc_pages(sizeof(Sampler))));
    memset(s, 0, offsetof(Sampler, plan));
    s->question = question;

    Status status = open_and_sample(s, heap, load, gain);

    vm_close(&s->map);
    visibility_free(s->visibility);
    if (s->io)
        pageio_close_readonly(s->io);
    free(s);
    return error_forgive_local(status);
}

Status
load_assume(const LoadQuestion *question, const Relation *heap, uint64_t heap_bytes,
            uint64_t index_bytes, TableLoad *load)
{
    uint32_t block_size = question->cluster->storage.layout.block_size;
    BlockNumber blocks = (BlockNumber) (heap_bytes / block_size);
    BlockNumber index_blocks = (BlockNumber) Min(index_bytes / block_size, INVALID_BLOCK);

    reset(load, question->kind, question->logs && heap->persistence == 'p');
    load->blocks = load->blocks_after = load->blocks_scanned = load->blocks_changed = blocks;
    if (question->kind == LOAD_TRUNCATE)
        load->blocks_after = 0;
    load->rows = (uint64_t) blocks * USUAL_ROWS_IN_PAGE;
    load->dead_rows = blocks;
    load->fill = USUAL_FILL;
    load->passes = 1;
    return index_blocks == 0 ? OK
                             : vec_push(&load->indexes, (IndexLoad){.method = AM_BTREE,
                                                                    .blocks = index_blocks,
                                                                    .blocks_changed = index_blocks,
                                                                    .entries = load->rows});
}

Status
load_of_plan(const CompactPlan *plan, bool logged, double uncached, TableLoad *load)
{
    bool moves = plan_moves_rows(plan);
    uint64_t tuples = plan->rows + plan->dead_lines;
    BlockNumber tail = moves ? 0 : plan->blocks_before - plan->blocks_after;

    reset(load, LOAD_COMPACT, logged);
    load->blocks = plan->blocks_before;
    load->blocks_after = plan->blocks_after;
    load->blocks_scanned = load->blocks_changed =
        Min(plan->to_vacuum - Min(plan->to_vacuum, tail), plan->blocks_after);
    load->first_moved = plan->first_moved;

    /* Even a heap that loses all its rows has a move, which takes their entries out. */
    load->blocks_moved = moves ? Max(plan->blocks_after - plan->first_moved, 1) : 0;
    load->rows = plan->rows;
    load->dead_rows = plan->dead_lines;
    load->fill = USUAL_FILL;
    load->passes = moves ? (unsigned) plan->rounds : plan->dead_lines > 0;
    load->uncached = uncached;
    vec_foreach (index, &plan->indexes)
    {
        const RebuildForecast *rebuild = rebuild_find(&plan->rebuilds, index->index);

        TRY(vec_push(
            &load->indexes,
            (IndexLoad){.method = index->index->method,
                        .blocks = index->blocks_before,
                        .blocks_after = index->blocks_after,
                        .blocks_changed = blocks_hit(index->blocks_before, plan->dead_lines),
                        .entries = index->build_options
                                       ? index->entries_left + index->entries_removed
                                       : entries_of(index->index, index->blocks_before, tuples),
                        .live_bytes = rebuild ? rebuild->entry_bytes : 0,
                        .uncached = uncached}));
    }
    return OK;
}

void
load_free(TableLoad *load)
{
    vec_free(&load->indexes);
}
