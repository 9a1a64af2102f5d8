/* Adds up a cluster's files. */
#include "cluster/footprint.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "cluster/inventory.h"
#include "storage/file.h"

static Status
add_wal_file(void *context, int directory, const char *name)
{
    Footprint *footprint = context;
    struct stat info;

    if (fstatat(directory, name, &info, 0) != 0)
        footprint->nproblems += errno != ENOENT;
    else if (S_ISREG(info.st_mode))
        footprint->wal_bytes += Min(info.st_size, INT64_MAX / 4 - footprint->wal_bytes);
    return OK;
}

static void
add_wal(const Cluster *cluster, Footprint *footprint)
{
    Status status = directory_each(cluster->storage.directory, "pg_wal", add_wal_file, footprint);

    footprint->nproblems += status != OK;
    error_free(status);
}

int64_t
footprint_of_wal(const Cluster *cluster)
{
    Footprint footprint = {0};

    add_wal(cluster, &footprint);
    return footprint.wal_bytes;
}

Footprint
footprint_measure(const Cluster *cluster)
{
    Inventory inventory = {0};
    Status status = inventory_take(cluster, NULL, &inventory);
    Footprint footprint = {.is_measured = status == OK,
                           .lacked_memory = status != OK,
                           .nproblems = inventory.nproblems};

    add_wal(cluster, &footprint);
    vec_foreach (file, &inventory.files)
    {
        /* A sparse file can claim any length, and differences of these sums must not overflow. */
        int64_t bytes = Min((int64_t) file->bytes, INT64_MAX / 4 - footprint.bytes);

        footprint.bytes += bytes;
        if (file->filenode != INVALID_OID && (file->fork == FSM_FORK || file->fork == VM_FORK))
            footprint.map_bytes += bytes;
    }
    error_free(status);
    inventory_free(&inventory);
    return footprint;
}
