/*
 * Memory and probe time of the TID store, against a sorted array with binary search and, where it
 * is installed, CRoaring. All three answer the same probes, and must agree.
 *
 * Usage: tidstore [TIDS]
 */
#include "tidstore/tidstore.h"

#include <stdio.h>

#include "../t/unit/tap.h"
#include "util/memory.h"
#include "util/units.h"

#ifdef WITH_ROARING
#include <malloc.h>
#include <roaring/roaring.h>
#endif

#define MAX_OFFSET 291
#define RANGE_BLOCKS 128
#define PGBENCH_ROWS 61
#define LEAF_TIDS 366 /* an index probes for one leaf at a time */
#define MAX_PROBES 2000000
#define ROARING_BLOCKS (1U << 23) /* with 9 bits for the offset, all that a 32-bit key can hold */

typedef struct Pattern
{
    const char *name;
    unsigned rows;   /* on a page */
    unsigned dead;   /* of them, chosen at random; 0 for runs */
    unsigned stride; /* in every nth page */
} Pattern;

static const Pattern patterns[] = {
    {"1 in every 10th page", PGBENCH_ROWS, 1, 10},
    {"1 of 61", PGBENCH_ROWS, 1, 1},
    {"3 of 61", PGBENCH_ROWS, 3, 1},
    {"10 of 61", PGBENCH_ROWS, 10, 1},
    {"49 of 61", PGBENCH_ROWS, 49, 1},
    {"10 of 291", MAX_OFFSET, 10, 1},
    {"49 of 291", MAX_OFFSET, 49, 1},
    {"all 291", MAX_OFFSET, MAX_OFFSET, 1},
    {"clustered runs", PGBENCH_ROWS, 0, 1},
};

/* The server's six bytes. */
typedef struct PackedTid
{
    uint16_t high, low, offset;
} PackedTid;

typedef struct Sets
{
    TidStore *store;
    VEC(PackedTid) array;
    BlockNumber nblocks;
    void *roaring; /* or NULL */
    size_t roaring_bytes;
} Sets;

typedef size_t (*Prober)(const Sets *sets, const Tid *tids, size_t count);

static void
must(Status status)
{
    if (status != OK)
        tap_abort(status->message);
}

static uint64_t
packed_key(PackedTid tid)
{
    return (uint64_t) tid.high << 32 | (uint64_t) tid.low << 16 | tid.offset;
}

static size_t
pick_rows(Rng *rng, BlockNumber block, unsigned rows, unsigned dead, Tid *tids)
{
    size_t count = 0;

    for (unsigned row = 0; row < rows && count < dead; row++)
        if (rng_below(rng, rows - row) < dead - count)
            tids[count++] = (Tid){block, (OffsetNumber) (row + 1)};
    return count;
}

static size_t
generate_range(Rng *rng, const Pattern *pattern, BlockNumber first, Tid *tids)
{
    size_t count = 0;
    bool in_run = false;

    for (BlockNumber block = first; block < first + RANGE_BLOCKS; block++)
    {
        if (pattern->dead > 0 && block % pattern->stride == 0)
            count += pick_rows(rng, block, pattern->rows, pattern->dead, tids + count);
        for (unsigned row = 1; pattern->dead == 0 && row <= pattern->rows; row++)
        {
            in_run ^= rng_below(rng, 200) == 0;
            if (in_run)
                tids[count++] = (Tid){block, (OffsetNumber) row};
        }
    }
    return count;
}

static void
add_range(TidStore *store, const Tid *tids, size_t count)
{
    bool added;

    must(tidstore_add_range(store, tids, count, &added));
    if (!added)
        tap_abort("the store is full");
}

#ifdef WITH_ROARING
static size_t
heap_bytes(void)
{
    struct mallinfo2 info = mallinfo2();

    return info.uordblks + info.hblkhd;
}

static void
fill_roaring(Sets *sets)
{
    size_t before = heap_bytes();

    if (sets->nblocks > ROARING_BLOCKS || !(sets->roaring = roaring_bitmap_create()))
        return;
    vec_foreach (tid, &sets->array)
        roaring_bitmap_add(sets->roaring, (uint32_t) (packed_key(*tid) >> 16 << 9) | tid->offset);
    roaring_bitmap_run_optimize(sets->roaring);
    roaring_bitmap_shrink_to_fit(sets->roaring);
    sets->roaring_bytes = heap_bytes() - before;
}

static size_t
probe_roaring(const Sets *sets, const Tid *tids, size_t count)
{
    size_t found = 0;

    for (size_t i = 0; i < count; i++)
        found += roaring_bitmap_contains(sets->roaring, tids[i].block << 9 | tids[i].offset);
    return found;
}
#endif

static void
fill_sets(Rng *rng, const Pattern *pattern, size_t ntids, Sets *sets)
{
    static Tid tids[RANGE_BLOCKS * MAX_OFFSET];

    must(tidstore_create(MAX_OFFSET, SIZE_MAX, &sets->store));
    for (; sets->array.count < ntids; sets->nblocks += RANGE_BLOCKS)
    {
        size_t count = generate_range(rng, pattern, sets->nblocks, tids);

        add_range(sets->store, tids, count);
        for (size_t i = 0; i < count; i++)
            must(vec_push(&sets->array, (PackedTid){(uint16_t) (tids[i].block >> 16),
                                                    (uint16_t) tids[i].block, tids[i].offset}));
    }
}

static size_t
probe_store(const Sets *sets, const Tid *tids, size_t count)
{
    bool is_dead[LEAF_TIDS];
    size_t found = 0;

    for (size_t at = 0; at < count; at += LEAF_TIDS)
        found += tidstore_probe(sets->store, tids + at, Min(count - at, LEAF_TIDS), is_dead);
    return found;
}

