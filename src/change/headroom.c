/*
 * Where a file system copies on write, or a file shares its extents, an overwrite can run out of
 * space. So a batch starts only with room for it, and the run otherwise stops where the cluster is
 * whole. A job cannot stop, nor can the logging of a table: their room was checked beforehand, and
 * nothing here stands in their way.
 */
#include "change/headroom.h"

#include <stdio.h>
#include <unistd.h>

#include "change/job.h"
#include "change/journal_place.h"
#include "cluster/volume.h"
#include "files/destination.h"
#include "state.h"
#include "storage/extents.h"
#include "storage/file.h"
#include "util/units.h"
#include "wal/read/end.h"

/* The most that is taken to have been written, and not yet counted by the file system. */
#define MOST_UNCOUNTED ((uint64_t) 1024 * 1024 * 1024)

/* A page goes to the journal, to the WAL, and to its file. */
#define COPIES_OF_A_PAGE 3

Status
headroom_measure(const Change *change, const char *directory, uint64_t wanted, Disk *disk)
{
    const Storage *storage = &change->cluster->storage;
    uint64_t written = change->pages_written * storage->layout.block_size * COPIES_OF_A_PAGE;
    int fd;

    TRY(disk_measure(storage->directory, directory, disk));
    if (disk->type != BTRFS_TYPE || disk->free_bytes >= wanted + Min(written, MOST_UNCOUNTED))
        return OK;
    TRY(directory_open(storage->directory, directory, &fd));

    Status status =
        syncfs(fd) == 0
            ? OK
            : fail_errno(ERR_WRITE, "could not sync the file system of \"%s\"", directory);
    file_close(fd);
    TRY(status);
    return disk_measure(storage->directory, directory, disk);
}

Status
headroom_for_journal(const Change *change, const Disk *disk, uint64_t bytes, uint64_t *needed)
{
    const char *directory = change->options.journal_directory;
    Disk home;

    *needed = 0;
    TRY(disk_measure(change->cluster->storage.directory, directory ? directory : ".", &home));
    if (home.device != disk->device)
        return OK;

    uint64_t size = change->journal ? journal_capacity(change->journal) : journal_size_for(disk);

    /* Its first lap fills the space that it was given, and its second needs as much again. */
    *needed =
        (change->journal ? 0 : size) + (copy_on_write_name(disk->type) ? Min(size, bytes) : 0);
    return OK;
}

/*
 * Of "bytes" more of WAL, how many go into segments that exist; and the size of those to be made.
 */
static void
place_wal(const Change *change, uint64_t bytes, uint64_t *overwritten, uint64_t *added)
{
    uint64_t size = change->wal_format.segment_size;
    Lsn next = change->state.wal.next;
    uint64_t existing =
        wal_segments_after(change->cluster, &change->wal_format, next / size - 1) * size;

    *overwritten = Min(bytes, existing - Min(existing, next % size));
    *added = (bytes - *overwritten + size - 1) / size * size;
}

Status
headroom_for_wal(const Change *change, const Disk *disk, uint64_t bytes, uint64_t *needed,
                 bool *shares)
{
    uint64_t size = change->wal_format.segment_size;
    uint64_t replaced = 0;
    uint64_t overwritten;

    place_wal(change, bytes, &overwritten, needed);
    for (Lsn at = change->state.wal.next, end = at + overwritten, length; at < end; at += length)
    {
        char path[WAL_PATH_SIZE];
        OwnBytes own;

        length = Min(size - at % size, end - at);
        wal_segment_path(&change->wal_format, at / size, path);
        TRY(file_own_bytes(change->cluster->storage.directory, path, at % size, at % size + length,
                           &own));
        *shares |= own.shares;
        *needed += length - own.in_range;
        replaced += own.in_range - own.unwritten;
    }

    /* The old blocks of the first segment and of the last stay, since a part of each is in use. */
    if (copy_on_write_name(disk->type))
        *needed += Min(replaced, 2 * size);
    return OK;
}

static Status
survey_directory(Change *change, const char *directory)
{
    bool copies;

    TRY(destination_require_headroom(change->cluster, directory,
                                     change->resumed ? 0 : 2 * LEAST_HEADROOM, &copies));
    if (!copies)
        return OK;
    TRY(vec_reserve(&change->copying_directories, 1));

    char *copy = strdup(directory);
    TRY(GOT(copy));
    change->copying_directories.items[change->copying_directories.count++] = copy;
    return OK;
}

