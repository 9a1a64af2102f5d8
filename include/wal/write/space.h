/* The segment files that a run's WAL goes into. */
#ifndef WAL_WRITE_SPACE_H
#define WAL_WRITE_SPACE_H

#include "files/files.h"
#include "format/wal.h"
#include "undo/log.h"

#define WAL_STATUS_DIRECTORY WAL_DIRECTORY "/archive_status"

/* Of a file that can be archived, as MAX_XFN_CHARS. */
#define WAL_LONGEST_NAME 40
#define WAL_STATUS_PATH_SIZE (sizeof(WAL_STATUS_DIRECTORY "/.ready") + WAL_LONGEST_NAME)

/* How far the WAL can reach if a run whose records end at "next" finishes there. */
Lsn wal_finishing_limit(const WalFormat *format, Lsn next);

/* Saves what writing from "from" to "to" overwrites or creates, status files included. */
MUST_USE Status wal_space_save(UndoLog *undo, const WalFormat *format, Lsn from, Lsn to);

/* Makes sure that each segment of that stretch exists in full. */
MUST_USE Status wal_space_reserve(Files *files, const WalFormat *format, Lsn from, Lsn to);

/* Wipes what an interrupted run left from "from" on: pages, .ready files, a half-made segment. */
MUST_USE Status wal_space_erase(Files *files, const Cluster *cluster, const WalFormat *format,
                                Lsn from);

/* For a file of pg_wal that is named so. */
void wal_done_path(const char *name, char path[WAL_STATUS_PATH_SIZE]);

/*
 * Before a run's first record at "from": removes, durably, the .done file of each segment that is
 * yet to be filled. From then on such a file can be believed.
 */
MUST_USE Status wal_space_unmark_done(Files *files, const Cluster *cluster, const WalFormat *format,
                                      Lsn from);

/* Of a segment that was filled: whether it is marked as done, or gone. */
MUST_USE Status wal_space_is_archived(const Cluster *cluster, const WalFormat *format,
                                      WalSegment segment, bool *is_archived);

/* Gives each segment that was filled its .ready file, if it is not archived yet. */
MUST_USE Status wal_space_mark_ready(Files *files, const Cluster *cluster, const WalFormat *format,
                                     Lsn from, Lsn to);

/*
 * For a run whose WAL began at "start", and has now gone on from "from" to "to": syncs the segments
 * that this has left well behind, and lets the kernel forget them.
 */
MUST_USE Status wal_space_retire(Files *files, const WalFormat *format, Lsn start, Lsn from,
                                 Lsn to);

/*
 * If a segment is missing between "from" and a checkpoint, removes the ones before it that no
 * archiver waits for. pg_control must durably name that checkpoint.
 */
MUST_USE Status wal_space_close_gap(Files *files, const Cluster *cluster, const WalFormat *format,
                                    Lsn from, Lsn checkpoint_at);

#endif
