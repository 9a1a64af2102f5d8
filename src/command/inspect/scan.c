/*
 * Reads and counts the pages for --scan and --map. gains.c works out what that means for each
 * command.
 *
 * Relations are cut into chunks, which the workers count in any order. Packing a heap's rows must
 * go in order, so the workers only note the rows' lengths; after each round of chunks one thread
 * packs them and sums the counts. A round bounds the memory that this takes.
 */
#include "scan.h"

#include "access/heap/packer.h"
#include "forecast/dropped_shapes.h"
#include "forecast/obstacles.h"
#include "scan_chunk.h"
#include "storage/contents.h"
#include "util/assert.h"
#include "util/workers.h"

#define CHUNK_BYTES (2 * 1024 * 1024)
#define ROUND_BYTES_PER_WORKER (64 * 1024 * 1024)
#define ROUND_CHUNKS 4096

typedef struct Scan
{
    const Cluster *cluster;
    const Layout *layout;
    const Transactions *transactions;
    const ScanOptions *options;
    Arena *arena;
    ScanWorker workers[MAX_WORKERS];
    VEC(Chunk) round;
    uint64_t round_bytes;
    HeapPacker packer;     /* of the heap whose chunks are being summed */
    DroppedShapes *shapes; /* one for each database of the options' catalog */
} Scan;

static Status
read_chunk(void *argument, unsigned worker, size_t task)
{
    Scan *scan = argument;
    Chunk *chunk = &scan->round.items[task];
    uint64_t blocks = chunk->blocks.end - chunk->blocks.first;

    chunk->worker = worker;
    TRY(scan_chunk(&scan->workers[worker], chunk));
    return monitor_advance(scan->options->monitor, blocks * scan->layout->block_size);
}

Status
skip_foresee(Status why, Arena *arena, ForeseenSkip *skip)
{
    skip->code = obstacle_code(why);
    TRY(GOT(skip->reason = arena_strdup(arena, why->message)));
    return GOT(skip->hint = arena_strdup(arena, obstacle_next_step(why)));
}

static Status
note_problem(Scan *scan, RelationScan *result, Status problem)
{
    Status status = OK;

    if (problem != OK && !result->problem.reason)
        status = skip_foresee(problem, scan->arena, &result->problem);
    error_free(problem);
    return status;
}

/* A heap's chunks come in order, and no other heap's come between them. */
static void
pack_chunk(Scan *scan, const Chunk *chunk)
{
    const Relation *heap = chunk->usage->relation;
    const uint16_t *lengths = scan->workers[chunk->worker].lengths.items + chunk->lengths_at;
    RelationScan *result = chunk->usage->scan;
    HeapPacker packer = chunk->blocks.first == 0
                            ? heap_packer(scan->layout->block_size, heap ? heap->fillfactor : 0, 0)
                            : scan->packer;

    for (BlockNumber block = chunk->blocks.first; block < chunk->blocks.end; block++)
    {
        for (size_t rows = *lengths++; rows > 0; rows--)
            heap_place_row(&packer, block, *lengths++);
    }
    scan->packer = packer;
    result->packed_blocks = heap_packed_blocks(&packer);
    result->dropped_chunk_bytes += chunk->dropped_chunk_bytes;
    result->used_end = Max(result->used_end, chunk->used_end);
    result->kept_end = Max(result->kept_end, chunk->kept_end);
    result->damage_end = Max(result->damage_end, chunk->damage_end);
    result->trailing_empty_blocks = result->nblocks - Max(result->used_end, result->damage_end);

    /* No row goes to a later block than its own. */
    Assert(result->packed_blocks <= chunk->blocks.end);
}

static Status
run_round(Scan *scan)
{
    Status status = run_tasks(scan->options->parallel_workers, scan->round.count, read_chunk, scan);

    vec_foreach (chunk, &scan->round)
    {
        status = first_error(status, note_problem(scan, chunk->usage->scan, chunk->problem));
        if (status != OK)
            continue;
        chunk->usage->scan->shrank |= chunk->shrank;
        counts_add(&chunk->usage->scan->counts, &chunk->counts);
        if (is_heap_chunk(chunk))
            pack_chunk(scan, chunk);
    }
    for (unsigned i = 0; i < scan->options->parallel_workers; i++)
        scan->workers[i].lengths.count = 0;
    scan->round.count = 0;
    scan->round_bytes = 0;
    return status;
}

static Status
find_shape(Scan *scan, const Relation *table, const TableShape **shape)
{
    const Catalog *catalog = scan->options->catalog;

    *shape = NULL;
    if (!catalog || !scan->transactions || !table || table->kind != 'r')
        return OK;
    if (!scan->shapes)
        TRY(ALLOC(scan->shapes, catalog->ndatabases));

    DroppedShapes *shapes = &scan->shapes[table->database - catalog->databases];
    Status status = dropped_shapes_read(scan->transactions, table->database, shapes);

    *shape = dropped_shapes_find(shapes, table);
    return error_forgive_local(status);
}

