/* Finds out whether any process of this kernel, in whatever container, has a file open. */
#ifndef LIFECYCLE_LEASE_H
#define LIFECYCLE_LEASE_H

#include <limits.h>

#include "cluster/cluster.h"

typedef enum Openers
{
    WRITERS,
    READERS_AND_WRITERS
} Openers;

typedef struct OpenFile
{
    bool would_show;     /* the probe works on that file system */
    int fault;           /* the errno, if is_system_fault() has kept a file from being tried */
    char path[PATH_MAX]; /* of a file that is open, or empty */
} OpenFile;

/*
 * Tries the files of one of the cluster's directories, and of "depth" levels below it. This process
 * counts too. The probe does not work where the storage may be shared.
 */
void lease_find_open_file(const Cluster *cluster, const char *directory, unsigned depth,
                          Openers openers, OpenFile *found);

/* The same for one file. */
void lease_probe_file(const Cluster *cluster, const char *path, Openers openers, OpenFile *found);

/* Whether processes of another kernel could be using that directory's file system. */
bool storage_may_be_shared(const Cluster *cluster, const char *directory);

#endif
