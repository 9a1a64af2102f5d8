/* Checks that a directory lies outside the cluster, and that there is room to overwrite in it. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>

#include "cluster/volume.h"
#include "files/destination.h"
#include "storage/disk.h"
#include "storage/extents.h"
#include "storage/file.h"

static Status
note_shared_file(void *context, int directory, const char *name)
{
    bool *shared = context;

    *shared = *shared || file_shares_extents(directory, name);
    return OK;
}

/* A reflinked copy shares all its files at first, and most shared catalogs never change. */
static bool
is_reflinked(const Cluster *cluster)
{
    bool shared = false;

    error_free(directory_each(cluster->storage.directory, "global", note_shared_file, &shared));
    return shared;
}

Status
destination_require_headroom(const Cluster *cluster, const char *directory, uint64_t bytes,
                             bool *copies_on_write)
{
    Disk disk;

    *copies_on_write = false;
    TRY(disk_measure(cluster->storage.directory, directory, &disk));

    const char *name = disk.type == XFS_TYPE && is_reflinked(cluster)
                           ? "XFS, with reflinked files"
                           : copy_on_write_name(disk.type);
    *copies_on_write = name != NULL;
    if (!name || disk.free_bytes >= bytes)
        return OK;
    return with_hint(
        with_detail(fail(ERR_REFUSED, "not enough free space to overwrite files in \"%s\"",
                         strcmp(directory, ".") == 0 ? cluster->path : directory),
                    "Its file system (%s) copies on write. It has %" PRIu64 " kB free, and %" PRIu64
                    " kB are needed.",
                    name, disk.free_bytes / 1024, (bytes + 1023) / 1024),
        "Free some space first, for example by deleting snapshots.");
}

typedef struct Place
{
    const Cluster *cluster;
    char path[PATH_MAX]; /* without links */
    bool inside;
} Place;

static Status
compare_with(Place *place, const char *directory, const char *name)
{
    char path[PATH_MAX];
    char real[PATH_MAX];

    snprintf(path, sizeof(path), "%s/%s/%s", place->cluster->path, directory, name);
    if (!realpath(path, real))
        return is_system_fault(errno)
                   ? with_hint(fail_errno(ERR_READ, "could not resolve directory \"%s\"", path),
                               SYSTEM_FAULT_HINT)
                   : OK;

    size_t length = strlen(real);
    if (strncmp(place->path, real, length) == 0 &&
        (place->path[length] == '\0' || place->path[length] == '/'))
        place->inside = true;
    return OK;
}

static Status
compare_with_tablespace(void *context, int directory, const char *name)
{
    (void) directory;
    return compare_with(context, "pg_tblspc", name);
}

Status
destination_require_outside(const Cluster *cluster, const char *directory, const char *what)
{
    Place place = {.cluster = cluster};

    if (!realpath(directory, place.path))
        return fail_errno(ERR_USAGE, "could not resolve directory \"%s\"", directory);
    TRY(compare_with(&place, ".", "."));
    TRY(compare_with(&place, ".", "pg_wal"));
    TRY(error_keep_system_fault(
        directory_each(cluster->storage.directory, "pg_tblspc", compare_with_tablespace, &place)));
    if (!place.inside)
        return OK;
    return with_hint(
        with_detail(fail(ERR_USAGE, "the %s must not lie within the cluster", what),
                    "Backups would copy it from \"%s\", and pg_rewind would delete it.",
                    place.path),
        "Choose a directory outside the data directory, its WAL and its tablespaces.");
}
