/* The lengths of all of a cluster's files together, as cluster/inventory.h finds them. */
#ifndef CLUSTER_FOOTPRINT_H
#define CLUSTER_FOOTPRINT_H

#include "cluster/cluster.h"

typedef struct Footprint
{
    bool is_measured;
    bool lacked_memory; /* it was tried, and is not measured */
    size_t nproblems;   /* files and directories that could not be read */
    int64_t bytes;
    int64_t map_bytes; /* of those, in free-space and visibility maps */
    int64_t wal_bytes; /* and in pg_wal */
} Footprint;

/* Takes a stat() of each file. */
Footprint footprint_measure(const Cluster *cluster);

/* The files in pg_wal alone, which is quick. */
int64_t footprint_of_wal(const Cluster *cluster);

#endif