static int
compare_packed(const void *key, const void *element)
{
    uint64_t left = *(const uint64_t *) key;
    uint64_t right = packed_key(*(const PackedTid *) element);

    return left < right ? -1 : left > right;
}

static size_t
probe_array(const Sets *sets, const Tid *tids, size_t count)
{
    size_t found = 0;

    for (size_t i = 0; i < count; i++)
    {
        uint64_t key = (uint64_t) tids[i].block << 16 | tids[i].offset;

        found += bsearch(&key, sets->array.items, sets->array.count, sizeof(PackedTid),
                         compare_packed) != NULL;
    }
    return found;
}

typedef enum ProbeKind
{
    ROWS_IN_ORDER,
    RANDOM_ROWS,
    RANDOM_HITS,
    PROBE_KINDS
} ProbeKind;

static Tid
make_probe(Rng *rng, const Pattern *pattern, const Sets *sets, ProbeKind kind, uint32_t nth)
{
    if (kind == ROWS_IN_ORDER)
        return (Tid){nth / pattern->rows % sets->nblocks, (OffsetNumber) (nth % pattern->rows + 1)};
    if (kind == RANDOM_ROWS)
        return (Tid){rng_below(rng, sets->nblocks),
                     (OffsetNumber) (rng_below(rng, pattern->rows) + 1)};

    uint64_t key = packed_key(sets->array.items[rng_below(rng, (uint32_t) sets->array.count)]);
    return (Tid){(BlockNumber) (key >> 16), (OffsetNumber) key};
}

/* Prints nanoseconds a probe, and returns the number of hits. */
static size_t
time_probes(Prober probe, const Sets *sets, const Tid *tids, size_t count)
{
    double start = monotonic_seconds();
    size_t found = probe(sets, tids, count);

    printf(" %7.1f", (monotonic_seconds() - start) * 1e9 / (double) count);
    return found;
}

static void
measure(Rng *rng, const Pattern *pattern, size_t ntids, Tid *probes)
{
    size_t nprobes = Min(ntids, MAX_PROBES);
    Prober third = NULL;
    Sets sets = {0};

    fill_sets(rng, pattern, ntids, &sets);
#ifdef WITH_ROARING
    fill_roaring(&sets);
    third = sets.roaring ? probe_roaring : NULL;
#endif
    printf("%-21s %7.3f %7.3f", pattern->name,
           (double) tidstore_peak_bytes(sets.store) / (double) sets.array.count,
           (double) sizeof(PackedTid));
    third ? printf(" %7.3f", (double) sets.roaring_bytes / (double) sets.array.count)
          : printf(" %7s", "-");
    for (ProbeKind kind = 0; kind < PROBE_KINDS; kind++)
    {
        for (uint32_t i = 0; i < nprobes; i++)
            probes[i] = make_probe(rng, pattern, &sets, kind, i);
        printf(" |");

        size_t found = time_probes(probe_store, &sets, probes, nprobes);
        if (time_probes(probe_array, &sets, probes, nprobes) != found ||
            (third && time_probes(third, &sets, probes, nprobes) != found))
            tap_abort("the sets disagree");
        if (!third)
            printf(" %7s", "-");
    }
    printf("\n");
#ifdef WITH_ROARING
    if (sets.roaring)
        roaring_bitmap_free(sets.roaring);
#endif
    vec_free(&sets.array);
    tidstore_free(sets.store);
}

/* Memory alone, for "ntids" spread evenly over pgbench-shaped pages. */
static void
measure_table(Rng *rng, uint64_t ntids, BlockNumber nblocks)
{
    static Tid tids[RANGE_BLOCKS * PGBENCH_ROWS];
    TidStore *store;

    must(tidstore_create(MAX_OFFSET, SIZE_MAX, &store));
    for (BlockNumber first = 0; first < nblocks; first += RANGE_BLOCKS)
    {
        size_t count = 0;

        for (BlockNumber block = first; block < Min(first + RANGE_BLOCKS, nblocks); block++)
            count += pick_rows(rng, block, PGBENCH_ROWS,
                               (unsigned) ((block + 1) * ntids / nblocks - block * ntids / nblocks),
                               tids + count);
        add_range(store, tids, count);
    }
    printf("%" PRIu64 " TIDs in %u pages: %.1f MB, against %.1f MB as an array\n",
           tidstore_count(store), nblocks, (double) tidstore_peak_bytes(store) / 1e6,
           (double) (ntids * sizeof(PackedTid)) / 1e6);
    tidstore_free(store);
}

int
main(int argc, char **argv)
{
    size_t ntids = argc > 1 ? strtoul(argv[1], NULL, 10) : 10000000;
    Rng rng = {1};
    Tid *probes;

    if (ntids == 0 || ntids > 100000000)
        tap_abort("the number of TIDs must be from 1 to 100000000");
    must(ALLOC(probes, MAX_PROBES));
    printf("TID store, %zu TIDs\n%-21s %23s | %23s | %23s | %23s\n%-21s", ntids, "", "bytes a TID",
           "ns, rows in order", "ns, random rows", "ns, random hits", "dead rows a page");
    for (int i = 0; i <= PROBE_KINDS; i++)
        printf(" %7s %7s %7s%s", "store", "array", "roaring", i < PROBE_KINDS ? " |" : "\n");
    for (size_t i = 0; i < lengthof(patterns); i++)
        measure(&rng, &patterns[i], ntids, probes);
    measure_table(&rng, 2797722, 865399);
    if (ntids >= 10000000)
        measure_table(&rng, 400000000, 6815744); /* 52 GB */
    free(probes);
    return 0;
}
