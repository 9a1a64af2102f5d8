#include "index/gin_page.h"

#include "index/items.h"
#include "util/memory.h"

/* Offsets within the metapage. */
enum
{
    META_HEAD = PAGE_HEADER_SIZE,
    META_TAIL = META_HEAD + 4,
    META_TAIL_FREE = META_HEAD + 8,
    META_PENDING_PAGES = META_HEAD + 12,
    META_PENDING_ROWS = META_HEAD + 16,
    META_TOTAL_PAGES = META_HEAD + 24,
    META_ENTRY_PAGES = META_HEAD + 28,
    META_DATA_PAGES = META_HEAD + 32,
    META_ENTRIES = META_HEAD + 40,
    META_VERSION = META_HEAD + 48,
    META_END = META_HEAD + 56
};

#define NEWEST_VERSION 2

/*
 * A compressed list is made of segments: a plain TID, a 16-bit length, and that many bytes of
 * differences between TIDs taken as numbers, seven bits to a byte, padded to an even length.
 */
#define SEGMENT_HEADER (TID_SIZE + 2)
#define OFFSET_BITS 11
#define TID_BITS (32 + OFFSET_BITS)
#define MORE_BYTES 0x80
#define MAX_STEP_BYTES 7

/* What the server aims at. It copes with longer ones, and cuts them up when it changes them. */
#define USUAL_SEGMENT 256

static inline uint64_t
tid_number(Tid tid)
{
    return (uint64_t) tid.block << OFFSET_BITS | tid.offset;
}

static inline Tid
number_tid(uint64_t number)
{
    return (Tid){(BlockNumber) (number >> OFFSET_BITS),
                 (OffsetNumber) (number & ((1U << OFFSET_BITS) - 1))};
}

static size_t
segment_size(const uint8_t *segment)
{
    return SEGMENT_HEADER + (get_u16(segment + TID_SIZE) + 1U) / 2 * 2;
}

/* Of a segment that has been decoded: each number ends in a byte without the flag. */
static size_t
segment_count(const uint8_t *segment)
{
    size_t length = get_u16(segment + TID_SIZE);
    size_t count = 1;

    for (size_t i = 0; i < length; i++)
        count += segment[SEGMENT_HEADER + i] < MORE_BYTES;
    return count;
}

static Status
decode_segment(const uint8_t *segment, size_t room, GinTids *out)
{
    if (room < SEGMENT_HEADER || room < segment_size(segment))
        return fail(ERR_DAMAGE, "posting list runs past the end of its space");

    const uint8_t *at = segment + SEGMENT_HEADER;
    const uint8_t *end = at + get_u16(segment + TID_SIZE);
    Tid *next = out->tids + out->count;
    Tid first = get_tid(segment);
    uint64_t number = tid_number(first);

    if (first.offset >> OFFSET_BITS != 0)
        return fail(ERR_DAMAGE, "posting list starts with the impossible TID (%u,%u)", first.block,
                    first.offset);
    *next++ = first;
    while (at < end)
    {
        uint64_t step = *at & (MORE_BYTES - 1U);

        for (unsigned shift = 7; *at++ >= MORE_BYTES; shift += 7)
        {
            if (at == end || shift >= TID_BITS)
                return fail(ERR_DAMAGE, "posting list holds a number that does not end");
            step |= (uint64_t) (*at & (MORE_BYTES - 1U)) << shift;
        }
        number += step;
        if (step == 0 || number >> TID_BITS != 0)
            return fail(ERR_DAMAGE, "posting list does not ascend");
        *next++ = number_tid(number);
    }
    out->count = (size_t) (next - out->tids);
    return OK;
}

/* The format from before PostgreSQL 9.4, which pg_upgrade carries along. */
static void
decode_array(const uint8_t *array, size_t count, GinTids *out)
{
    for (size_t i = 0; i < count; i++)
        out->tids[out->count++] = get_tid(array + i * TID_SIZE);
}

/*
 * Writes the live ones of "count" TIDs, and returns the bytes taken. That is never more than they
 * all took, because a sum needs no more bytes than its terms together.
 */
