/*
 * Runs an archive_command on one segment after another, as shell_archive_file() does.
 *
 * Commands count on what the server gives them: a relative %p under pg_wal, and a ".ready" file in
 * an archive_status beside it, by which pgBackRest's background process finds its work. So each
 * segment is laid out that way in a directory of its own, which neither RemoveOldXlogFiles() nor
 * pgarch_readyXlog() looks into.
 *
 * The server believes an exit status of 0. We want more, since the command was written for a file
 * in another place, and our caller then removes the only copy: the command must have used the
 * segment, and must not have taken the spool for its archive. That what it wrote is durable, we
 * have to trust as the server does.
 */
#include "wal/write/archiver.h"

#include <errno.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>

#include "files/relocate.h"
#include "files/watch.h"
#include "format/wal.h"
#include "lifecycle/liveness.h"
#include "storage/disk.h"
#include "storage/file.h"
#include "util/assert.h"
#include "wal/read/end.h"
#include "wal/read/reader.h"
#include "wal/write/archive_command.h"

#define SEGMENT_DIRECTORY WAL_DIRECTORY "/pg_reltool.unspool"
#define READY_DIRECTORY SEGMENT_DIRECTORY "/archive_status"
#define LONGEST_PATH (sizeof(READY_DIRECTORY) + NAME_MAX + 1)

#define MEND_HINT                                                                                  \
    "Fix it and run unspool again. If the archive has this segment already, compare the two and "  \
    "remove the spool's."

struct Archiver
{
    const Cluster *cluster;
    Files *files;
    const char *command;
    int lock;    /* pg_wal */
    int watcher; /* or -1 */
    bool has_directories;
};

typedef struct Sweep
{
    Files *files;
    const char *directory;
} Sweep;

/* Only names that archiver_send() gives: anything else is the command's. */
static Status
remove_if_ours(void *context, int directory, const char *name)
{
    const Sweep *sweep = context;
    char path[LONGEST_PATH];

    (void) directory;
    if (strspn(name, "0123456789ABCDEF") != WAL_NAME_LENGTH ||
        (name[WAL_NAME_LENGTH] && strcmp(name + WAL_NAME_LENGTH, ".ready") != 0))
        return OK;
    snprintf(path, sizeof(path), "%s/%s", sweep->directory, name);
    return files_unlink(sweep->files, path);
}

static Status
empty_directory(const Archiver *archiver, const char *directory)
{
    return directory_each(archiver->cluster->storage.directory, directory, remove_if_ours,
                          &(Sweep){archiver->files, directory});
}

/* The status files first, so that none is ever without its whole segment. */
static Status
remove_copies(const Archiver *archiver)
{
    TRY(empty_directory(archiver, READY_DIRECTORY));
    return empty_directory(archiver, SEGMENT_DIRECTORY);
}

/* Whether a recycled segment waits at the end of the WAL. */
static Status
has_spare_segment(const Cluster *cluster, bool *has)
{
    WalFormat format = wal_format(&cluster->control);
    WalSegment first = cluster->control.checkpoint_at / format.segment_size;
    char path[WAL_PATH_SIZE];
    bool used = true;

    wal_segment_path(&format, first + wal_segments_after(cluster, &format, first), path);
    TRY(wal_segment_is_used(cluster, strrchr(path, '/') + 1, &used));
    *has = !used && wal_segments_after(cluster, &format, first) > 0;
    return OK;
}

/* A server that finds no room for its next segment dies. */
static Status
require_room(const Cluster *cluster)
{
    bool may_run, has_spare;
    Disk disk;

    TRY(file_exists(cluster->storage.directory, PID_PATH, &may_run));
    TRY(disk_measure(cluster->storage.directory, WAL_DIRECTORY, &disk));
    TRY(has_spare_segment(cluster, &has_spare));

    unsigned segments = may_run && !has_spare ? 2 : 1;
    const char *otherwise = segments > 1 ? ", or stop the server" : "";

    /* Two directories and a status file come with the segment. */
    if (disk.free_inodes < 3 + segments)
        return with_hint(fail(ERR_REFUSED, "not enough free inodes in \"%s\"", WAL_DIRECTORY),
                         "Make %u inodes free on that file system%s, and run unspool again.",
                         3 + segments, otherwise);

    uint64_t needed = (uint64_t) segments * cluster->control.wal_segment_size;
    if (disk.free_bytes >= needed)
        return OK;

    /* btrfs and XFS may not have counted the removal of the segment before this one yet. */
    TRY(file_system_sync(cluster, WAL_DIRECTORY));
    disk_await_removals(cluster->storage.directory, WAL_DIRECTORY);
    TRY(disk_measure(cluster->storage.directory, WAL_DIRECTORY, &disk));
    if (disk.free_bytes >= needed)
        return OK;
    return with_hint(
        with_detail(fail(ERR_REFUSED, "not enough free space in \"%s\"", WAL_DIRECTORY),
                    "The archive command gets each segment there%s.",
                    segments > 1 ? ", and the server needs room for its next one" : ""),
        "Free %u MB on that file system%s, and run unspool again. While the server is stopped, "
        "\"pg_reltool reclaim\" frees old WAL, and says what holds the rest.",
        segments * (cluster->control.wal_segment_size >> 20), otherwise);
}

