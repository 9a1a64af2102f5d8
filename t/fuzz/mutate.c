/* Mutations of pages. Most of a page is payload that no parser reads, so they aim. */
#include "../unit/tap.h"
#include "format/page.h"
#include "fuzz.h"

#define WINDOW 16

static uint32_t
some_place(Rng *rng, const uint8_t *page, uint32_t size)
{
    uint32_t lines = Min(page_max_offset(page), (size - PAGE_HEADER_SIZE) / LINE_POINTER_SIZE);
    OffsetNumber number = (OffsetNumber) (1 + rng_below(rng, Max(lines, 1)));
    uint32_t item = page_line(page, number).offset;
    const uint32_t places[] = {
        PD_FLAGS + rng_below(rng, 14),
        PAGE_HEADER_SIZE + rng_below(rng, 64),
        PAGE_HEADER_SIZE + (number - 1U) * LINE_POINTER_SIZE + rng_below(rng, LINE_POINTER_SIZE),
        item + rng_below(rng, 8),
        item + rng_below(rng, 24),
        item + rng_below(rng, 192),
        item + page_line(page, number).length - 1 - rng_below(rng, 24),
        size - 1 - rng_below(rng, 8),
        size - 1 - rng_below(rng, 16),
        rng_below(rng, size),
    };
    uint32_t place = places[rng_below(rng, lengthof(places))];

    return place < size ? place : rng_below(rng, size);
}

static void
mutate_window(uint8_t *bytes, size_t length)
{
    uint8_t window[WINDOW];

    memcpy(window, bytes, length);
    memcpy(bytes, window, LLVMFuzzerMutate(window, length, length));
}

void
mutate_pages(uint8_t *pages, size_t length, size_t page_size, unsigned seed)
{
    Rng rng = {seed};
    uint32_t count = (uint32_t) (length / page_size);
    uint8_t *page = pages + rng_below(&rng, count) * page_size;
    const uint8_t *other = pages + rng_below(&rng, count) * page_size;
    uint32_t at = some_place(&rng, page, (uint32_t) page_size);
    uint32_t from = some_place(&rng, other, (uint32_t) page_size);
    uint8_t *word = page + at - at % 2;

    switch (rng_below(&rng, 16))
    {
        case 0:
            if (rng_below(&rng, 4) == 0)
                memset(page, 0, page_size);
            else
                memmove(page, other, page_size);
            break;
        case 1:
        case 2:
        case 3:
            put_u16(word, (uint16_t) rng_below(&rng, count + 2));
            break;
        case 4:
        case 5:
            put_u16(word, (uint16_t) (get_u16(word) + rng_below(&rng, 17) - 8));
            break;
        case 6:
            memmove(page + at - at % 4, other + from - from % 4, 4);
            break;
        case 7:
            memset(page + at - at % 4, rng_below(&rng, 2) ? 0xFF : 0, 4);
            break;
        case 8:
        case 9:
        case 10:
        case 11:
            page[at] ^= (uint8_t) (1U << rng_below(&rng, 8));
            break;
        default:
            mutate_window(page + at, Min((size_t) WINDOW >> rng_below(&rng, 4), page_size - at));
    }
}