static size_t
encode_segment(uint8_t *segment, const Tid *tids, const bool *is_dead, size_t count)
{
    size_t i = 0;

    while (i < count && is_dead[i])
        i++;
    if (i == count)
        return 0;

    uint8_t *at = segment + SEGMENT_HEADER;
    uint64_t previous = tid_number(tids[i]);

    put_tid(segment, tids[i]);
    while (++i < count)
    {
        if (is_dead[i])
            continue;

        uint64_t step = tid_number(tids[i]) - previous;

        previous += step;
        for (; step >= MORE_BYTES; step >>= 7)
            *at++ = (uint8_t) (step | MORE_BYTES);
        *at++ = (uint8_t) step;
    }
    put_u16(segment + TID_SIZE, (uint16_t) (at - segment - SEGMENT_HEADER));
    if ((at - segment) % 2 != 0)
        *at++ = 0;
    return (size_t) (at - segment);
}

static size_t
encode_array(uint8_t *array, const Tid *tids, const bool *is_dead, size_t count)
{
    size_t size = 0;

    for (size_t i = 0; i < count; i++)
        if (!is_dead[i])
        {
            put_tid(array + size, tids[i]);
            size += TID_SIZE;
        }
    return size;
}

static void
set_count(uint8_t *page, size_t count)
{
    put_u16(page + page_special(page) + GIN_COUNT, (uint16_t) count);
}

/* Pages from before 9.4 do not keep pd_lower, so only a compressed leaf is measured by it. */
static Status
check_data_page(const uint8_t *page)
{
    size_t room = (size_t) page_special(page) - GIN_DATA_START;
    bool leaf = (gin_flags(page) & GIN_LEAF) != 0;

    if (gin_flags(page) & GIN_COMPRESSED)
        return page_lower(page) >= GIN_DATA_START
                   ? OK
                   : fail(ERR_DAMAGE, "posting tree leaf ends at offset %u", page_lower(page));
    if (gin_count(page) > room / (leaf ? TID_SIZE : GIN_DOWNLINK_SIZE) ||
        (!leaf && gin_count(page) == 0))
        return fail(ERR_DAMAGE, "posting tree page cannot have %u items", gin_count(page));
    return OK;
}

Status
gin_page_check(const uint8_t *page, uint32_t block_size, GinKind *kind)
{
    *kind = GIN_PAGE_FREE;
    if (page_is_new(page))
        return OK;
    if (page_special(page) != block_size - GIN_SPECIAL_SIZE)
        return fail(ERR_DAMAGE, "not a page of a GIN index");

    unsigned flags = gin_flags(page);

    if (flags <= UINT8_MAX && (flags & GIN_DELETED))
        return OK;
    switch (flags & ~(unsigned) GIN_INCOMPLETE_SPLIT)
    {
        case GIN_META:
            *kind = GIN_PAGE_META;
            return OK;
        case GIN_LIST:
        case GIN_LIST | GIN_LIST_FULLROW:
            *kind = GIN_PAGE_PENDING;
            return page_check_index_tuples(page);
        case 0:
            *kind = GIN_PAGE_ENTRY_INNER;
            return page_max_offset(page) > 0 ? page_check_index_tuples(page)
                                             : fail(ERR_DAMAGE, "inner page has no downlink");
        case GIN_LEAF:
            *kind = GIN_PAGE_ENTRY_LEAF;
            return page_check_index_tuples(page);
        case GIN_DATA:
            *kind = GIN_PAGE_DATA_INNER;
            return check_data_page(page);
        case GIN_DATA | GIN_LEAF:
        case GIN_DATA | GIN_LEAF | GIN_COMPRESSED:
            *kind = GIN_PAGE_DATA_LEAF;
            return check_data_page(page);
        default:
            return fail(ERR_DAMAGE, "GIN page has impossible flags 0x%X", flags);
    }
}

