/* Where the journal goes. */
#ifndef CHANGE_JOURNAL_PLACE_H
#define CHANGE_JOURNAL_PLACE_H

#include "cluster/cluster.h"

#define JOURNAL_NAME "pg_reltool.journal"

/* The size that the journal takes from a file system with this much free. */
uint64_t journal_size_for(uint64_t free_bytes);

/* Makes --journal-dir absolute, to be released with free(). It must lie outside the cluster. */
MUST_USE Status journal_directory_resolve(const Cluster *cluster, const char *directory,
                                          char **absolute);

#endif
