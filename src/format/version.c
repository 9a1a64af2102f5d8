#include "format/version.h"

#include "util/memory.h"

/* A field that is left out is 0 or false. The tests check each row against that server's headers.
 */
static const Version versions[] = {
    {
        .major = 12,
        .catalog_version = 201909212,
        .control_version = 1201,
        .control_crc_at = 288,
        .relmap_capacity = 62,
        .slot_data_size = 160,
        .slot_invalidation = SLOT_NEVER_INVALIDATED,
        .columns = {.attlen = 76, .attalign = 94, .datconnlimit = 208, .datfrozenxid = 216},
        .has_defer_cleanup_age = true,
        .wal_page_magic = 0xD101,
        .keeps_wal_by_segments = true,
        .wal_image_apply = 0x04,
    },
    {
        .major = 13,
        .catalog_version = 202007201,
        .control_version = 1300,
        .control_crc_at = 288,
        .relmap_capacity = 62,
        .slot_data_size = 168,
        .slot_invalidation = SLOT_INVALIDATED_AT_LSN,
        .columns = {.attlen = 76, .attalign = 94, .datconnlimit = 208, .datfrozenxid = 216},
        .btree_posting_lists = true,
        .drops_forks_in_one_pass = true,
        .has_defer_cleanup_age = true,
        .wal_page_magic = 0xD106,
        .wal_image_apply = 0x04,
    },
    {
        .major = 14,
        .catalog_version = 202107181,
        .control_version = 1300,
        .control_crc_at = 288,
        .relmap_capacity = 62,
        .slot_data_size = 184,
        .slot_invalidation = SLOT_INVALIDATED_AT_LSN,
        .columns = {.attlen = 76, .attalign = 93, .datconnlimit = 208, .datfrozenxid = 216},
        .heap_trims_line_array = true,
        .btree_posting_lists = true,
        .drops_forks_in_one_pass = true,
        .btree_full_safe_xid = true,
        .has_defer_cleanup_age = true,
        .drops_buffers_by_lookup = true,
        .wal_page_magic = 0xD10D,
        .wal_image_apply = 0x04,
        .wal_conflict_full_xid = true,
    },
    {
        .major = 15,
        .catalog_version = 202209061,
        .control_version = 1300,
        .control_crc_at = 288,
        .relmap_capacity = 62,
        .slot_data_size = 184,
        .slot_invalidation = SLOT_INVALIDATED_AT_LSN,
        .twophase_stats_item_size = 12,
        .columns = {.attlen = 76, .attalign = 93, .datconnlimit = 80, .datfrozenxid = 84},
        .heap_trims_line_array = true,
        .btree_posting_lists = true,
        .drops_forks_in_one_pass = true,
        .btree_full_safe_xid = true,
        .has_defer_cleanup_age = true,
        .drops_buffers_by_lookup = true,
        .wal_page_magic = 0xD110,
        .wal_image_apply = 0x02,
        .wal_image_lz4 = 0x08,
        .wal_conflict_full_xid = true,
    },
    {
        .major = 16,
        .catalog_version = 202307071,
        .control_version = 1300,
        .control_crc_at = 288,
        .relmap_capacity = 64,
        .slot_data_size = 184,
        .slot_invalidation = SLOT_INVALIDATED_BY_CAUSE,
        .twophase_stats_item_size = 12,
        .columns = {.attlen = 72, .attalign = 87, .datconnlimit = 80, .datfrozenxid = 84},
        .heap_trims_line_array = true,
        .btree_posting_lists = true,
        .drops_forks_in_one_pass = true,
        .btree_full_safe_xid = true,
        .drops_buffers_by_lookup = true,
        .wal_page_magic = 0xD113,
        .wal_image_apply = 0x02,
        .wal_image_lz4 = 0x08,
        .wal_conflict_full_xid = true,
        .wal_conflict_catalog_flag = true,
    },
    {
        .major = 17,
        .catalog_version = 202406281,
        .control_version = 1700,
        .control_crc_at = 288,
        .relmap_capacity = 64,
        .slot_data_size = 184,
        .slot_invalidation = SLOT_INVALIDATED_BY_CAUSE,
        .twophase_stats_item_size = 12,
        .columns = {.attlen = 72, .attalign = 87, .datconnlimit = 80, .datfrozenxid = 84},
        .heap_trims_line_array = true,
        .btree_posting_lists = true,
        .drops_forks_in_one_pass = true,
        .btree_full_safe_xid = true,
        .drops_buffers_by_lookup = true,
        .wal_page_magic = 0xD116,
        .wal_image_apply = 0x02,
        .wal_image_lz4 = 0x08,
        .wal_conflict_full_xid = true,
        .wal_conflict_catalog_flag = true,
        .wal_long_slru_page = true,
        .checkpoint_has_wal_level = true,
    },
    {
        .major = 18,
        .catalog_version = 202506291,
        .control_version = 1800,
        .control_crc_at = 292,
        .relmap_capacity = 64,
        .slot_data_size = 184,
        .slot_invalidation = SLOT_INVALIDATED_BY_CAUSE,
        .twophase_stats_item_size = 16,
        .columns = {.attlen = 72, .attalign = 83, .datconnlimit = 80, .datfrozenxid = 84},
        .heap_trims_line_array = true,
        .btree_posting_lists = true,
        .drops_forks_in_one_pass = true,
        .btree_full_safe_xid = true,
        .has_vacuum_truncate_guc = true,
        .counts_exact_free_space = true,
        .drops_buffers_by_lookup = true,
        .wal_page_magic = 0xD118,
        .wal_image_apply = 0x02,
        .wal_image_lz4 = 0x08,
        .wal_conflict_full_xid = true,
        .wal_conflict_catalog_flag = true,
        .wal_long_slru_page = true,
        .checkpoint_has_wal_level = true,
    },
};

_Static_assert(lengthof(versions) == NEWEST_MAJOR - OLDEST_MAJOR + 1, "one row for each version");

const Version *
version_by_major(unsigned major)
{
    return major >= OLDEST_MAJOR && major <= NEWEST_MAJOR ? &versions[major - OLDEST_MAJOR] : NULL;
}

const Version *
version_by_catalog(uint32_t catalog_version)
{
    for (size_t i = 0; i < lengthof(versions); i++)
        if (versions[i].catalog_version == catalog_version)
            return &versions[i];
    return NULL;
}
