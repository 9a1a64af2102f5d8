/*
 * Hands the files of pg_wal to the archive or to a spool, oldest first, and gives the segments that
 * have left new names, as the server's archiver and checkpointer do between them.
 *
 * All that it knows is in pg_wal, so a later process goes on where this one was killed:
 *
 *   no status file, or ".ready"   the segment is still to be handed over
 *   ".done"                       it has been, and is never written again under this name
 *   no segment                    it has been, and was then reused
 *
 * Each step is durable before the next. One thread at a time.
 */
#ifndef WAL_WRITE_HANDOVER_H
#define WAL_WRITE_HANDOVER_H

#include "files/files.h"
#include "format/wal.h"
#include "util/compress.h"
#include "util/monitor.h"

typedef struct Handover Handover;

/* It borrows its strings. */
typedef struct HandoverPlan
{
    const char *command; /* or NULL, for the spool */
    const char *spool_directory;
    CodecKind codec;
    bool no_sync;
    Lsn start;     /* the end of the WAL before the run */
    uint64_t kept; /* so many segments behind the one being written are not reused */
} HandoverPlan;

/* Lists what waits, and changes nothing. It is to be closed in any case; NULL is allowed. */
MUST_USE Status handover_create(const Cluster *cluster, const HandoverPlan *plan,
                                Handover **handover);
MUST_USE Status handover_close(Handover *handover);

/* Before the first change, and while no other thread reads the environment. */
MUST_USE Status handover_open(Handover *handover, Files *files, const Monitor *monitor);

/* Whether a file waits, with the WAL's end there. */
bool handover_is_due(const Handover *handover, Lsn end);

/*
 * Hands over the oldest such file. The WAL before "end" must be synced, and never be written again.
 * After a failure the file still waits.
 */
MUST_USE Status handover_next(Handover *handover, Lsn end);

/* Turns segments that have left into those that are missing from "from" to "to", while they last.
 */
MUST_USE Status handover_reuse(Handover *handover, Lsn from, Lsn to);

/* Removes those of the run's that could be reused, up to where its checkpoint begins. */
MUST_USE Status handover_remove_reusable(Handover *handover, Lsn checkpoint_at);

/* How many of the segments up to the one at "end" can be reused some time. */
uint64_t handover_held(const Handover *handover, Lsn end);

/* Where the oldest segment of this timeline began that was reused or removed, or UINT64_MAX. */
Lsn handover_oldest_taken(const Handover *handover);

/* The files that this process has handed over. */
uint64_t handover_count(const Handover *handover);

/* Those that still wait, since the command has reported success without using any file. */
uint64_t handover_count_unread(const Handover *handover);

/* The name of the one on which the command has failed, or NULL. */
const char *handover_failed_on(const Handover *handover);

#endif
