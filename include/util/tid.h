/* Tuple identifiers. They live here because tidstore/ and bufsim/ know nothing of page formats. */
#ifndef UTIL_TID_H
#define UTIL_TID_H

#include <stdint.h>

typedef uint32_t BlockNumber;
typedef uint16_t OffsetNumber; /* of a line pointer, from 1 */

#define INVALID_BLOCK ((BlockNumber) 0xFFFFFFFF)

typedef struct Tid
{
    BlockNumber block;
    OffsetNumber offset;
} Tid;

/* From "first" up to, but without, "end". */
typedef struct BlockRange
{
    BlockNumber first;
    BlockNumber end;
} BlockRange;

#endif
