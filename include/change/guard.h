/* Makes sure that nobody else uses the cluster, and keeps it so. */
#ifndef CHANGE_GUARD_H
#define CHANGE_GUARD_H

#include "change/options.h"
#include "cluster/cluster.h"

typedef struct Guard Guard;

/*
 * Becomes the data directory's owner if started as root, takes the flock against a second
 * pg_reltool, refreshes the cluster, and refuses (ERR_REFUSED, with a hint) a live server or a
 * supervisor not declared paused. It changes no byte. A dry run holds a shared flock.
 */
MUST_USE Status guard_take(Cluster *cluster, const ChangeOptions *options, Guard **guard);

/* Refuses all but a cleanly shut down primary with a sound pg_control and no fence. */
MUST_USE Status guard_require_shut_down(const Cluster *cluster);

/*
 * Refuses if overwriting "bytes" in this directory's file system could fail for lack of space, as
 * on ZFS and btrfs. Sets *copies_on_write either way.
 */
MUST_USE Status guard_require_headroom(const Cluster *cluster, const char *directory,
                                       uint64_t bytes, bool *copies_on_write);

/* Holds postmaster.pid as a single-user server does. Works with no free block. */
MUST_USE Status guard_hold_pid_file(Guard *guard);

/* Removes the PID file if it is held, and drops the flock. NULL is allowed. */
MUST_USE Status guard_release(Guard *guard);

#endif
