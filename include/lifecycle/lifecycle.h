/*
 * What a run does between lock and unlock. Every command that changes a cluster takes these steps
 * in this order, and nothing else takes the lock or writes a fence:
 *
 *   lifecycle_open            lock, and refuse a cluster that someone else may be using
 *       the command's own checks. A refusal up to here, and a dry run, leave no trace
 *   lifecycle_fence_version   from here on no server starts
 *   lifecycle_hold_pid_file   proves that none had started just before
 *   lifecycle_fence_control   keeps the server's tools out too; only if pages are to change
 *       the command's work
 *   lifecycle_lift_control    the run takes effect
 *   lifecycle_lift_version    a server may start
 *   lifecycle_close           unlock
 *   lifecycle_outcome         what the exit status says
 *
 * A run that cannot make the cluster whole leaves out the two that lift. The run that finishes it
 * calls lifecycle_adopt() for the fences that it finds. docs/internals/run.md has the reasons.
 */
#ifndef LIFECYCLE_LIFECYCLE_H
#define LIFECYCLE_LIFECYCLE_H

#include "lifecycle/fence.h"
#include "lifecycle/lock.h"

/* Each includes the one before it. A fence counts from the first attempt to write it. */
typedef enum FenceLevel
{
    FENCE_NONE,
    FENCE_VERSION,
    FENCE_CONTROL
} FenceLevel;

/* In the order of the exit statuses. */
typedef enum Outcome
{
    OUTCOME_DONE,
    OUTCOME_REFUSED, /* nothing was changed */
    OUTCOME_PARTIAL,
    OUTCOME_UNFINISHED, /* the cluster is fenced */
    OUTCOME_STILL_DOWN  /* rescue did no harm, but the server cannot start yet */
} Outcome;

/* Starts as all zeros. Others only read it. */
typedef struct Lifecycle
{
    Cluster *cluster;
    ClusterLock *lock;
    const struct Lifecycle *outer; /* as in ChangeOptions */
    bool dry_run;
    FenceLevel fence;           /* what this run has to lift */
    bool began_lift;            /* has tried to put the version back */
    FenceNote note;             /* the last that it wrote */
    const FenceNote *next_note; /* as from lifecycle_hand_over() */
    char owed[FENCE_PATH_SIZE]; /* as from lifecycle_note_owed(); or empty */
} Lifecycle;

/*
 * Changes no byte. Even on failure, end it with lifecycle_close(); until then "cluster" is there if
 * the directory could be read.
 */
MUST_USE Status lifecycle_open(Lifecycle *lifecycle, const char *data_directory,
                               const ChangeOptions *options);

/*
 * For a fenced cluster: which run left it so. If that ended while it wrote or removed its note,
 * *found is false, and the note all zeros. ERR_DAMAGE if the note is lost though pg_control is
 * fenced, which no crash brings about.
 */
MUST_USE Status lifecycle_read_note(const Lifecycle *lifecycle, FenceNote *note, bool *found);

/* Makes the fences of an interrupted run this one's to lift. Writes nothing. */
void lifecycle_adopt(Lifecycle *lifecycle, FenceLevel fence);

/*
 * For a run that is to be followed by another: lifecycle_lift_version() then leaves that one's
 * note, which must outlive the life cycle, as if it had been interrupted.
 */
void lifecycle_hand_over(Lifecycle *lifecycle, const FenceNote *next_note);

/* Raises the fence in PG_VERSION, or replaces its note. ERR_USAGE if the note does not fit. */
MUST_USE Status lifecycle_fence_version(Lifecycle *lifecycle, Files *files, const FenceNote *note);

/* Gives the note that stands this FENCE_OWED list, and also the one that is to follow it. */
MUST_USE Status lifecycle_note_owed(Lifecycle *lifecycle, Files *files, FenceNote *standing,
                                    const char *list);

/* ERR_REFUSED if a server has made its own since the lock was taken. */
MUST_USE Status lifecycle_hold_pid_file(Lifecycle *lifecycle);

/* ERR_REFUSED, before any change, if pg_control is not cluster->control any more. */
MUST_USE Status lifecycle_fence_control(Lifecycle *lifecycle, Files *files);

/* All that "control" speaks of must be synced. Does nothing unless pg_control is fenced. */
MUST_USE Status lifecycle_lift_control(Lifecycle *lifecycle, Files *files,
                                       const uint8_t control[CONTROL_SIZE]);

/* Removes the PID file and the last fence. It may be tried again after a failure. */
MUST_USE Status lifecycle_lift_version(Lifecycle *lifecycle, Files *files);

/* Unlocks, and frees the cluster. A fence that stands stays. */
MUST_USE Status lifecycle_close(Lifecycle *lifecycle);

/* Of a run that ended with "error", or OK, and may have left some of its work undone. */
Outcome lifecycle_outcome(const Lifecycle *lifecycle, Status error, bool changed, bool left_work);

#endif
