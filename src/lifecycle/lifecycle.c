/*
 * The steps of a run from lock to unlock, in their order. lock.c and fence.c know how each is done;
 * this file knows when it may be, and what is left to take down.
 */
#include "lifecycle/lifecycle.h"

#include <stdio.h>

#include "cluster/footprint.h"
#include "lifecycle/after_file.h"
#include "steps.h"
#include "util/assert.h"

static bool
may_write(const Lifecycle *lifecycle)
{
    return lifecycle->lock && !lifecycle->dry_run;
}

Status
lifecycle_open(Lifecycle *lifecycle, const char *data_directory, const ChangeOptions *options)
{
    Assert(!lifecycle->cluster);
    lifecycle->outer = options->outer;
    lifecycle->dry_run = options->dry_run;
    TRY(cluster_open(data_directory, &lifecycle->cluster));
    if (lifecycle->outer)
    {
        /* The fence that stands is the rescue's, and no sign of an interrupted run. */
        Assert(lifecycle->dry_run || lifecycle->outer->fence == FENCE_VERSION);
        lifecycle->lock = lifecycle->outer->lock;
        lifecycle->cluster->fenced = false;
    }
    else
        TRY(cluster_lock_take(lifecycle->cluster, options, &lifecycle->lock));
    TRY(require_usable_control(lifecycle->cluster));
    TRY(after_file_check(lifecycle->cluster, options));

    /* A run within another must not measure anew: the outer one has changed files by then. */
    Footprint *before = options->footprint;
    if (before && !before->is_measured && !before->lacked_memory && !options->dry_run)
        *before = footprint_measure(lifecycle->cluster);
    return OK;
}

Status
lifecycle_read_note(const Lifecycle *lifecycle, FenceNote *note, bool *found)
{
    Status status = fence_read(lifecycle->cluster, note);

    *found = status == OK;
    if (status == OK || status->kind != ERR_DAMAGE ||
        lifecycle->cluster->control.state == STATE_STARTING_UP)
        return status;
    error_free(status);
    return OK;
}

void
lifecycle_adopt(Lifecycle *lifecycle, FenceLevel fence)
{
    Assert(may_write(lifecycle) && lifecycle->cluster->fenced && fence > lifecycle->fence);
    lifecycle->fence = fence;
}

void
lifecycle_hand_over(Lifecycle *lifecycle, const FenceNote *next_note)
{
    Assert(!lifecycle->outer);
    lifecycle->next_note = next_note;
}

Status
lifecycle_fence_version(Lifecycle *lifecycle, Files *files, const FenceNote *note)
{
    Assert(may_write(lifecycle) && lifecycle->fence <= FENCE_VERSION);

    Status status = fence_raise_version(files, note);

    /* With no memory, even a fence that was never written could not be lifted. */
    if (status != OK && status->kind == ERR_NO_MEMORY && lifecycle->fence == FENCE_NONE &&
        fence_version_is_plain(lifecycle->cluster))
        return status;

    /* A write that fails may still have reached the file. */
    lifecycle->fence = FENCE_VERSION;
    lifecycle->note = *note;
    return status;
}

Status
lifecycle_note_owed(Lifecycle *lifecycle, Files *files, FenceNote *standing, const char *list)
{
    Assert(may_write(lifecycle) && lifecycle->fence >= FENCE_VERSION);
    snprintf(lifecycle->owed, sizeof(lifecycle->owed), "%s", list);
    fence_set_owed(standing, list);
    return fence_raise_version(files, standing);
}

Status
lifecycle_hold_pid_file(Lifecycle *lifecycle)
{
    /* A kill can leave the file empty, and only a fence leads the user to the cure for that. */
    Assert(may_write(lifecycle) && lifecycle->fence >= FENCE_VERSION);
    return cluster_lock_hold_pid_file(lifecycle->lock);
}

Status
lifecycle_fence_control(Lifecycle *lifecycle, Files *files)
{
    Assert(may_write(lifecycle) && lifecycle->fence == FENCE_VERSION);

    Status status = fence_raise_control(files, lifecycle->cluster);

    /* After any other error the file is untouched, and may be another program's. */
    if (status == OK || status->kind == ERR_WRITE)
        lifecycle->fence = FENCE_CONTROL;
    return status;
}

Status
lifecycle_lift_control(Lifecycle *lifecycle, Files *files, const uint8_t control[CONTROL_SIZE])
{
    Assert(may_write(lifecycle) && lifecycle->fence >= FENCE_VERSION);
    if (lifecycle->fence == FENCE_CONTROL)
        TRY(fence_lift_control(files, control));
    lifecycle->fence = FENCE_VERSION;
    return OK;
}

/* If a server came, its PID file must stay, and the fence must go all the same. */
static Status
drop_pid_file(Lifecycle *lifecycle)
{
    Status status = cluster_lock_drop_pid_file(lifecycle->lock);

    if (status == OK || status->kind != ERR_REFUSED)
        return status;
    error_free(status);
    return OK;
}

static Status
pass_fence_on(const Lifecycle *lifecycle, Files *files, FenceNote note)
{
    if (lifecycle->owed[0])
        fence_set_owed(&note, lifecycle->owed);
    return fence_raise_version(files, &note);
}

/*
 * If the fence could not be raised, writing may well fail again. But after a lift that failed, the
 * version may be in the kernel's cache alone.
 */
static Status
restore_version(Lifecycle *lifecycle, Files *files)
{
    if (!lifecycle->began_lift && fence_version_is_plain(lifecycle->cluster))
        return OK;
    lifecycle->began_lift = true;
    return fence_lift_version(files, lifecycle->cluster);
}

Status
lifecycle_lift_version(Lifecycle *lifecycle, Files *files)
{
    Assert(may_write(lifecycle) && lifecycle->fence == FENCE_VERSION);

    /* No server may start between the steps of a rescue, so it gets its fence back. */
    if (lifecycle->outer)
        TRY(pass_fence_on(lifecycle, files, lifecycle->outer->note));
    else
    {
        TRY(drop_pid_file(lifecycle));
        TRY(lifecycle->next_note ? pass_fence_on(lifecycle, files, *lifecycle->next_note)
                                 : restore_version(lifecycle, files));
    }
    lifecycle->fence = FENCE_NONE;
    return OK;
}

Status
lifecycle_close(Lifecycle *lifecycle)
{
    Status status = lifecycle->outer ? OK : cluster_lock_release(lifecycle->lock);

    cluster_close(lifecycle->cluster);
    lifecycle->lock = NULL;
    lifecycle->cluster = NULL;
    return status;
}

Outcome
lifecycle_outcome(const Lifecycle *lifecycle, Status error, bool changed, bool left_work)
{
    if (lifecycle->fence != FENCE_NONE)
        return OUTCOME_UNFINISHED;

    /* A run that was asked to stop has refused nothing, however early that was. */
    if (error != OK && error->kind != ERR_STOPPED && !changed)
        return OUTCOME_REFUSED;
    return error != OK || left_work ? OUTCOME_PARTIAL : OUTCOME_DONE;
}
