/*
 * A job: work on one table that leaves it invalid on the way, and so must be finished once it has
 * begun, by this process or by resume. The journal keeps its description, and with each batch a
 * cursor that says how far it has got. Both are opaque here.
 *
 * A job uses the first worker only, and no other may be at work.
 */
#ifndef CHANGE_JOB_H
#define CHANGE_JOB_H

#include "change/change.h"
#include "change/journal_format.h"

/* The blocks of a fork from "first" on. */
typedef struct ForkTail
{
    RelLocator locator;
    ForkNumber fork;
    BlockNumber first;
} ForkTail;

/*
 * Saves to the undo file, beforehand, all that the job may change and the stretch of WAL that it
 * may take. A full undo disk then stops the run before the job, and never within it.
 */
MUST_USE Status job_cover(Change *change, const ForkTail *tails, size_t count, uint64_t wal_bytes);

/* "debt" is NULL if the table is not to be logged. */
MUST_USE Status job_begin(Change *change, const JobNote *note, const WalDebt *debt);

/* The cursor holds for all that was put so far, and commits with it. This never commits. */
void job_advance(Change *change, const uint8_t cursor[CURSOR_SIZE]);

/* The table is valid again. Logs it, if that is owed. */
MUST_USE Status job_end(Change *change);

/* The one that a resumed run was in, or NULL. */
const JobNote *job_unfinished(const Change *change);

/* For a dry run, which cannot read back so much: counts pages and WAL as if they were written. */
void job_pretend(Change *change, uint64_t pages, uint64_t wal_bytes);

/*
 * A file beside a relation's, for pages that will replace those of its main fork. It is no part of
 * the cluster, so it is not journalled.
 */
typedef struct Scratch
{
    Change *change;
    char path[REL_PATH_SIZE + 24];
} Scratch;

Scratch scratch_beside(Change *change, RelLocator locator);
MUST_USE Status scratch_create(const Scratch *scratch);
MUST_USE Status scratch_write(const Scratch *scratch, BlockNumber block, const uint8_t *page);
MUST_USE Status scratch_sync(const Scratch *scratch);

/* Reads pages back, and verifies them. */
MUST_USE Status scratch_read(const Scratch *scratch, BlockNumber first, BlockNumber count,
                             uint8_t *pages);

/* An absent one is no error. */
MUST_USE Status scratch_remove(const Scratch *scratch);

#endif
