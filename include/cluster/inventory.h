/*
 * Every file of a cluster, each once: those in the data directory, in its tablespaces and pg_wal,
 * and in log_directory. A link is followed only where the server would follow it.
 */
#ifndef CLUSTER_INVENTORY_H
#define CLUSTER_INVENTORY_H

#include "cluster/file_role.h"
#include "cluster/volume.h"
#include "util/monitor.h"

typedef struct Directory
{
    const char *prefix; /* "" or a path that ends in a slash; absolute only for a log_directory */
    const char *name;   /* the last part of the path */
    Zone zone;
    Oid tablespace; /* 0 outside of one */
    Oid database;   /* of a ZONE_DATABASE; 0 in global */
    bool linked;    /* a link on its path was followed */
} Directory;

typedef struct File
{
    const Directory *directory;
    const char *name;
    uint64_t bytes;     /* apparent; the sum over an inventory is at most INT64_MAX */
    uint64_t allocated; /* 0 for a further name of a file that is listed already */
    int64_t modified;   /* Unix time */
    Oid filenode;       /* of a relation's file, temporary or not; else 0 */
    uint32_t segment;
    ForkNumber fork;
    FileRole role;
    uint32_t claims; /* of an old WAL segment: the ROLE_BIT of each kind of party that keeps it */
} File;

/* For printf(), as "%s%s". */
#define FILE_PATH(file) (file)->directory->prefix, (file)->name

/* An inventory stops noting problems after this many. */
#define INVENTORY_MAX_PROBLEMS 20

/* All zeros is an empty one. */
typedef struct Inventory
{
    VEC(File) files;            /* by directory, the data directory's own first */
    VEC(Volume) volumes;        /* the data directory's is first */
    VEC(const char *) problems; /* what could not be read or followed, as phrases */
    size_t nproblems;           /* also those beyond the limit */
    bool met_system_fault;      /* one of those is_system_fault() */
    bool has_impostors; /* a database's directory holds something other than regular files */
    Arena arena;
} Inventory;

/*
 * Gives each file the role that its name implies. What cannot be read is a problem, not an error:
 * it fails only for lack of memory, or when the monitor says to stop.
 */
MUST_USE Status inventory_take(const Cluster *cluster, const Monitor *monitor,
                               Inventory *inventory);

/* Takes over a local error, and notes its message as a problem. Any other status is passed on. */
MUST_USE Status inventory_note(Inventory *inventory, Status status);

void inventory_free(Inventory *inventory);

#endif
