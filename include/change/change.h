/*
 * A run that changes a cluster, from its fence to its checkpoint. This is where a dry run is
 * decided: it takes the same calls and counts the same pages and WAL, but touches no file.
 */
#ifndef CHANGE_CHANGE_H
#define CHANGE_CHANGE_H

#include "format/restore_point.h"
#include "format/wal.h"
#include "journal/batch.h"
#include "lifecycle/lifecycle.h"
#include "storage/pageio.h"

typedef struct Change Change;

/* The life cycle must be open, and outlive it. Even on failure, end it with change_finish(). */
MUST_USE Status change_create(Lifecycle *lifecycle, const ChangeOptions *options, unsigned nworkers,
                              Change **change);

/*
 * For a cluster that is shut down: finds the end of its WAL, and makes the checks that can refuse.
 */
MUST_USE Status change_prepare(Change *change);

/*
 * Raises the fences. "request" is kept in the journal for change_resume(), with room for the note
 * of a table that has so many indexes.
 */
MUST_USE Status change_begin(Change *change, const char *command, const Bytes *request,
                             size_t most_indexes);

/* Of a job, or of a table whose WAL is deferred. A run that an older release began has room for 64.
 */
size_t change_most_indexes(const Change *change);

/* A dry run that has begun where a prepared or resumed run stands. It too must be finished. */
MUST_USE Status change_rehearse(const Change *change, Change **rehearsal);

typedef struct Resumed
{
    const Bytes *request;  /* NULL if the run cannot go on: it had not begun, or had ended */
    const Bytes *recorded; /* the same, also if it has only to end */
    bool had_begun;
    Status undo_error; /* why its undo file could not be continued; the caller owns it */
} Resumed;

/*
 * For a fenced cluster: makes it whole from the journal, and leaves the run as change_begin()
 * would, with cluster->control as it was before the run. "note" is NULL if only part of it was
 * written. A job that it was in, or a table still to be logged, is the caller's to finish.
 */
MUST_USE Status change_resume(Change *change, const FenceNote *note, Resumed *resumed);

bool change_is_dry(const Change *change);

/* Whether pages are logged for standbys. */
bool change_writes_wal(const Change *change);

/* Whether a map could not grow for lack of room. All must be flushed. */
bool change_left_out_map_pages(const Change *change);

/* Whether all that was put has taken effect. */
bool change_is_flushed(const Change *change);

/* The change must be flushed. */
WalEnd change_wal_end(const Change *change);

/* One for each worker. */
PageIO **change_page_writers(Change *change);

/* Some adjoining workers, on one table. */
typedef struct WorkerRange
{
    unsigned first;
    unsigned count;
} WorkerRange;

/* What they put from now on belongs to this table. */
void change_enter(Change *change, WorkerRange worker_range, const TableScope *table);

/* Lowers "newest_removed" for the rest of the table that this worker is in. */
void change_narrow_conflict(PageIO *io, FullXid newest);

/* Names the last batch that holds a table's changes. */
typedef struct BatchRef
{
    unsigned worker;
    uint64_t batch; /* 0 if the table was not changed */
} BatchRef;

/* Ends the table. Unless "keep", what has not yet reached the journal is forgotten. */
MUST_USE Status change_leave(Change *change, WorkerRange worker_range, bool keep,
                             BatchRef *last_batch);

/* For the last batch that the first worker committed. */
BatchRef change_last_batch(const Change *change);

/* Whether that batch is known to have taken effect. No worker may be at work. */
bool change_batch_committed(const Change *change, BatchRef last_batch);

/* Commits what every worker has pending. No worker may be at work. */
MUST_USE Status change_flush(Change *change);

/*
 * Flushes and syncs, since a file system may not hand out the blocks of a truncation before that.
 */
MUST_USE Status change_make_durable(Change *change);

/* lifecycle_note_owed(), for a run that is fenced. */
MUST_USE Status change_note_owed(Change *change, FenceNote *standing, const char *list);

/* ERR_UNSUPPORTED for a fork that the page writers would refuse for its hard links. */
MUST_USE Status change_check_links(const Change *change, const Fork *fork);

/* For a resumed run that was begun with --allow-hard-links. */
void change_allow_hard_links(Change *change);

/*
 * Advances the oldest XID and multixact of the final checkpoint. Invalid or older ones are ignored.
 */
MUST_USE Status change_advance_oldest(Change *change, Xid xid, Oid xid_database, MultiXactId multi,
                                      Oid multi_database);

typedef struct ArchiveSummary
{
    bool is_used;
    bool saves_room;
    uint64_t new_segments; /* if so, the most that the run adds after the one in which it began */
    uint64_t files;        /* that this process has archived or spooled */
    uint64_t unread_files; /* that still wait, though the command has succeeded */
    Status failure;        /* the caller owns it */
} ArchiveSummary;

typedef struct ChangeSummary
{
    bool changed;
    bool touched; /* the files differ, if only by a spare segment or an empty map page */
    bool left_out_map_pages;
    bool skips_wal;
    bool copies_on_write;
    uint64_t pages_written;
    Lsn wal_start;
    uint64_t wal_bytes;
    uint64_t switch_bytes;    /* of those, what a segment switch at the end has passed over */
    uint64_t wal_excess;      /* of those, about what a dry run has counted too much */
    bool archive_ends_within; /* it gets the run's last segment only at the server's next switch */
    uint64_t undo_bytes;
    Checkpoint checkpoint; /* the one that pg_control has now */
    RestorePoint restore_point;
    ArchiveSummary archive;
} ChangeSummary;

/*
 * Ends the run in whatever state it is, if that can be done: pending batches are forgotten, a run
 * that changed anything gets its checkpoint, and the fences are lifted. Frees the change. If the
 * run "failed" and changed nothing, its undo file is removed.
 */
MUST_USE Status change_finish(Change *change, bool failed, ChangeSummary *summary);

#endif
