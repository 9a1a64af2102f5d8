#include "plan/packing.h"

#include "index/btree_page.h"
#include "util/memory.h"

#define BTREE_LEAF_FILLFACTOR 90
#define BTREE_INNER_FILLFACTOR 70

HeapPacker
heap_packer(uint32_t block_size, unsigned fillfactor)
{
    return (HeapPacker){
        .page_room = block_size - PAGE_HEADER_SIZE,
        .reserve = fillfactor > 0 && fillfactor < 100 ? block_size * (100 - fillfactor) / 100 : 0};
}

void
heap_pack_block(HeapPacker *packer, BlockNumber block, const uint16_t *lengths, size_t count)
{
    uint32_t room = packer->room;

    for (size_t i = 0; i < count; i++)
    {
        uint32_t needed = MAXALIGN((uint32_t) lengths[i]) + LINE_POINTER_SIZE;

        /* A row's own block is opened for that block's rows alone, so they all fit there. */
        if (needed + packer->reserve > room && packer->nblocks <= block)
        {
            packer->nblocks++;
            room = packer->page_room;
        }
        room -= Min(needed, room);
    }
    packer->room = room;
}

static uint64_t
pages_for(double items, double item_bytes, double room, uint64_t least_per_page)
{
    uint64_t per_page = room > item_bytes ? (uint64_t) (room / item_bytes) : 0;

    per_page = Max(per_page, least_per_page);
    return ((uint64_t) (items + 0.5) + per_page - 1) / per_page;
}

uint64_t
btree_packed_blocks(uint32_t block_size, unsigned fillfactor, double items, double bytes,
                    double key_bytes)
{
    /* Every page but a level's last also has a high key. */
    double usable = block_size - PAGE_HEADER_SIZE - BTREE_SPECIAL_SIZE - LINE_POINTER_SIZE;
    double leaf_reserve =
        block_size * (100.0 - (fillfactor ? fillfactor : BTREE_LEAF_FILLFACTOR)) / 100;
    double inner_reserve = block_size * (100.0 - BTREE_INNER_FILLFACTOR) / 100;
    uint64_t total = 1;

    if (items < 0.5)
        return total;

    uint64_t level = pages_for(items, bytes / items, usable - Max(leaf_reserve, key_bytes), 1);
    for (total += level; level > 1; total += level)
        level = pages_for((double) level, key_bytes, usable - inner_reserve, 2);
    return total;
}
