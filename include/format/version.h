/* The one table of what differs between major versions. Nothing else compares version numbers. */
#ifndef FORMAT_VERSION_H
#define FORMAT_VERSION_H

#include "format/types.h"

typedef struct Version
{
    unsigned major;
    uint32_t catalog_version;
    uint32_t control_version;

    /* Heaps and indexes */
    bool heap_trims_line_array;   /* 14: trailing unused line pointers are given back */
    bool btree_posting_lists;     /* 13 */
    bool btree_full_safe_xid;     /* 14: a deleted page holds 64 bits; the metapage counts them */
    bool has_defer_cleanup_age;   /* up to 15 */
    bool has_vacuum_truncate_guc; /* 18 */
    bool drops_buffers_by_lookup; /* 14 */

    /* WAL */
    uint16_t wal_page_magic;
    uint8_t wal_image_apply;        /* the flag of a page image that replay must apply */
    uint8_t wal_image_lz4;          /* the flag of an lz4 image; 0 before 15 */
    bool wal_conflict_full_xid;     /* 14: B-tree's page-reuse record holds 64 bits */
    bool wal_conflict_catalog_flag; /* 16: and isCatalogRel */
    bool wal_long_slru_page;        /* 17: zero-page records hold 64 bits */
    bool checkpoint_has_wal_level;  /* 17 */
} Version;

/* NULL if there is none. */
const Version *version_by_major(unsigned major);

/* What page logic must know of a cluster. */
typedef struct Layout
{
    const Version *version;
    uint32_t block_size;
    BlockNumber segment_blocks;
    bool checksums;
} Layout;

#endif