Status
gin_meta_read(const uint8_t *page, GinMeta *meta)
{
    if (get_u32(page + META_VERSION) > NEWEST_VERSION)
        return fail(ERR_UNSUPPORTED, "GIN index has unknown version %u",
                    get_u32(page + META_VERSION));
    if (page_upper(page) < META_END)
        return fail(ERR_DAMAGE, "metapage has no room for its contents");
    *meta = (GinMeta){.head = get_u32(page + META_HEAD),
                      .tail = get_u32(page + META_TAIL),
                      .tail_free_bytes = get_u32(page + META_TAIL_FREE),
                      .pending_pages = get_u32(page + META_PENDING_PAGES),
                      .pending_rows = get_u64(page + META_PENDING_ROWS),
                      .total_pages = get_u32(page + META_TOTAL_PAGES),
                      .entry_pages = get_u32(page + META_ENTRY_PAGES),
                      .data_pages = get_u32(page + META_DATA_PAGES),
                      .entries = get_u64(page + META_ENTRIES)};
    return OK;
}

void
gin_meta_write(uint8_t *page, const GinMeta *meta)
{
    put_u32(page + META_HEAD, meta->head);
    put_u32(page + META_TAIL, meta->tail);
    put_u32(page + META_TAIL_FREE, meta->tail_free_bytes);
    put_u32(page + META_PENDING_PAGES, meta->pending_pages);
    put_u64(page + META_PENDING_ROWS, meta->pending_rows);
    put_u32(page + META_TOTAL_PAGES, meta->total_pages);
    put_u32(page + META_ENTRY_PAGES, meta->entry_pages);
    put_u32(page + META_DATA_PAGES, meta->data_pages);
    put_u64(page + META_ENTRIES, meta->entries);
    /* Before PostgreSQL 11 it lay before the contents. */
    put_u16(page + PD_LOWER, META_END);
}

/* An entry's own posting list, as the TID field of its tuple describes it. */
typedef struct EntryList
{
    uint32_t start;
    size_t count; /* 0 for a posting tree */
    bool compressed;
} EntryList;

static EntryList
entry_list(const uint8_t *tuple)
{
    Tid field = index_tuple_tid(tuple);

    return (EntryList){.start = field.block & ~GIN_LIST_IS_COMPRESSED,
                       .count = field.offset == GIN_HAS_TREE ? 0 : field.offset,
                       .compressed = (field.block & GIN_LIST_IS_COMPRESSED) != 0};
}

static Status
decode_entry(const uint8_t *tuple, GinTids *out)
{
    EntryList list = entry_list(tuple);
    size_t before = out->count;

    if (list.count == 0)
        return OK;
    if (list.start < INDEX_TUPLE_HEADER || list.start > index_tuple_size(tuple))
        return fail(ERR_DAMAGE, "posting list starts outside its tuple");

    size_t room = index_tuple_size(tuple) - list.start;

    if (list.compressed)
        TRY(decode_segment(tuple + list.start, room, out));
    else
        decode_array(tuple + list.start, Min(list.count, room / TID_SIZE), out);
    if (out->count - before != list.count)
        return fail(ERR_DAMAGE, "posting list holds %zu TIDs instead of %zu", out->count - before,
                    list.count);
    return OK;
}

static Status
decode_data_leaf(const uint8_t *page, GinTids *out)
{
    if (!(gin_flags(page) & GIN_COMPRESSED))
    {
        decode_array(page + GIN_DATA_START, gin_count(page), out);
        return OK;
    }
    for (size_t at = GIN_DATA_START; at < page_lower(page); at += segment_size(page + at))
    {
        size_t first = out->count;

        TRY(decode_segment(page + at, page_lower(page) - at, out));
        if (first > 0 && tid_number(out->tids[first]) <= tid_number(out->tids[first - 1]))
            return fail(ERR_DAMAGE, "posting list does not ascend");
    }
    return OK;
}

static Status
decode_pending(const uint8_t *page, GinTids *out)
{
    for (OffsetNumber number = 1; number <= page_max_offset(page); number++)
    {
        Tid tid = index_tuple_tid(page_item(page, number));

        out->tids[out->count++] = tid;
        if (!(gin_flags(page) & GIN_LIST_FULLROW) && tid_number(tid) != tid_number(out->tids[0]))
            return fail(ERR_DAMAGE, "pending page ends no row, but holds several");
    }
    return OK;
}

