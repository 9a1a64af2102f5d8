#include "format/page.h"

#define PAGE_LAYOUT_VERSION 4
#define PD_KNOWN_FLAGS (PD_HAS_FREE_LINES | PD_PAGE_FULL | PD_ALL_VISIBLE)

#define CHECKSUM_LANES 32
#define CHECKSUM_ROW (CHECKSUM_LANES * sizeof(uint32_t))

/* Where each lane of the checksum starts; part of the on-disk format. */
static const uint32_t lane_seeds[CHECKSUM_LANES] = {
    0x5B1F36E9, 0xB8525960, 0x02AB50AA, 0x1DE66D2A, 0x79FF467A, 0x9BB9F8A3, 0x217E7CD2, 0x83E13D2C,
    0xF8D4474F, 0xE39EB970, 0x42C6AE16, 0x993216FA, 0x7B093B5D, 0x98DAFF3C, 0xF718902A, 0x0B1C9CDB,
    0xE58F764B, 0x187636BC, 0x5D7B3BB1, 0xE73DE7DE, 0x92BEC979, 0xCCA6C0B2, 0x304A0979, 0x85AA43D4,
    0x783125BB, 0x6CA8EAA2, 0xE407EAC6, 0x4B5CFC3E, 0x9FBF8C76, 0x15CA20BE, 0xF2CA9FD3, 0x959BD756};

bool
bytes_are_zero(const uint8_t *bytes, size_t length)
{
    return length == 0 || (bytes[0] == 0 && memcmp(bytes, bytes + 1, length - 1) == 0);
}

void
page_init(uint8_t *page, uint32_t block_size, uint32_t special_size)
{
    uint16_t special = (uint16_t) (block_size - MAXALIGN(special_size));

    memset(page, 0, block_size);
    put_u16(page + PD_LOWER, PAGE_HEADER_SIZE);
    put_u16(page + PD_UPPER, special);
    put_u16(page + PD_SPECIAL, special);
    put_u16(page + PD_SIZE_VERSION, (uint16_t) (block_size | PAGE_LAYOUT_VERSION));
}

static inline __attribute__((always_inline)) void
mix_row(uint32_t *restrict lanes, const uint8_t *restrict row)
{
    for (size_t i = 0; i < CHECKSUM_LANES; i++)
    {
        uint32_t mixed = lanes[i] ^ get_u32(row + i * sizeof(uint32_t));

        lanes[i] = mixed * 16777619 ^ mixed >> 17;
    }
}

/* Inlined into each caller, so that the compiler vectorises it for that caller's processor. */
static inline __attribute__((always_inline)) uint32_t
hash_page(const uint8_t *page, uint32_t block_size)
{
    uint32_t lanes[CHECKSUM_LANES];
    uint8_t row[CHECKSUM_ROW];
    uint32_t hash = 0;

    memcpy(lanes, lane_seeds, sizeof(lanes));
    memcpy(row, page, CHECKSUM_ROW);
    put_u16(row + PD_CHECKSUM, 0);
    mix_row(lanes, row);
    for (size_t at = CHECKSUM_ROW; at < block_size; at += CHECKSUM_ROW)
        mix_row(lanes, page + at);
    memset(row, 0, CHECKSUM_ROW);
    mix_row(lanes, row);
    mix_row(lanes, row);
    for (size_t i = 0; i < CHECKSUM_LANES; i++)
        hash ^= lanes[i];
    return hash;
}

static uint16_t
fold_hash(uint32_t hash, BlockNumber block)
{
    return (uint16_t) ((hash ^ block) % 65535 + 1);
}

#if defined(__x86_64__)
__attribute__((target("avx2"))) static uint32_t
hash_page_avx2(const uint8_t *page, uint32_t block_size)
{
    return hash_page(page, block_size);
}
#endif

uint16_t
page_checksum_portable(const uint8_t *page, uint32_t block_size, BlockNumber block)
{
    return fold_hash(hash_page(page, block_size), block);
}

uint16_t
page_checksum(const uint8_t *page, uint32_t block_size, BlockNumber block)
{
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx2"))
        return fold_hash(hash_page_avx2(page, block_size), block);
#endif
    return page_checksum_portable(page, block_size, block);
}

Status
page_verify(const uint8_t *page, uint32_t block_size, BlockNumber block, bool checksums)
{
    if (page_is_new(page))
        return bytes_are_zero(page, block_size)
                   ? OK
                   : fail(ERR_DAMAGE, "page is marked as new but is not all zeros");
    if (checksums)
    {
        uint16_t computed = page_checksum(page, block_size, block);

        if (computed != get_u16(page + PD_CHECKSUM))
            return fail(ERR_DAMAGE, "checksum is %u, but the page's contents give %u",
                        get_u16(page + PD_CHECKSUM), computed);
    }
    if (page_lower(page) < PAGE_HEADER_SIZE || page_lower(page) > page_upper(page) ||
        page_upper(page) > page_special(page) || page_special(page) > block_size ||
        page_special(page) % 8 != 0)
        return fail(ERR_DAMAGE, "page header has impossible bounds: lower %u, upper %u, special %u",
                    page_lower(page), page_upper(page), page_special(page));
    if ((page_flags(page) & ~PD_KNOWN_FLAGS) != 0 ||
        get_u16(page + PD_SIZE_VERSION) != (block_size | PAGE_LAYOUT_VERSION))
        return fail(ERR_DAMAGE, "page header has unknown flags 0x%X or size and version 0x%X",
                    page_flags(page), get_u16(page + PD_SIZE_VERSION));
    return OK;
}

/* Marks the 8-byte units that each item takes. The items are known to lie within the page. */
static Status
check_overlaps(const uint8_t *page)
{
    uint8_t taken[MAX_BLOCK_SIZE / 8];

    memset(taken, 0, page_special(page) / 8);
    for (OffsetNumber number = page_max_offset(page); number > 0; number--)
    {
        LinePointer line = page_line(page, number);
        size_t units = (line.length + 7U) / 8;

        if (line.length == 0)
            continue;
        if (memchr(taken + line.offset / 8, 1, units))
            return fail(ERR_DAMAGE, "item %u overlaps another", number);
        memset(taken + line.offset / 8, 1, units);
    }
    return OK;
}

Status
page_check_lines(const uint8_t *page, uint32_t min_length)
{
    OffsetNumber last = page_max_offset(page);
    unsigned upper = page_upper(page);
    unsigned special = page_special(page);
    unsigned previous = special;
    bool descending = true;

    if (page_lower(page) % LINE_POINTER_SIZE != 0)
        return fail(ERR_DAMAGE, "line pointers end at odd offset %u", page_lower(page));
    for (OffsetNumber number = 1; number <= last; number++)
    {
        LinePointer line = page_line(page, number);
        unsigned end = (unsigned) line.offset + line.length;

        if (line.length == 0 && line.state != LP_NORMAL)
            continue;
        if (line.length < min_length || line.length == 0 || line.offset < upper || end > special ||
            line.offset % 8 != 0 || line.state == LP_UNUSED || line.state == LP_REDIRECT)
            return fail(ERR_DAMAGE, "line pointer %u has impossible offset %u or length %u", number,
                        line.offset, line.length);
        descending &= end <= previous;
        previous = line.offset;
    }
    return descending ? OK : check_overlaps(page);
}

uint32_t
page_zero_hole(const uint8_t *page)
{
    uint32_t lower = page_lower(page);
    uint32_t upper = page_upper(page);

    return upper > lower && bytes_are_zero(page + lower, upper - lower) ? upper - lower : 0;
}
