/* How many blocks a relation would need once it was compacted. */
#ifndef PLAN_PACKING_H
#define PLAN_PACKING_H

#include <stddef.h>

#include "format/types.h"

/*
 * Slides a heap's rows towards block 0 in their order, filling each page to the fillfactor as the
 * server does. No row goes to a later block than its own: a page is overfilled instead.
 */
typedef struct HeapPacker
{
    uint32_t page_room;
    uint32_t reserve;
    BlockNumber nblocks; /* used so far */
    uint32_t room;       /* left in the last of them */
} HeapPacker;

/* A fillfactor of 0 is the default. */
HeapPacker heap_packer(uint32_t block_size, unsigned fillfactor);

/* Takes the rows of one block, by their lengths. Blocks come in ascending order. */
void heap_pack_block(HeapPacker *packer, BlockNumber block, const uint16_t *lengths, size_t count);

/*
 * An estimate for a B-tree built afresh, with its metapage, from "items" leaf items of "bytes" in
 * all, line pointers included, and "key_bytes" on average without posting lists.
 */
uint64_t btree_packed_blocks(uint32_t block_size, unsigned fillfactor, double items, double bytes,
                             double key_bytes);

#endif
