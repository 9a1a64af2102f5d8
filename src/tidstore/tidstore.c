/*
 * The directory is an array of groups of 64 ranges, counted from the store's first block. A group
 * has a bit for each range and holds only those that were added, so a clean range costs two bits,
 * and a probe of one ends after a single load.
 */
#include "tidstore/tidstore.h"

#include <pthread.h>

#include "tidstore/range.h"
#include "util/memory.h"

#define GROUP_RANGES 64

/* A group's array grows by this many ranges. */
#define GROUP_STEP 4

/* Words of up to SMALL_BYTES are carved from slabs, to save what malloc() adds to each block. */
#define SMALL_BYTES 128
#define SLAB_WORDS 1016

/* Searches of a batch are started together, so that their cache misses overlap. */
#define PROBE_BATCH 64

/* A search first tries this many words around the place where evenly spread keys would put it. */
#define WINDOW (4 * RANGE_LANES)

typedef struct Group
{
    uint64_t present;
    Range *ranges; /* one for each bit of "present", in order */
} Group;

typedef struct Slab
{
    struct Slab *next;
    uint16_t words[SLAB_WORDS];
} Slab;

struct TidStore
{
    unsigned shift; /* a range has 2^shift blocks */
    OffsetNumber max_offset;
    BlockNumber first;
    Group *groups;
    size_t ngroups;
    Slab *slabs;
    size_t slab_room; /* words left in the newest */
    uint64_t count;
    size_t limit;
    size_t used;
    size_t peak;
    pthread_mutex_t lock; /* for adding */
};

/* What an allocation costs, with the header and the rounding of the usual malloc(). */
static size_t
cost(size_t bytes)
{
    return bytes == 0 ? 0 : (bytes + sizeof(size_t) + 15) / 16 * 16;
}

/* Written out, because the builtin is a library call on processors that may lack the instruction.
 */
static inline unsigned
count_bits(uint64_t bits)
{
    bits -= bits >> 1 & UINT64_C(0x5555555555555555);
    bits = (bits & UINT64_C(0x3333333333333333)) + (bits >> 2 & UINT64_C(0x3333333333333333));
    bits = (bits + (bits >> 4)) & UINT64_C(0x0F0F0F0F0F0F0F0F);
    return (unsigned) (bits * UINT64_C(0x0101010101010101) >> 56);
}

/* A block before the first gets a number that is past the directory's end. */
static inline uint64_t
range_number(const TidStore *store, BlockNumber block)
{
    return (uint64_t) (block >> store->shift) - (store->first >> store->shift);
}

static inline const Range *
find_range(const TidStore *store, uint64_t number)
{
    if (number / GROUP_RANGES >= store->ngroups)
        return NULL;

    const Group *group = &store->groups[number / GROUP_RANGES];
    uint64_t bit = UINT64_C(1) << number % GROUP_RANGES;

    if (group->present == UINT64_MAX)
        return &group->ranges[number % GROUP_RANGES];
    return group->present & bit ? &group->ranges[count_bits(group->present & (bit - 1))] : NULL;
}

Status
tidstore_create(OffsetNumber max_offset, size_t limit, TidStore **store)
{
    TidStore *created;

    if (limit < TIDSTORE_MIN_MEMORY)
        return fail(ERR_USAGE, "a TID store needs at least %zu bytes", TIDSTORE_MIN_MEMORY);
    TRY(ALLOC(created, 1));
    if (pthread_mutex_init(&created->lock, NULL) != 0)
    {
        free(created);
        return fail_no_memory();
    }
    created->shift = (unsigned) __builtin_clz(max_offset | 1U) - 16;
    created->max_offset = max_offset;
    created->limit = limit;
    created->used = created->peak = cost(sizeof(TidStore));
    *store = created;
    return OK;
}

void
tidstore_clear(TidStore *store, BlockNumber first)
{
    for (size_t i = 0; i < store->ngroups; i++)
    {
        Group *group = &store->groups[i];

        for (unsigned at = count_bits(group->present); at-- > 0;)
            if (range_outside_bytes(&group->ranges[at]) > SMALL_BYTES)
                free(range_outside(&group->ranges[at]));
        free(group->ranges);
    }
    while (store->slabs)
    {
        Slab *next = store->slabs->next;

        free(store->slabs);
        store->slabs = next;
    }
    free(store->groups);
    store->groups = NULL;
    store->ngroups = 0;
    store->slab_room = 0;
    store->count = 0;
    store->used = cost(sizeof(TidStore));
    store->first = first;
}

void
tidstore_free(TidStore *store)
{
    if (!store)
        return;
    tidstore_clear(store, 0);
    pthread_mutex_destroy(&store->lock);
    free(store);
}

