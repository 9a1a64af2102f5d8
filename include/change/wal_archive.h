/*
 * --wal=archive: each segment that a run fills is archived and then reused, so its WAL needs the
 * room of a few segments however long it is. docs/internals/followers.md has the reasons.
 *
 * Once archiving has failed it is not tried again. The run is asked to stop, and writes the WAL
 * that it still owes as --wal=write would.
 */
#ifndef CHANGE_WAL_ARCHIVE_H
#define CHANGE_WAL_ARCHIVE_H

#include "change/change.h"
#include "util/monitor.h"

/* For a run that has begun: hands over the WAL that was waiting before it. */
MUST_USE Status wal_archive_begin(Change *change, const Monitor *monitor);

/*
 * For a run that is repaired: goes on as these options say, whose strings must outlive it. If that
 * cannot be done and "was_asked" of resume, this refuses and the run stays fenced.
 */
MUST_USE Status wal_archive_resume(Change *change, const ChangeOptions *options, bool was_asked,
                                   const Monitor *monitor);

/* For a run that is repaired: it began with --wal=archive, whatever it goes on with. */
void wal_archive_note_earlier(Change *change);

/* Whether the run takes segments from pg_wal, which a standby then cannot stream. */
bool wal_archive_reuses(const Change *change);

#endif