Status
gin_page_tids(const uint8_t *page, GinTids *tids)
{
    tids->count = 0;
    if (gin_flags(page) & GIN_DATA)
        return decode_data_leaf(page, tids);
    if (gin_flags(page) & GIN_LIST)
        return decode_pending(page, tids);
    for (OffsetNumber number = 1, last = page_max_offset(page); number <= last; number++)
    {
        Status status = decode_entry(page_item(page, number), tids);

        if (status != OK)
            return in_context(status, "entry %u", number);
    }
    return OK;
}

static void
remove_from_data_leaf(uint8_t *to, const uint8_t *from, uint32_t block_size, const GinTids *all)
{
    size_t end = GIN_DATA_START;

    memcpy(to, from, block_size);
    memset(to + end, 0, page_special(from) - end);
    if (!(gin_flags(from) & GIN_COMPRESSED))
    {
        /* It stays uncompressed: far-flung TIDs could take more room than they have now. */
        set_count(to, encode_array(to + end, all->tids, all->is_dead, all->count) / TID_SIZE);
        return;
    }
    for (size_t at = end, first = 0; at < page_lower(from); at += segment_size(from + at))
    {
        size_t count = segment_count(from + at);

        end += encode_segment(to + end, all->tids + first, all->is_dead + first, count);
        first += count;
    }
    put_u16(to + PD_LOWER, (uint16_t) end);
}

/* Appends an entry with a new list. False if the page has no room, or it grew past "limit". */
static bool
append_entry(uint8_t *page, const uint8_t *tuple, const Tid *tids, const bool *is_dead,
             size_t limit)
{
    uint8_t rebuilt[(INDEX_SIZE_MASK + 1) * MAX_STEP_BYTES];
    EntryList list = entry_list(tuple);
    Tid field = {index_tuple_tid(tuple).block, 0};
    size_t size = list.start;

    memcpy(rebuilt, tuple, list.start);
    size += list.compressed ? encode_segment(rebuilt + size, tids, is_dead, list.count)
                            : encode_array(rebuilt + size, tids, is_dead, list.count);
    for (size_t i = 0; i < list.count; i++)
        if (!is_dead[i])
            field.offset++;

    size_t old_length = index_tuple_size(tuple);
    uint32_t length =
        (uint32_t) (size <= old_length ? Min(MAXALIGN(size), old_length) : MAXALIGN(size));
    uint8_t *entry =
        length <= Max(limit, old_length) ? page_append_item(page, length, LP_NORMAL) : NULL;

    if (!entry)
        return false;
    memcpy(entry, rebuilt, size);
    put_tid(entry, field);
    index_tuple_set_size(entry, length);
    return true;
}

static void
remove_from_entry_leaf(uint8_t *to, const uint8_t *from, uint32_t block_size, const GinTids *all)
{
    size_t first = 0;

    page_copy_frame(to, from, block_size);
    for (OffsetNumber number = 1, last = page_max_offset(from); number <= last; number++)
    {
        const uint8_t *tuple = page_item(from, number);
        size_t count = entry_list(tuple).count;

        /* Each fits, because none is longer than it was. */
        if (memchr(all->is_dead + first, true, count))
            (void) append_entry(to, tuple, all->tids + first, all->is_dead + first, 0);
        else
            (void) page_append_copy(to, from, number);
        first += count;
    }
}

static void
remove_from_pending(uint8_t *to, const uint8_t *from, uint32_t block_size, const GinTids *all)
{
    OffsetNumber number = 0;
    size_t rows = 0;
    uint64_t previous = 0;

    page_remove_items(to, from, block_size, all->is_dead);
    for (size_t i = 0; i < all->count; i++)
    {
        if (all->is_dead[i])
            continue;
        put_tid(to + page_line(to, ++number).offset, all->tids[i]);
        rows += tid_number(all->tids[i]) != previous;
        previous = tid_number(all->tids[i]);
    }
    set_count(to, gin_flags(from) & GIN_LIST_FULLROW ? rows : 0);
}

void
gin_page_remove(uint8_t *to, const uint8_t *from, uint32_t block_size, const GinTids *tids)
{
    if (gin_flags(from) & GIN_DATA)
        remove_from_data_leaf(to, from, block_size, tids);
    else if (gin_flags(from) & GIN_LIST)
        remove_from_pending(to, from, block_size, tids);
    else
        remove_from_entry_leaf(to, from, block_size, tids);
}