static Status
survey_tablespace(void *change, int directory, const char *name)
{
    char path[sizeof("pg_tblspc/") + NAME_MAX];

    (void) directory;
    snprintf(path, sizeof(path), "pg_tblspc/%s", name);

    /* The tables behind a broken link are skipped when their turn comes. */
    Status status = survey_directory(change, path);
    return error_forgive_local(status);
}

Status
headroom_survey(Change *change)
{
    TRY(survey_directory(change, "."));
    TRY(survey_directory(change, WAL_DIRECTORY));
    if (change->options.journal_directory)
        TRY(survey_directory(change, change->options.journal_directory));
    return directory_each(change->cluster->storage.directory, "pg_tblspc", survey_tablespace,
                          change);
}

static Status
require_room(const Change *change, const char *directory, uint64_t bytes)
{
    Disk disk;

    TRY(headroom_measure(change, directory, bytes, &disk));
    if (disk.free_bytes >= bytes)
        return OK;
    return with_hint(
        with_detail(fail(ERR_REFUSED, "not enough free space to overwrite files in \"%s\"",
                         strcmp(directory, ".") == 0 ? change->cluster->path : directory),
                    "Each block needs a new one there. %s are free, and the next step needs %s.",
                    size_text(disk.free_bytes).text, size_text(bytes).text),
        "Free some space, for example by deleting snapshots or reflinked copies, and run again.");
}

/* On XFS one file can share its extents while the rest of the cluster does not. */
static Status
require_room_if_shared(const Change *change, const PageStep *page, uint64_t bytes)
{
    const Storage *storage = &change->cluster->storage;
    char path[REL_PATH_SIZE];
    char directory[REL_PATH_SIZE];
    Disk disk;

    database_path(&storage->layout, page->locator.tablespace, page->locator.database, directory);
    TRY(disk_measure(storage->directory, directory, &disk));
    if (disk.type != XFS_TYPE || disk.free_bytes >= bytes)
        return OK;
    segment_path(&storage->layout, page->locator, page->fork,
                 page->block / storage->layout.segment_blocks, path);
    return file_shares_extents(storage->directory, path) ? require_room(change, directory, bytes)
                                                         : OK;
}

static bool
in_same_file(const Layout *layout, const PageStep *a, const PageStep *b)
{
    return locators_equal(a->locator, b->locator) && a->fork == b->fork &&
           a->block / layout->segment_blocks == b->block / layout->segment_blocks;
}

/* Where WAL is deferred, stopping short has its price too, so only what cannot work is refused. */
static uint64_t
room_for_batch(const Change *change, const Batch *batch)
{
    uint64_t bytes = batch->images.count;
    uint64_t overwritten;
    uint64_t added;

    /* Other workers' batches may have passed this check, and not be written yet. */
    bytes +=
        (uint64_t) change->applying * job_batch_blocks(change) * change->control.layout.block_size;
    if (change->state.deferred_wal.is_pending)
        return bytes + LEAST_HEADROOM / 2;
    place_wal(change, change->state.writes_wal ? bytes + bytes / 16 : 0, &overwritten, &added);
    return bytes * COPIES_OF_A_PAGE + added + LEAST_HEADROOM;
}

static bool
overwrites(const Step *step)
{
    return step->kind == STEP_PAGE && !step->page.wal_only;
}

Status
headroom_check(const Change *change, const Batch *batch)
{
    const Layout *layout = &change->cluster->storage.layout;
    const PageStep *last = NULL;
    bool any = false;

    vec_foreach (step, &batch->steps)
        any |= overwrites(step);
    if (!any || change->state.job.description.count > 0)
        return OK;

    uint64_t bytes = room_for_batch(change, batch);
    vec_foreach (directory, &change->copying_directories)
        TRY(require_room(change, *directory, bytes));
    vec_foreach (step, &batch->steps)
    {
        if (!overwrites(step) || (last && in_same_file(layout, last, &step->page)))
            continue;
        last = &step->page;
        TRY(require_room_if_shared(change, last, bytes));
    }
    return OK;
}
