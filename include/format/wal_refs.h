/* Which relation files a WAL record names. */
#ifndef FORMAT_WAL_REFS_H
#define FORMAT_WAL_REFS_H

#include "format/wal.h"

/* A block reference for each possible ID, and one file in the record's own data. */
#define WAL_MAX_REFS 34

typedef struct WalRef
{
    RelLocator locator;
    ForkNumber fork;
    uint64_t blocks; /* that the fork has at least after replay */
} WalRef;

typedef struct WalRefs
{
    WalRef refs[WAL_MAX_REFS];
    size_t count;
    bool moves_files; /* it changes a relation map, a database or a tablespace */
    bool unknown;     /* it is an extension's, and its data may name any file */
} WalRefs;

/*
 * Of a whole record, at least a header long. False if its parts do not add up. The files that the
 * end of a transaction drops are left out: replay does not mind if they are gone.
 */
bool wal_record_refs(const Version *version, const uint8_t *record, uint32_t length, WalRefs *refs);

#endif