Status
archiver_open(const Cluster *cluster, Files *files, const char *command, Archiver **archiver)
{
    TRY(ALLOC(*archiver, 1));
    **archiver = (Archiver){.cluster = cluster,
                            .files = files,
                            .command = command,
                            .lock = -1,
                            .watcher = watcher_open()};
    TRY(archive_command_prepare(cluster));
    TRY(directory_open(cluster->storage.directory, WAL_DIRECTORY, &(*archiver)->lock));
    if (flock((*archiver)->lock, LOCK_EX | LOCK_NB) != 0)
        return with_hint(fail_errno(ERR_REFUSED, "could not lock directory \"%s\"", WAL_DIRECTORY),
                         "If another unspool is working on this cluster, wait until it ends.");

    /* What a killed run left there may be just the room that is needed. */
    bool is_left;
    TRY(file_exists(cluster->storage.directory, SEGMENT_DIRECTORY, &is_left));
    if (!is_left)
        TRY(require_room(cluster));
    TRY(files_make_directory(files, SEGMENT_DIRECTORY));
    TRY(files_make_directory(files, READY_DIRECTORY));
    (*archiver)->has_directories = true;
    return remove_copies(*archiver);
}

/* This needs no watch, and also shows a write from another host. */
static Status
find_change(const char *path, const struct stat *was, bool *has_changed)
{
    struct stat now;

    *has_changed = true;
    if (stat(path, &now) != 0)
        return is_system_fault(errno) ? fail_errno(ERR_READ, "could not stat file \"%s\"", path)
                                      : OK;
    *has_changed = now.st_ino != was->st_ino || now.st_ctim.tv_sec != was->st_ctim.tv_sec ||
                   now.st_ctim.tv_nsec != was->st_ctim.tv_nsec;
    return OK;
}

/* A command without %p was written for the spool, and reads the file there. */
static Status
run_and_watch(const Archiver *archiver, const char *path, const char *name, const char *spooled,
              const struct stat *info)
{
    char absolute[PATH_MAX + LONGEST_PATH];
    Watch watches[] = {{.path = absolute}, {.path = spooled}};
    const Watch *copy = &watches[0];
    const Watch *original = &watches[1];
    char segment[WAL_NAME_LENGTH + 1];
    ArchiveCall call = {archiver->command, path, segment, .pass = -1};

    snprintf(segment, sizeof(segment), "%.24s", name);
    snprintf(absolute, sizeof(absolute), "%s/%s", archiver->cluster->path, path);
    watches_begin(archiver->watcher, watches, lengthof(watches));
    Status status = archive_command_run(archiver->cluster, &call);
    watches_end(archiver->watcher, watches, lengthof(watches));
    if (status != OK)
        return status->kind == ERR_REFUSED ? with_hint(status, MEND_HINT) : status;

    bool is_used = original->use == USE_SEEN;
    if (call.has_path && !is_used)
        TRY(find_change(spooled, info, &is_used));
    if (call.has_path && is_used)
        return with_hint(
            with_detail(fail(ERR_REFUSED, "the archive command itself used file \"%s\"", spooled),
                        "The spool may be the archive, and that file the only copy."),
            "If it is the archive, its segments need no unspool. Otherwise run unspool again "
            "while nothing else uses the spool.");
    if (copy->use == USE_NONE && (call.has_path || original->use == USE_NONE))
        return with_hint(
            with_detail(
                fail(ERR_REFUSED, "the archive command succeeded without reading %.24s", name),
                "It may have skipped the segment, or have looked for it in \"%s\" instead of at "
                "%%p, and archived an empty file.",
                WAL_DIRECTORY),
            MEND_HINT);
    return OK;
}

Status
archiver_send(Archiver *archiver, const char *name, const uint8_t *segment, const char *spooled)
{
    Assert(strspn(name, "0123456789ABCDEF") == WAL_NAME_LENGTH);
    Assert(spooled[0] == '/');

    char path[LONGEST_PATH];
    char ready[LONGEST_PATH];
    struct stat info;

    if (stat(spooled, &info) != 0)
        return fail_errno(ERR_READ, "could not stat file \"%s\"", spooled);
    snprintf(path, sizeof(path), SEGMENT_DIRECTORY "/%.24s", name);
    snprintf(ready, sizeof(ready), READY_DIRECTORY "/%.24s.ready", name);
    TRY(require_room(archiver->cluster));

    /* It is synced, since the command may archive by making a link to it. */
    TRY(files_replace(archiver->files, path, segment, archiver->cluster->control.wal_segment_size,
                      info.st_mtim));
    TRY(files_extend(archiver->files, ready, 0));
    TRY(run_and_watch(archiver, path, name, spooled, &info));
    return remove_copies(archiver);
}

static Status
remove_directories(const Archiver *archiver)
{
    TRY(remove_copies(archiver));
    TRY(files_remove_directory(archiver->files, READY_DIRECTORY));
    TRY(files_remove_directory(archiver->files, SEGMENT_DIRECTORY));
    return files_sync(archiver->files);
}

Status
archiver_close(Archiver *archiver)
{
    if (!archiver)
        return OK;

    Status status = archiver->has_directories ? remove_directories(archiver) : OK;
    file_close(archiver->lock);
    file_close(archiver->watcher);
    free(archiver);
    return status;
}