/* realloc(), counted as if it held both blocks for a moment. The caller has checked the limit. */
static void *
resize(TidStore *store, void *old, size_t old_bytes, size_t bytes)
{
    void *resized = realloc(old, bytes);

    if (resized)
    {
        store->peak = Max(store->peak, store->used + cost(bytes));
        store->used += cost(bytes) - cost(old_bytes);
    }
    return resized;
}

/* The allocations that adding one range takes, in bytes; 0 where there is room already. */
typedef struct Growth
{
    size_t directory;
    size_t group;
    size_t words;
} Growth;

static Growth
plan_growth(const TidStore *store, size_t group, size_t bytes)
{
    Growth growth = {0};
    unsigned held = 0;

    if (group < store->ngroups)
        held = count_bits(store->groups[group].present);
    else
        growth.directory = (group + 1 + group / 16) * sizeof(Group);
    if (held % GROUP_STEP == 0)
        growth.group = (held + GROUP_STEP) * sizeof(Range);
    if (bytes > SMALL_BYTES)
        growth.words = bytes;
    else if (bytes > store->slab_room * sizeof(uint16_t))
        growth.words = sizeof(Slab);
    return growth;
}

static Status
grow_directory(TidStore *store, size_t bytes)
{
    size_t old_bytes = store->ngroups * sizeof(Group);
    Group *groups;

    TRY(GOT(groups = resize(store, store->groups, old_bytes, bytes)));
    memset(groups + store->ngroups, 0, bytes - old_bytes);
    store->groups = groups;
    store->ngroups = bytes / sizeof(Group);
    return OK;
}

static Status
allocate_words(TidStore *store, Range *range, bool new_slab)
{
    size_t bytes = range_outside_bytes(range);
    uint16_t *words;

    if (bytes == 0)
        return OK;
    if (bytes > SMALL_BYTES)
        TRY(GOT(words = resize(store, NULL, 0, bytes)));
    else
    {
        if (new_slab)
        {
            Slab *slab;

            TRY(GOT(slab = resize(store, NULL, 0, sizeof(Slab))));
            slab->next = store->slabs;
            store->slabs = slab;
            store->slab_room = SLAB_WORDS;
        }
        words = store->slabs->words + SLAB_WORDS - store->slab_room;
        store->slab_room -= range->nwords;
    }
    memcpy(range->data, &words, sizeof(words));
    return OK;
}

/* Enters a range in the directory, and gives it memory for its words. */
static Status
insert_range(TidStore *store, uint64_t number, Range *range, bool *added)
{
    if (find_range(store, number))
        return fail(ERR_REFUSED, "a range of blocks was added to the TID store twice");

    Growth growth = plan_growth(store, (size_t) number / GROUP_RANGES, range_outside_bytes(range));
    if (cost(growth.directory) + cost(growth.group) + cost(growth.words) >
        store->limit - store->used)
        return OK;
    if (growth.directory > 0)
        TRY(grow_directory(store, growth.directory));

    Group *group = &store->groups[number / GROUP_RANGES];
    uint64_t bit = UINT64_C(1) << number % GROUP_RANGES;
    unsigned held = count_bits(group->present);
    unsigned at = count_bits(group->present & (bit - 1));

    if (growth.group > 0)
    {
        Range *ranges;

        TRY(GOT(ranges = resize(store, group->ranges, held * sizeof(Range), growth.group)));
        group->ranges = ranges;
    }
    TRY(allocate_words(store, range, growth.words > 0));
    memmove(&group->ranges[at + 1], &group->ranges[at], (held - at) * sizeof(Range));
    group->ranges[at] = *range;
    group->present |= bit;
    *added = true;
    return OK;
}

Status
tidstore_add_range(TidStore *store, const Tid *tids, size_t count, bool *added)
{
    Range range;

    *added = count == 0;
    if (count == 0)
        return OK;
    if (tids[0].block < store->first ||
        !range_plan(&range, tids, count, store->shift, store->max_offset))
        return fail(ERR_REFUSED, "TIDs from block %u on are out of order or out of range",
                    tids[0].block);

    bool outside = range_outside_bytes(&range) > 0;
    if (!outside)
        range_encode(&range, tids, count, store->shift, range.data);

    pthread_mutex_lock(&store->lock);
    Status status = insert_range(store, range_number(store, tids[0].block), &range, added);
    if (*added)
        store->count += count;
    pthread_mutex_unlock(&store->lock);

    /* The words never move, and nobody reads them while ranges are being added. */
    if (*added && outside)
        range_encode(&range, tids, count, store->shift, range_outside(&range));
    return status;
}

/* A probe that has got as far as a sorted list of words. */
typedef struct Search
{
    const uint16_t *words;
    bool *found;
    uint16_t nwords;
    uint16_t window; /* where the likeliest one starts */
    uint16_t key;
    bool runs;
} Search;

