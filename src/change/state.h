/* The state of a run, shared by the files that implement change.h. */
#ifndef CHANGE_STATE_H
#define CHANGE_STATE_H

#include <pthread.h>

#include "archive_state.h"
#include "change/change.h"
#include "journal/journal.h"
#include "undo/log.h"
#include "wal/write/log.h"
#include "wal/write/xid_log.h"

typedef struct PageWriter PageWriter;
typedef struct DryLog DryLog;

struct Change
{
    Lifecycle *lifecycle;
    Cluster *cluster; /* the life cycle's */
    ChangeOptions options;
    char *journal_directory; /* what the options point to */
    bool resumed;
    Files *files;
    UndoLog *undo; /* or NULL */
    Journal *journal;
    char journal_path[FENCE_PATH_SIZE]; /* empty until there may be a file */
    RunInfo info;
    Control control; /* as before the run, but for the oldest XID and multixact */
    WalFormat wal_format;
    VEC(char *) copying_directories; /* where an overwrite needs free space */
    unsigned nworkers;
    PageWriter **writers;
    PageIO **ios;
    DryLog *dry_log;             /* or NULL */
    _Atomic uint64_t wal_excess; /* as in ChangeSummary */

    /* Orders the commits, and guards what follows. */
    void *map_sizes; /* of a dry run: a search tree, under the lock. See map_sizes.c */
    int64_t map_blocks_added;

    pthread_mutex_t lock;
    bool broken;     /* the files may be behind the journal: only resume can go on */
    Status breakage; /* why, if that came about in this process */
    RunState state;
    bool touched; /* a file of the cluster's grew or went, whether or not a page changed */
    bool left_out_map_pages;    /* for lack of room */
    bool deferred_wal_is_empty; /* no page has changed since this process deferred the WAL */
    bool has_headroom;          /* for a resumed run: headroom_survey() has passed */
    Lsn wal_saved_until;        /* in the undo file */
    FullXid xids_saved_until;   /* likewise */
    WalSegment claimed_first;   /* the segments that wal_room_claim() has made */
    WalSegment claimed_end;
    WalArchive archive;
    uint64_t switch_bytes; /* for the summary */
    uint64_t pages_written;
    unsigned applying; /* batches that are in the journal and not yet all in the files */
    pthread_cond_t applied;
};

/* Takes the time for the run's commits, and decides whether it opens with a restore point. */
void change_plan_opening(Change *change);

/* Buffers that one worker reuses for each commit. All zeros is an empty one. */
typedef struct CommitSpace
{
    PackedBatch packed;
    Bytes wal;
} CommitSpace;

void commit_space_free(CommitSpace *space);

/* Compresses a batch. This takes no lock. */
MUST_USE Status commit_prepare(const Change *change, Batch *batch, CommitSpace *space);

/* Then makes it take effect. On failure it took none, unless that has left the run broken. */
MUST_USE Status commit_prepared(Change *change, Batch *batch, CommitSpace *space);

/* Commits a batch without steps: that makes every check, and reserves room for the checkpoint. */
MUST_USE Status commit_nothing(Change *change);

/* Writes a job's pages, none of them logged, straight to their files. */
MUST_USE Status commit_unjournalled(Change *change, const Batch *batch);

/* Applies a batch from the journal again. Without "with_wal" its XIDs are used up all the same. */
MUST_USE Status replay_batch(Change *change, Batch *batch, CommitSpace *space, bool with_wal);

/* Syncs the undo file, with the WAL up to "wal_end" and the logs of these XIDs saved in it. */
MUST_USE Status commit_save_ahead(Change *change, Lsn wal_end, XidRange xids);

/* Those that a table's logging may take, with the commit that opens the run. */
XidRange commit_xids_ahead(const Change *change);

/* Saves change->state and empties the journal. No batch may be on its way into the files. */
MUST_USE Status commit_state(Change *change);

/* Under the lock: notes in the dry log, if there is one, what a batch leaves to be logged later. */
MUST_USE Status dry_log_batch(Change *change, const Batch *batch);

/* Advances the WAL by what that has of a fork, from block "first" on. */
void dry_log_count(Change *change, const Fork *fork, BlockNumber first);
void dry_log_end(Change *change);

/* Notes the file systems that copy on write, and refuses a new run if one has too little room. */
MUST_USE Status headroom_survey(Change *change);

/* Refuses a batch whose overwrites might not fit, if the run can stop before it. */
MUST_USE Status headroom_check(const Change *change, const Batch *batch);

/* Whether, with the run's checkpoint there, the archive would get some of the run but not all. */
bool wal_switch_is_wanted(const Change *change, Lsn checkpoint_at);

/* Says whether a switch is to follow the run's records. If so, all that it needs is allocated. */
MUST_USE Status wal_switch_prepare(Change *change, Lsn records_end, bool *switches);

/* Raises the fence in PG_VERSION, holds the PID file, and finds or makes room for the journal. */
MUST_USE Status journal_place(Change *change, const char *command);

/* For a dry run: refuses if journal_place() is sure to. */
MUST_USE Status journal_place_foresee(const Change *change, const Bytes *request);

/* For page writers whose batches must fit into "journal_bytes". */
MUST_USE Status page_writers_create(Change *change, size_t journal_bytes);

/* Changes that size. They must be flushed. */
void page_writers_fit(Change *change, size_t journal_bytes);

/* The most pages of a batch that fits into so many bytes of the journal, and into the WAL's ring.
 */
size_t page_writers_most_pages(const Change *change, size_t journal_bytes);

/* Lets one that is flushed take batches of so many pages. With 0, they are as usual again. */
void page_writer_widen(Change *change, unsigned worker, size_t pages);

/*
 * What is put between these two enters one batch, or none unless "status" is OK. It may have
 * "count" steps in all, and each part of it begins with page_writer_turn_to().
 */
MUST_USE Status page_writer_begin_whole(PageIO *io, size_t count);
void page_writer_turn_to(PageIO *io, const TableScope *table);
MUST_USE Status page_writer_end_whole(Change *change, unsigned worker, Status status,
                                      BatchRef *last_batch);

/* Waits for the commits that are under way, and starts no other. */
MUST_USE Status page_writers_wait(Change *change);
void page_writers_free(Change *change);

#endif
