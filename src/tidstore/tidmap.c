#include "tidstore/tidmap.h"

#include "util/memory.h"

/* Blocks are kept in chunks, so that growing never copies or doubles the whole. */
#define CHUNK_BLOCKS 64

/* Above any line pointer's number, and within what every index can store. */
#define OFFSET_PAST_ALL 2047

/*
 * What is known of one block. It is followed by its bitmap, in 16-bit words, and by the ranks of
 * the rows that each begin a new page.
 */
typedef struct BlockHead
{
    uint16_t block_high; /* with the next two, the target of the last row before this block's */
    uint16_t block_low;
    OffsetNumber offset;
    uint16_t nwords;
    uint16_t nbreaks;
} BlockHead;

#define HEAD_WORDS (sizeof(BlockHead) / sizeof(uint16_t))

typedef struct Chunk
{
    uint32_t starts[CHUNK_BLOCKS];
    VEC(uint16_t) words;
} Chunk;

struct TidMap
{
    BlockRange range;
    Tid placed;
    Tid last; /* the latest target */
    size_t limit;
    size_t bytes;
    VEC(Chunk *) chunks;
};

Status
tidmap_create(BlockNumber first, Tid placed, size_t limit, TidMap **map)
{
    TRY(ALLOC(*map, 1));
    **map = (TidMap){.range = {first, first}, .placed = placed, .last = placed, .limit = limit};
    return OK;
}

void
tidmap_free(TidMap *map)
{
    if (!map)
        return;
    vec_foreach (chunk, &map->chunks)
    {
        vec_free(&(*chunk)->words);
        free(*chunk);
    }
    vec_free(&map->chunks);
    free(map);
}

/* Gives back what the last chunk had reserved to grow, and opens the next. */
static Status
open_chunk(TidMap *map)
{
    if (map->chunks.count > 0)
    {
        Chunk *full = map->chunks.items[map->chunks.count - 1];
        uint16_t *words = realloc(full->words.items, full->words.count * sizeof(uint16_t));

        TRY(GOT(words));
        full->words.items = words;
        full->words.capacity = full->words.count;
    }
    TRY(vec_reserve(&map->chunks, 1));
    TRY(ALLOC(map->chunks.items[map->chunks.count], 1));
    map->chunks.count++;
    return OK;
}

Status
tidmap_add_block(TidMap *map, const OffsetNumber *roots, const Tid *targets, size_t count,
                 bool *added)
{
    size_t slot = (map->range.end - map->range.first) % CHUNK_BLOCKS;
    BlockHead head = {.block_high = (uint16_t) (map->last.block >> 16),
                      .block_low = (uint16_t) map->last.block,
                      .offset = map->last.offset};

    if (count > 0)
    {
        head.nwords = (uint16_t) (roots[count - 1] / 16 + 1);
        head.nbreaks = (uint16_t) (targets[count - 1].block - map->last.block);
    }

    size_t nwords = HEAD_WORDS + head.nwords + head.nbreaks;
    size_t bytes =
        nwords * sizeof(uint16_t) + (slot == 0 ? sizeof(Chunk) + 4 * sizeof(Chunk *) : 0);
    *added = map->bytes == 0 || map->bytes + bytes <= map->limit;
    if (!*added)
        return OK;
    if (slot == 0)
        TRY(open_chunk(map));

    Chunk *chunk = map->chunks.items[map->chunks.count - 1];
    TRY(vec_reserve(&chunk->words, nwords));

    uint16_t *bitmap = chunk->words.items + chunk->words.count + HEAD_WORDS;
    uint16_t *breaks = bitmap + head.nwords;
    memcpy(bitmap - HEAD_WORDS, &head, sizeof(head));
    memset(bitmap, 0, head.nwords * sizeof(uint16_t));
    for (size_t rank = 0; rank < count; rank++)
    {
        bitmap[roots[rank] / 16] |= (uint16_t) (1U << roots[rank] % 16);
        if (targets[rank].block != map->last.block)
            *breaks++ = (uint16_t) rank;
        map->last = targets[rank];
    }
    chunk->starts[slot] = (uint32_t) chunk->words.count;
    chunk->words.count += nwords;
    map->bytes += bytes;
    map->range.end++;
    return OK;
}

BlockRange
tidmap_range(const TidMap *map)
{
    return map->range;
}

size_t
tidmap_bytes(const TidMap *map)
{
    return map->bytes;
}

/* The target of the last row at or before a TID of the range; *is_row if that is the TID's own. */
static Tid
look_up(const TidMap *map, Tid tid, bool *is_row)
{
    size_t number = tid.block - map->range.first;
    const Chunk *chunk = map->chunks.items[number / CHUNK_BLOCKS];
    const uint16_t *bitmap = chunk->words.items + chunk->starts[number % CHUNK_BLOCKS] + HEAD_WORDS;
    unsigned word = tid.offset / 16;
    unsigned rows = 0;
    BlockHead head;

    memcpy(&head, bitmap - HEAD_WORDS, sizeof(head));
    for (unsigned i = 0; i < Min(word, head.nwords); i++)
        rows += (unsigned) __builtin_popcount(bitmap[i]);
    *is_row = word < head.nwords && (bitmap[word] >> tid.offset % 16 & 1) != 0;
    if (word < head.nwords)
        rows += (unsigned) __builtin_popcount(bitmap[word] & ((2U << tid.offset % 16) - 1));

    const uint16_t *breaks = bitmap + head.nwords;
    Tid target = {(BlockNumber) head.block_high << 16 | head.block_low,
                  (OffsetNumber) (head.offset + rows)};
    for (unsigned i = 0; i < head.nbreaks && breaks[i] < rows; i++)
        target = (Tid){target.block + 1, (OffsetNumber) (rows - breaks[i])};
    return target;
}

static bool
stays(const TidMap *map, Tid tid)
{
    return tid.block >= map->range.end || tid.block < map->placed.block ||
           (tid.block == map->placed.block && tid.offset <= map->placed.offset);
}

size_t
tidmap_apply(const TidMap *map, Tid *tids, size_t count, bool *is_dead)
{
    size_t ndead = 0;

    for (size_t i = 0; i < count; i++)
    {
        bool is_row = stays(map, tids[i]);

        if (!is_row && tids[i].block >= map->range.first)
        {
            Tid target = look_up(map, tids[i], &is_row);

            if (is_row)
                tids[i] = target;
        }
        is_dead[i] = !is_row;
        ndead += !is_row;
    }
    return ndead;
}

Tid
tidmap_bound(const TidMap *map, Tid bound)
{
    bool is_row;

    if (stays(map, bound))
        return bound;
    bound = bound.block < map->range.first ? map->placed : look_up(map, bound, &is_row);
    return bound.offset == 0 && bound.block > 0 ? (Tid){bound.block - 1, OFFSET_PAST_ALL} : bound;
}