static Status
queue_fork(Scan *scan, RelationUsage *usage, ForkNumber fork, BlockNumber nblocks)
{
    uint32_t block_size = scan->layout->block_size;
    const TableShape *shape;

    TRY(find_shape(scan, usage->relation, &shape));
    for (BlockNumber first = 0, count; first < nblocks; first += count)
    {
        count = Min(CHUNK_BYTES / block_size, nblocks - first);
        TRY(vec_push(&scan->round, (Chunk){.usage = usage,
                                           .fork = fork,
                                           .blocks = {first, first + count},
                                           .shape = shape}));
        scan->round_bytes += (uint64_t) count * block_size;
        if (scan->round.count == ROUND_CHUNKS ||
            scan->round_bytes >=
                (uint64_t) ROUND_BYTES_PER_WORKER * scan->options->parallel_workers)
            TRY(run_round(scan));
    }
    return OK;
}

/* A running server may have extended the fork since it was listed; the listed size is the one. */
static Status
measure_fork(Scan *scan, const RelationUsage *usage, ForkNumber number, BlockNumber *nblocks)
{
    Fork fork;
    Status status;

    *nblocks = 0;
    if (usage->forks[number] == 0)
        return OK;
    status = fork_find(&scan->cluster->storage, usage->locator, number, true, &fork);
    if (status == OK || (number == MAIN_FORK && status->damage.code == DAMAGE_FILE_SHORT))
        *nblocks = (BlockNumber) Min(fork.nblocks, usage->forks[number] / scan->layout->block_size);
    if (status == OK)
        return OK;

    /* The blocks before a cut are read, but their end is not the table's. */
    if (number == MAIN_FORK)
        usage->scan->damage_end = *nblocks;
    if (status->damage.code == DAMAGE_FILE_MISSING && usage->has_main_file &&
        !cluster_was_shut_down(scan->cluster))
    {
        usage->scan->shrank = true;
        error_free(status);
        return OK;
    }
    return error_is_local(status) ? note_problem(scan, usage->scan, status) : status;
}

static AccessMethod
guess_method(Scan *scan, const RelationUsage *usage)
{
    ScanWorker *worker = &scan->workers[0];

    if (!scan->transactions)
        return AM_UNKNOWN;
    return fork_contents(worker->io->reader, scan->layout, usage->locator, usage->scan->nblocks,
                         worker->pages)
        .method;
}

static Status
prepare_map(Scan *scan, const RelationUsage *usage)
{
    BlockNumber nblocks = usage->scan->nblocks;
    BlockNumber per_cell = nblocks / MAP_CELLS + (nblocks % MAP_CELLS != 0 || nblocks == 0);
    size_t ncells = ((size_t) nblocks + per_cell - 1) / per_cell;
    BlockMap *map;

    TRY(GOT(map = arena_alloc(scan->arena, 1, sizeof(BlockMap) + ncells * sizeof(MapCell))));
    map->blocks_per_cell = per_cell;
    map->ncells = ncells;
    usage->scan->map = map;
    return OK;
}

static Status
queue_relation(Scan *scan, RelationUsage *usage)
{
    RelationScan *result;

    TRY(GOT(result = usage->scan = arena_alloc(scan->arena, 1, sizeof(RelationScan))));
    TRY(measure_fork(scan, usage, MAIN_FORK, &result->nblocks));
    result->method = usage->relation ? usage->relation->method : guess_method(scan, usage);
    result->counts.of[UNREADABLE_BYTES] =
        usage->forks[MAIN_FORK] - (uint64_t) result->nblocks * scan->layout->block_size;
    for (size_t i = 0; i < scan->options->nmapped; i++)
        if (scan->options->mapped[i] == usage)
            TRY(prepare_map(scan, usage));
    TRY(queue_fork(scan, usage, MAIN_FORK, result->nblocks));

    /* The other forks are read only to be verified. */
    for (ForkNumber fork = FSM_FORK; fork < FORK_COUNT; fork++)
    {
        BlockNumber nblocks;

        TRY(measure_fork(scan, usage, fork, &nblocks));
        TRY(queue_fork(scan, usage, fork, nblocks));
    }
    return OK;
}

static Status
scan_all(Scan *scan, Usage *usage)
{
    uint64_t total = 0;

    for (unsigned i = 0; i < scan->options->parallel_workers; i++)
        TRY(scan_worker_open(scan->cluster, scan->transactions, &scan->workers[i]));
    vec_foreach (family, &usage->ranking)
        total += (*family)->bytes;
    monitor_stage(scan->options->monitor, "scanning", total);
    vec_foreach (family, &usage->ranking)
    {
        for (size_t i = 0; i < (*family)->count; i++)
            TRY(queue_relation(scan, &(*family)->members[i]));
    }
    return run_round(scan);
}

Status
scan_relations(const Cluster *cluster, const Transactions *transactions, const ScanOptions *options,
               Usage *usage, Arena *arena)
{
    ScanOptions bounded = *options;
    Scan scan = {.cluster = cluster,
                 .layout = &cluster->storage.layout,
                 .transactions = transactions,
                 .options = &bounded,
                 .arena = arena};
    Status status;

    bounded.parallel_workers = Max(1, Min(options->parallel_workers, MAX_WORKERS));
    status = scan_all(&scan, usage);
    for (unsigned i = 0; i < bounded.parallel_workers; i++)
        scan_worker_close(&scan.workers[i]);
    vec_free(&scan.round);
    for (size_t i = 0; scan.shapes && i < options->catalog->ndatabases; i++)
        dropped_shapes_free(&scan.shapes[i]);
    free(scan.shapes);
    return status;
}
