/* GiST trees of random shape, checked after every put; and damaged ones. */
#include "memory_index.h"

#define SPECIAL_SIZE 16
#define RIGHT_LINK (TEST_BLOCK_SIZE - 8)
#define FLAGS (TEST_BLOCK_SIZE - 4)
#define F_LEAF 0x01
#define F_DELETED 0x02
#define F_FOLLOW_RIGHT 0x08
#define VALID_DOWNLINK 0xFFFF
#define INVALID_DOWNLINK 0xFFFE

static bool
has_flag(const uint8_t *page, unsigned flag)
{
    return (get_u16(page + FLAGS) & flag) != 0;
}

/* Adds a subtree. Now and then its top is an unfinished split, if "splits" allows. */
static BlockNumber
add_subtree(Rng *rng, MemoryIndex *index, unsigned level, uint32_t fanout, bool splits)
{
    BlockNumber block = add_page(index, SPECIAL_SIZE);
    uint8_t *page = index->pages[block];

    put_u32(page + RIGHT_LINK, INVALID_BLOCK);
    put_u16(page + FLAGS, level == 0 ? F_LEAF : 0);
    put_u16(page + FLAGS + 2, 0xFF81);
    for (uint32_t left = fanout / 2 + 1 + rng_below(rng, fanout / 2); level > 0 && left > 0; left--)
        add_tuple(page, (Tid){add_subtree(rng, index, level - 1, fanout, splits), VALID_DOWNLINK},
                  0, 16);
    for (uint32_t left = 1 + rng_below(rng, 6); level == 0 && left > 0; left--)
        add_tuple(page, row_tid(index->nrows++), 0, 16 + 8 * rng_below(rng, 4));
    if (splits && block > 0 && rng_below(rng, 10) == 0)
    {
        put_u16(page + FLAGS, get_u16(page + FLAGS) | F_FOLLOW_RIGHT);
        put_u32(page + RIGHT_LINK, add_subtree(rng, index, level, fanout, splits));
    }
    return block;
}

static const char *
check_subtree(MemoryIndex *index, BlockNumber block)
{
    const uint8_t *page = index->pages[block];
    const char *fault = NULL;

    if (has_flag(page, F_DELETED) || (!has_flag(page, F_LEAF) && page_max_offset(page) == 0))
        return "a link leads to a deleted or childless page";
    for (OffsetNumber number = 1; number <= page_max_offset(page) && !fault; number++)
    {
        Tid tid = index_tuple_tid(page_item(page, number));

        if (has_flag(page, F_LEAF))
            see_row(index, tid);
        else
            fault = check_subtree(index, tid.block);
    }
    if (!fault && has_flag(page, F_FOLLOW_RIGHT))
        return check_subtree(index, get_u32(page + RIGHT_LINK));
    return fault;
}

static const char *
check_tree(MemoryIndex *index)
{
    return check_subtree(index, 0);
}

static MemoryIndex *
build_tree(Rng *rng, unsigned height, uint32_t fanout, bool splits)
{
    MemoryIndex *index = memory_index(AM_GIST, 18, check_tree);

    add_subtree(rng, index, height, fanout, splits);
    return index;
}

static void
test_random_trees(Rng *rng)
{
    bool sound = true;
    uint64_t deleted = 0;

    for (unsigned round = 0; round < 60 && sound; round++)
    {
        unsigned height = round % 4;
        MemoryIndex *index = build_tree(rng, height, 2 + rng_below(rng, height > 1 ? 6 : 90), true);
        uint32_t ndead = kill_rows(rng, index);
        IndexCounts counts;

        sound = cleans_soundly(index, &counts) && counts.entries_removed == ndead;
        deleted += counts.pages_deleted;
        free(index);
    }
    ok(sound && deleted > 500, "every put leaves a sound tree");
}

static void
test_all_dead(Rng *rng)
{
    MemoryIndex *index = build_tree(rng, 1, 90, false);
    uint8_t *root = index->pages[0];
    IndexCounts counts;

    memset(index->dead, true, index->nrows);
    must(clean_memory_index(index, true, &counts));
    ok(index_is_sound(index, true) && index->largest_group == 1 && counts.pages_deleted == 0,
       "keep_structure puts single pages and deletes none");
    put_tid(root + page_line(root, 3).offset, (Tid){3, INVALID_DOWNLINK});
    ok(cleans_soundly(index, &counts), "a later pass catches up");
    ok(page_max_offset(root) == 1 && index_tuple_tid(page_item(root, 1)).block == 3,
       "and leaves only the child of an old invalid tuple");
    ok(get_u64(index->pages[1] + PAGE_HEADER_SIZE) == TEST_DELETED_XID && index->fsm.exists,
       "deleted pages carry the XID, and the map is made");
    free(index);
}

static void
test_broken_links(Rng *rng)
{
    MemoryIndex *index = build_tree(rng, 1, 10, false);
    uint8_t *root = index->pages[0];

    memset(index->pages[2], 0, TEST_BLOCK_SIZE);
    ok(finds_damage(index, "block 2: page is blank"), "a leaf lost to zeros is damage");
    put_tid(root + page_line(root, 2).offset, (Tid){1, VALID_DOWNLINK});
    ok(finds_damage(index, "block 0: downlink 2"), "so are two downlinks to one page");
    free(index);
}

int
main(void)
{
    Rng rng = rng_seeded(1);

    test_random_trees(&rng);
    test_all_dead(&rng);
    test_broken_links(&rng);

    MemoryIndex *index = build_tree(&rng, 2, 5, true);
    memset(index->dead + 3, true, index->nrows * 3 / 4);
    test_random_damage(&rng, index, 5000);
    free(index);
    return tap_done();
}
