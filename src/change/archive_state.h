/* The part of a run's state that belongs to --wal=archive, and what the other files ask of it. */
#ifndef CHANGE_ARCHIVE_STATE_H
#define CHANGE_ARCHIVE_STATE_H

#include "change/change.h"
#include "wal/write/handover.h"

/* All zeros if the run has never been in that mode. */
typedef struct WalArchive
{
    Handover *handover;
    const Monitor *monitor;
    Status failure;
    uint64_t kept;   /* segments behind the current one that may not be reused */
    uint64_t lacked; /* what wal_archive_saves_room() said at first */
    bool saves_room;
    bool spool_is_beside; /* on the WAL's file system, where it takes the room that it frees */
    bool is_open;
    bool was_used; /* by the process that began the run */
} WalArchive;

/* Makes the checks that can refuse. The end of the WAL before the run must be known. */
MUST_USE Status wal_archive_plan(Change *change);

/* The most page images that one batch may hold, since the room for WAL is counted on that. */
size_t wal_archive_batch_bytes(const Change *change);

/* If it does: the WAL can go on for ever once so many segments follow the current one. */
bool wal_archive_saves_room(const Change *change, uint64_t *lacking);

/* These three are called under the lock, or while no worker is at work. */
bool wal_archive_is_due(const Change *change);

/* While the journal is empty. A failure is kept for the end, and asks the run to stop. */
void wal_archive_hand_over(Change *change);

/* Provides what it can of the segments from the WAL's end "from" up to "to". */
MUST_USE Status wal_archive_reuse(Change *change, Lsn from, Lsn to);

/* Around the run's checkpoint. The second is also for a resumed run that had written it. */
MUST_USE Status wal_archive_before_seal(Change *change);
MUST_USE Status wal_archive_after_seal(Change *change);

/* A place before which this process has taken no segment from pg_wal, at "latest" or earlier. */
Lsn wal_archive_untouched_before(const Change *change, Lsn latest);

MUST_USE Status wal_archive_close(Change *change, bool is_fenced, ArchiveSummary *summary);

#endif