/* Takes live TIDs from "first" on until their segment has "target" bytes. Returns where it ends. */
static size_t
measure_segment(const GinTids *all, size_t first, size_t target, size_t *size)
{
    uint64_t previous = 0;
    size_t end = first;

    for (*size = 0; end < all->count && *size < target; end++)
    {
        uint64_t number = tid_number(all->tids[end]);

        if (all->is_dead[end])
            continue;
        *size += *size == 0 ? SEGMENT_HEADER
                            : (size_t) (70 - __builtin_clzll((number - previous) | 1)) / 7;
        previous = number;
    }
    *size += *size % 2;
    return end;
}

static bool
rewrite_segments(uint8_t *page, const GinTids *all, size_t target)
{
    size_t at = GIN_DATA_START;

    memset(page + at, 0, page_special(page) - at);
    for (size_t first = 0, end, size; first < all->count; first = end)
    {
        end = measure_segment(all, first, target, &size);
        if (at + size > page_upper(page))
            return false;
        at += encode_segment(page + at, all->tids + first, all->is_dead + first, end - first);
    }
    put_u16(page + PD_LOWER, (uint16_t) at);
    return true;
}

static bool
rewrite_entry_leaf(uint8_t *to, const uint8_t *from, uint32_t block_size, const GinTids *all)
{
    /* The server needs room for three on a page. */
    size_t room =
        block_size - MAXALIGN(PAGE_HEADER_SIZE + 3U * LINE_POINTER_SIZE) - GIN_SPECIAL_SIZE;
    size_t limit = Min(room / 3, INDEX_SIZE_MASK) / 8 * 8;
    size_t first = 0;

    page_copy_frame(to, from, block_size);
    for (OffsetNumber number = 1, last = page_max_offset(from); number <= last; number++)
    {
        const uint8_t *tuple = page_item(from, number);
        size_t count = entry_list(tuple).count;

        if (count == 0 ? !page_append_copy(to, from, number)
                       : !append_entry(to, tuple, all->tids + first, all->is_dead + first, limit))
            return false;
        first += count;
    }
    return true;
}

bool
gin_page_rewrite(uint8_t *to, const uint8_t *from, uint32_t block_size, const GinTids *tids)
{
    if (gin_flags(from) & GIN_COMPRESSED)
    {
        /* Longer segments save headers. */
        memcpy(to, from, block_size);
        for (size_t target = USUAL_SEGMENT; target <= block_size; target *= 2)
            if (rewrite_segments(to, tids, target))
                return true;
        return false;
    }
    if (!(gin_flags(from) & (GIN_DATA | GIN_LIST)))
        return rewrite_entry_leaf(to, from, block_size, tids);
    gin_page_remove(to, from, block_size, tids);
    return true;
}

BlockNumber
gin_data_child(const uint8_t *page, unsigned index)
{
    /* A downlink starts as a TID does, with the two halves of a block number. */
    return get_tid(page + GIN_DATA_START + (size_t) index * GIN_DOWNLINK_SIZE).block;
}

void
gin_data_remove_child(uint8_t *page, unsigned index)
{
    size_t left = gin_count(page) - 1U;
    size_t at = GIN_DATA_START + (size_t) index * GIN_DOWNLINK_SIZE;
    size_t end = GIN_DATA_START + left * GIN_DOWNLINK_SIZE;

    memmove(page + at, page + at + GIN_DOWNLINK_SIZE, end - at);
    memset(page + end, 0, page_special(page) - end);
    set_count(page, left);
    put_u16(page + PD_LOWER, (uint16_t) end);
    put_u16(page + PD_UPPER, page_special(page));
}

void
gin_page_delete(uint8_t *page)
{
    unsigned flags = gin_flags(page) & GIN_LIST ? 0 : gin_flags(page);

    put_u16(page + page_special(page) + GIN_FLAGS, (uint16_t) (flags | GIN_DELETED));
    /* The XID that readers must have outlived. There are none, and no XID never wraps around. */
    put_u32(page + PD_PRUNE_XID, INVALID_XID);
}
