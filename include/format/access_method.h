/* The access methods whose pages this program knows. */
#ifndef FORMAT_ACCESS_METHOD_H
#define FORMAT_ACCESS_METHOD_H

typedef enum AccessMethod
{
    AM_UNKNOWN,
    AM_HEAP,
    AM_BTREE,
    AM_HASH,
    AM_GIST,
    AM_SPGIST,
    AM_GIN,
    AM_BRIN,
    AM_BLOOM
} AccessMethod;

#endif
