/*
 * Makes, syncs and erases the segments that a run writes into, and hands them to the archiver.
 *
 * Like XLogFileInit() we use a recycled segment as it is, since the addresses on its pages mark
 * them as old. Unlike it we make a new one under its final name, by fallocate(). No server can
 * start meanwhile, and resume removes one that is short.
 */
#include "wal/write/space.h"

#include <errno.h>
#include <stdio.h>

#include "storage/file.h"
#include "util/assert.h"
#include "wal/read/end.h"
#include "wal/read/followers.h"

/* More than a page header, the checkpoint and three small records before it take. */
#define FINISHING_BYTES 320

/* By then a segment's writeback has ended, so its sync does not wait. */
#define RETIRE_AFTER_BYTES ((uint64_t) 16 * 1024 * 1024)

Lsn
wal_finishing_limit(const WalFormat *format, Lsn next)
{
    return ((next + FINISHING_BYTES) / format->page_size + 1) * format->page_size;
}

static Lsn
segment_end(const WalFormat *format, Lsn at)
{
    return (at / format->segment_size + 1) * format->segment_size;
}

Status
wal_space_save(UndoLog *undo, const WalFormat *format, Lsn from, Lsn to)
{
    for (Lsn at = from; at < to; at = segment_end(format, at))
    {
        char path[WAL_PATH_SIZE];

        wal_ready_path(format, at / format->segment_size, path);
        TRY(undo_log_save_size(undo, path));
        wal_segment_path(format, at / format->segment_size, path);
        TRY(undo_log_save_size(undo, path));
        TRY(undo_log_save_range(undo, path, at % format->segment_size,
                                Min(to, segment_end(format, at)) - at));
    }
    return OK;
}

Status
wal_space_reserve(Files *files, const WalFormat *format, Lsn from, Lsn to)
{
    for (Lsn at = from; at < to; at = segment_end(format, at))
    {
        char path[WAL_PATH_SIZE];

        wal_segment_path(format, at / format->segment_size, path);
        TRY(files_extend(files, path, format->segment_size));
    }
    return OK;
}

Status
wal_space_retire(Files *files, const WalFormat *format, Lsn start, Lsn from, Lsn to)
{
    for (Lsn at = segment_end(format, from); at <= to; at += format->segment_size)
    {
        char path[WAL_PATH_SIZE];

        if (at - start < RETIRE_AFTER_BYTES + format->segment_size)
            continue;
        wal_segment_path(format, (at - RETIRE_AFTER_BYTES) / format->segment_size - 1, path);

        /* It may have been archived and reused. */
        Status status = files_retire(files, path);
        if (!error_is_missing(status))
            TRY(status);
        else
            error_free(status);
    }
    return OK;
}

static Status
wipe(Files *files, const WalFormat *format, Lsn from, Lsn to)
{
    static const uint8_t zeros[WAL_MAX_PAGE_SIZE];
    char path[WAL_PATH_SIZE];

    Assert(from < to && to - from <= sizeof(zeros));
    wal_segment_path(format, from / format->segment_size, path);
    return files_write(files, path, from % format->segment_size, zeros, (size_t) (to - from));
}

/* Wipes the pages of one segment that were written, and says whether there were any. */
static Status
erase_segment(Files *files, const Cluster *cluster, const WalFormat *format, Lsn from, bool *any)
{
    *any = false;
    for (Lsn at = from; at < segment_end(format, from);)
    {
        Lsn page = at - at % format->page_size;
        bool written;

        TRY(wal_page_is_written(cluster, format, page, &written));
        if (written)
            TRY(wipe(files, format, at, page + format->page_size));
        *any |= written;
        at = page + format->page_size;
    }
    return OK;
}

/* The run may end otherwise this time, and the archiver must not take a segment that is not full.
 */
static Status
unmark_ready(Files *files, const Cluster *cluster, const WalFormat *format, WalSegment segment)
{
    char path[WAL_PATH_SIZE];
    bool exists;

    wal_ready_path(format, segment, path);
    TRY(file_exists(cluster->storage.directory, path, &exists));
    return exists ? files_unlink(files, path) : OK;
}

/*
 * Such pages have the right addresses, so after a later crash recovery could take what is on them
 * for the server's own records.
 */
Status
wal_space_erase(Files *files, const Cluster *cluster, const WalFormat *format, Lsn from)
{
    bool more = true;

    for (Lsn at = from;; at = segment_end(format, at))
    {
        char path[WAL_PATH_SIZE];
        struct stat info;

        wal_segment_path(format, at / format->segment_size, path);
        if (fstatat(cluster->storage.directory, path, &info, 0) != 0)
            return errno == ENOENT ? OK : fail_errno(ERR_READ, "could not stat file \"%s\"", path);
        TRY(unmark_ready(files, cluster, format, at / format->segment_size));
        if (info.st_size < format->segment_size && at % format->segment_size == 0)
            TRY(files_unlink(files, path));
        else if (more || at == segment_end(format, from))
        {
            TRY(files_adopt(files, path));
            TRY(erase_segment(files, cluster, format, at, &more));
        }
    }
}

void
wal_done_path(const char *name, char path[WAL_STATUS_PATH_SIZE])
{
    snprintf(path, WAL_STATUS_PATH_SIZE, WAL_STATUS_DIRECTORY "/%.*s.done", WAL_LONGEST_NAME, name);
}

typedef struct Unmarking
{
    Files *files;
    const WalFormat *format;
    WalSegment first;
    bool any;
} Unmarking;

