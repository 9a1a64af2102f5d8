/*
 * Reads the contents of a real pool: pg_prewarm's autoprewarm.blocks, or pg_buffercache as CSV, as
 * COPY text or as psql prints it, also after a spreadsheet has saved it again.
 */
#ifndef BUFSIM_SNAPSHOT_H
#define BUFSIM_SNAPSHOT_H

#include <stdio.h>

#include "bufsim/scenario.h"

/* All zeros is an empty one. */
typedef struct Snapshot
{
    uint64_t most_rows; /* the caller's limit, or 0 */

    CachedPages pages; /* by relation, fork and block */
    uint32_t nbuffers; /* the least that the pool had */
    bool has_buffer_ids;

    /* pg_buffercache takes no global lock, so a page that moved meanwhile can be there twice. */
    uint64_t repeated_pages;
    uint32_t first_repeated_line;
} Snapshot;

/* An error names the line, but not the file. The pages are the caller's to free in any case. */
MUST_USE Status snapshot_read(FILE *file, Snapshot *snapshot);

#endif