/* The start of a window that holds the last word at or below the key, if there is such a word. */
static inline uint32_t
find_window(const Search *search)
{
    const uint16_t *words = search->words;
    uint32_t count = search->nwords;
    uint32_t start = search->window;

    if (count <= WINDOW)
        return 0;
    if (((start == 0) | (words[start] <= search->key)) &
        ((start + WINDOW == count) | (words[start + WINDOW - 1] >= search->key)))
        return start;
    for (start = 0; count > WINDOW; count -= count / 2)
        start += words[start + count / 2] <= search->key ? count / 2 : 0;
    return Min(start, search->nwords - (uint32_t) WINDOW);
}

static inline bool
window_has(const uint16_t *words, uint32_t count, uint16_t key)
{
    typedef uint16_t Lanes __attribute__((vector_size(RANGE_LANES * sizeof(uint16_t))));
    Lanes hits = {0};
    uint64_t halves[2];

    if (count <= RANGE_INLINE_WORDS)
        return (words[0] == key) | (words[(count - 1) / 2] == key) | (words[count / 2] == key) |
               (words[count - 1] == key);
#pragma GCC unroll 4
    for (uint32_t at = 0; at < WINDOW; at += RANGE_LANES)
    {
        Lanes lanes;

        memcpy(&lanes, words + Min(at, count - RANGE_LANES), sizeof(lanes));
        hits |= (Lanes) (lanes == key);
    }
    memcpy(halves, &hits, sizeof(halves));
    return (halves[0] | halves[1]) != 0;
}

static inline bool
finish_search(const Search *search)
{
    uint32_t start = find_window(search);
    uint32_t count = Min((uint32_t) search->nwords, WINDOW);

    if (search->runs)
        return (start + words_rank(search->words + start, count, search->key)) % 2 == 1;
    return window_has(search->words + start, count, search->key);
}

/* Guesses from the place of the block in its range, and has the processor fetch those words. */
static inline uint16_t
guess_window(const uint16_t *words, uint32_t nwords, uint32_t nth, unsigned shift)
{
    uint32_t start = 0;

    if (nwords > WINDOW)
    {
        uint32_t middle = (2 * nth + 1) * nwords >> (shift + 1);

        start = Min(Max(middle, WINDOW / 2) - WINDOW / 2, nwords - WINDOW);
    }
    __builtin_prefetch(words + start);
    __builtin_prefetch(words + start + Min(nwords, WINDOW) - 1);
    return (uint16_t) start;
}

static size_t
probe_batch(const TidStore *restrict store, const Tid *tids, size_t count, bool *restrict found)
{
    Search searches[PROBE_BATCH];
    size_t nsearches = 0;
    size_t nfound = 0;
    unsigned shift = store->shift;
    uint64_t number = range_number(store, tids[0].block);
    const Range *range = find_range(store, number);

    for (size_t i = 0; i < count; i++)
    {
        if (range_number(store, tids[i].block) != number)
        {
            number = range_number(store, tids[i].block);
            range = find_range(store, number);
        }

        uint32_t nth = tids[i].block & ((1U << shift) - 1);
        uint32_t place = tids[i].offset - 1U;

        found[i] = false;
        if (!range)
            continue;

        const uint16_t *words = range_words(range);
        uint32_t key = nth * range->width + place;
        bool possible = place < range->width;

        if (range->form == RANGE_BITMAP)
        {
            found[i] = possible & bitmap_has(words, range->nwords, key);
            nfound += found[i];
            continue;
        }
        searches[nsearches] = (Search){.words = words,
                                       .found = &found[i],
                                       .nwords = range->nwords,
                                       .window = guess_window(words, range->nwords, nth, shift),
                                       .key = (uint16_t) key,
                                       .runs = range->form == RANGE_RUNS};
        nsearches += possible;
    }
    for (size_t i = 0; i < nsearches; i++)
    {
        bool hit = finish_search(&searches[i]);

        *searches[i].found = hit;
        nfound += hit;
    }
    return nfound;
}

size_t
tidstore_probe(const TidStore *store, const Tid *tids, size_t count, bool *found)
{
    size_t nfound = 0;

    for (size_t at = 0; at < count; at += PROBE_BATCH)
        nfound += probe_batch(store, tids + at, Min(count - at, PROBE_BATCH), found + at);
    return nfound;
}

size_t
tidstore_block_offsets(const TidStore *store, BlockNumber block, OffsetNumber *offsets)
{
    const Range *range = find_range(store, range_number(store, block));

    return range ? range_block_offsets(range, block & ((1U << store->shift) - 1), offsets) : 0;
}

BlockNumber
tidstore_range_blocks(const TidStore *store)
{
    return 1U << store->shift;
}

uint64_t
tidstore_count(const TidStore *store)
{
    return store->count;
}

size_t
tidstore_peak_bytes(const TidStore *store)
{
    return store->peak;
}