static Status
unmark_if_unfilled(void *context, int directory, const char *name)
{
    Unmarking *unmarking = context;
    char path[WAL_STATUS_PATH_SIZE];
    TimeLineId timeline;
    WalSegment segment;

    (void) directory;
    if (!wal_parse_name(name, unmarking->format->segment_size, &timeline, &segment) ||
        strcmp(name + WAL_NAME_LENGTH, ".done") != 0 || timeline != unmarking->format->timeline ||
        segment < unmarking->first)
        return OK;
    snprintf(path, sizeof(path), WAL_STATUS_DIRECTORY "/%.*s.done", WAL_NAME_LENGTH, name);
    unmarking->any = true;
    return files_unlink(unmarking->files, path);
}

/*
 * A base backup marks all its WAL as done, a last segment that is not full too. XLogArchiveNotify()
 * pays no heed to that, so the server would archive such a segment once it has filled it.
 */
Status
wal_space_unmark_done(Files *files, const Cluster *cluster, const WalFormat *format, Lsn from)
{
    Unmarking unmarking = {files, format, from / format->segment_size, false};
    int directory = cluster->storage.directory;
    bool exists;

    TRY(file_exists(directory, WAL_STATUS_DIRECTORY, &exists));
    if (exists)
        TRY(directory_each(directory, WAL_STATUS_DIRECTORY, unmark_if_unfilled, &unmarking));
    return unmarking.any ? files_sync(files) : OK;
}

Status
wal_space_is_archived(const Cluster *cluster, const WalFormat *format, WalSegment segment,
                      bool *is_archived)
{
    char path[WAL_PATH_SIZE];
    char done[WAL_STATUS_PATH_SIZE];
    bool exists;

    wal_segment_path(format, segment, path);
    wal_done_path(strrchr(path, '/') + 1, done);
    TRY(file_exists(cluster->storage.directory, path, &exists));
    TRY(file_exists(cluster->storage.directory, done, is_archived));
    *is_archived |= !exists;
    return OK;
}

/*
 * As XLogArchiveNotifySeg(). With archiving off after all, a status file harms nothing:
 * XLogArchiveCleanup() removes it with its segment.
 */
Status
wal_space_mark_ready(Files *files, const Cluster *cluster, const WalFormat *format, Lsn from,
                     Lsn to)
{
    for (Lsn at = from; segment_end(format, at) <= to; at = segment_end(format, at))
    {
        char path[WAL_PATH_SIZE];
        bool is_archived;

        TRY(wal_space_is_archived(cluster, format, at / format->segment_size, &is_archived));
        if (is_archived)
            continue;
        wal_ready_path(format, at / format->segment_size, path);
        Status status = files_extend(files, path, 0);

        /* XLogArchiveCheckDone() makes those that are missing, but only with archiving on. */
        if (cluster_archiving(cluster) == ARCHIVING_OFF)
            TRY(status == OK ? files_adopt(files, path) : status);
        else if (!error_is_disk_full(status))
            TRY(status);
        else
            error_free(status);
    }
    return OK;
}

typedef struct SegmentName
{
    char text[WAL_NAME_LENGTH + 1];
} SegmentName;

typedef struct Stranded
{
    const WalFormat *format;
    WalSegment gap;
    VEC(SegmentName) names;
} Stranded;

static Status
list_if_stranded(void *context, int directory, const char *name)
{
    Stranded *stranded = context;
    SegmentName copy = {0};
    TimeLineId timeline;
    WalSegment segment;

    (void) directory;
    if (strlen(name) != WAL_NAME_LENGTH ||
        !wal_parse_name(name, stranded->format->segment_size, &timeline, &segment) ||
        segment >= stranded->gap)
        return OK;
    memcpy(copy.text, name, WAL_NAME_LENGTH);
    return vec_push(&stranded->names, copy);
}

/* As XLogArchiveCheckDone(). Without its status file, a segment would be archived again. */
static Status
remove_unless_awaited(Files *files, const Cluster *cluster, const SegmentName *name)
{
    char path[WAL_STATUS_PATH_SIZE];
    char done[WAL_STATUS_PATH_SIZE];
    bool is_ready, is_done;

    snprintf(path, sizeof(path), WAL_STATUS_DIRECTORY "/%s.ready", name->text);
    wal_done_path(name->text, done);
    TRY(file_exists(cluster->storage.directory, path, &is_ready));
    TRY(file_exists(cluster->storage.directory, done, &is_done));
    if (is_ready || (!is_done && cluster_archiving(cluster) != ARCHIVING_OFF))
        return OK;
    snprintf(path, sizeof(path), WAL_DIRECTORY "/%s", name->text);
    TRY(files_unlink(files, path));
    if (!is_done)
        return OK;
    TRY(files_sync(files));
    return files_unlink(files, done);
}

/*
 * A summarizer that is newly turned on begins at the oldest segment (GetOldestUnsummarizedLSN()).
 * It would fail at the gap for ever, and keep all WAL meanwhile.
 */
Status
wal_space_close_gap(Files *files, const Cluster *cluster, const WalFormat *format, Lsn from,
                    Lsn checkpoint_at)
{
    Stranded stranded = {.format = format, .gap = checkpoint_at / format->segment_size};

    for (bool exists = true; exists;)
    {
        char path[WAL_PATH_SIZE];

        if (stranded.gap <= from / format->segment_size)
            return OK;
        wal_segment_path(format, --stranded.gap, path);
        TRY(file_exists(cluster->storage.directory, path, &exists));
    }

    /* The segments may go only once no crash can bring the old pg_control back. */
    TRY(files_adopt(files, CONTROL_PATH));
    TRY(files_sync(files));

    Status status =
        directory_each(cluster->storage.directory, WAL_DIRECTORY, list_if_stranded, &stranded);

    vec_foreach (name, &stranded.names)
        if (status == OK)
            status = remove_unless_awaited(files, cluster, name);
    vec_free(&stranded.names);
    return status;
}
