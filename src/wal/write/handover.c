/*
 * The queue of what waits for the archive, and the reuse of what has left it.
 *
 * The command gets each file where the server would give it, with a ".ready" file, by which
 * pgBackRest's background process finds its work. So a segment gets that file only when it may
 * leave.
 */
#include "wal/write/handover.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/file.h>

#include "files/relocate.h"
#include "files/watch.h"
#include "storage/file.h"
#include "util/assert.h"
#include "wal/write/archive_command.h"
#include "wal/write/space.h"
#include "wal/write/spool.h"

/* As VALID_XFN_CHARS and MIN_XFN_CHARS. */
#define NAME_LETTERS "0123456789ABCDEF.history.backup.partial"
#define SHORTEST_NAME 16

/* For a command that a killed run has left behind. */
#define LOCK_TRIES 500
#define LOCK_PAUSE_MS 20

typedef struct WalFile
{
    char name[WAL_LONGEST_NAME + 1];
    bool is_segment;
    bool may_go;      /* a segment that holds nothing of pg_control's checkpoint */
    bool is_reusable; /* such a one, if its blocks can take new WAL */
    WalSegment number;
} WalFile;

/* Those before "first" are dealt with. */
typedef struct WalQueue
{
    VEC(WalFile) files;
    size_t first;
} WalQueue;

struct Handover
{
    const Cluster *cluster;
    HandoverPlan plan;
    WalFormat format;
    WalSegment
        checkpoint; /* from here to "last_pinned" lies the checkpoint that pg_control names */
    WalSegment last_pinned;
    WalQueue older;      /* ready, and not the run's */
    WalSegment next_own; /* the first of the run's that may still wait */
    WalQueue unread;     /* the command has succeeded for these, but is not yet believed */
    bool is_believed;    /* it has been seen to use a file */
    WalQueue archived;   /* those that may go, by number */
    uint64_t count;
    WalFile failed_on;

    Files *files;
    const Monitor *monitor;
    int watcher; /* or -1 */

    /* A failed sync of the spool must not count as one of the cluster's. */
    Files *spool_files;
    Spool *spool;
};

typedef struct Paths
{
    char file[WAL_STATUS_PATH_SIZE];
    char ready[WAL_STATUS_PATH_SIZE];
    char done[WAL_STATUS_PATH_SIZE];
} Paths;

static Paths
paths_of(const WalFile *file)
{
    Paths paths;

    snprintf(paths.file, sizeof(paths.file), WAL_DIRECTORY "/%s", file->name);
    snprintf(paths.ready, sizeof(paths.ready), WAL_STATUS_DIRECTORY "/%s.ready", file->name);
    wal_done_path(file->name, paths.done);
    return paths;
}

static WalFile
own_segment(const Handover *h, WalSegment number)
{
    bool may_go = number > h->last_pinned;
    WalFile file = {.is_segment = true, .may_go = may_go, .is_reusable = may_go, .number = number};
    char path[WAL_PATH_SIZE];

    wal_segment_path(&h->format, number, path);
    memcpy(file.name, strrchr(path, '/') + 1, WAL_NAME_LENGTH);
    return file;
}

static Status
exists(const Handover *h, const char *path, bool *is_there)
{
    return file_exists(h->cluster->storage.directory, path, is_there);
}

/*
 * A command may archive by making a link, and then the file's blocks are the archive's.
 */
static bool
has_own_blocks(const Handover *h, const WalFile *file)
{
    struct stat info;

    return fstatat(h->cluster->storage.directory, paths_of(file).file, &info,
                   AT_SYMLINK_NOFOLLOW) == 0 &&
           S_ISREG(info.st_mode) && info.st_nlink == 1 && info.st_size == h->format.segment_size;
}

/* Writing into a hole takes new blocks. The run's own segments are full when they are reused. */
static bool
is_free_of_holes(const Handover *h, const WalFile *file)
{
    struct stat info;

    return fstatat(h->cluster->storage.directory, paths_of(file).file, &info, 0) == 0 &&
           info.st_blocks * 512 >= info.st_size;
}

/* As pgarch_readyXlog(). The run's own segments are looked at in their turn. */
static Status
list_status(void *context, int directory, const char *name)
{
    Handover *h = context;
    const char *suffix = strrchr(name, '.');
    size_t length = suffix ? (size_t) (suffix - name) : 0;
    WalFile file = {0};
    TimeLineId timeline = 0;
    bool is_there, is_ready;

    (void) directory;
    if (length < SHORTEST_NAME || length > WAL_LONGEST_NAME || strspn(name, NAME_LETTERS) < length)
        return OK;
    memcpy(file.name, name, length);
    file.is_segment = length == WAL_NAME_LENGTH &&
                      wal_parse_name(file.name, h->format.segment_size, &timeline, &file.number);
    TRY(exists(h, paths_of(&file).file, &is_there));
    TRY(exists(h, paths_of(&file).ready, &is_ready));
    if (!is_there ||
        (file.is_segment && timeline == h->format.timeline && file.number >= h->checkpoint))
        return OK;

    file.may_go = file.is_segment && file.number < h->checkpoint;
    file.is_reusable = file.may_go && has_own_blocks(h, &file) && is_free_of_holes(h, &file);

    /* A spool takes only segments. The server archives the others. */
    if (strcmp(suffix, ".ready") == 0 && (file.is_segment || h->plan.command))
        return vec_push(&h->older.files, file);
    if (strcmp(suffix, ".done") == 0 && !is_ready && file.may_go)
        return vec_push(&h->archived.files, file);
    return OK;
}

/* As ready_file_comparator(). */
static int
compare_for_archive(const void *left, const void *right)
{
    const WalFile *a = left, *b = right;
    bool a_is_history = strstr(a->name, ".history"), b_is_history = strstr(b->name, ".history");

    return a_is_history != b_is_history ? b_is_history - a_is_history : strcmp(a->name, b->name);
}

static int
compare_numbers(const void *left, const void *right)
{
    const WalFile *a = left, *b = right;

    return (a->number > b->number) - (a->number < b->number);
}

Status
handover_create(const Cluster *cluster, const HandoverPlan *plan, Handover **handover)
{
    WalFormat format = wal_format(&cluster->control);
    WalSegment checkpoint = cluster->control.checkpoint_at / format.segment_size;

    TRY(ALLOC(*handover, 1));

    Handover *h = *handover;
    *h = (Handover){.cluster = cluster,
                    .plan = *plan,
                    .format = format,
                    .checkpoint = checkpoint,
                    .last_pinned = (plan->start - 1) / format.segment_size,
                    .next_own = checkpoint,
                    .watcher = -1};
    TRY(directory_each(cluster->storage.directory, WAL_STATUS_DIRECTORY, list_status, h));
    vec_sort(&h->older.files, compare_for_archive);
    vec_sort(&h->archived.files, compare_numbers);
    return OK;
}

Status
handover_open(Handover *h, Files *files, const Monitor *monitor)
{
    h->files = files;
    h->monitor = monitor;
    if (h->plan.command)
    {
        h->watcher = watcher_open();
        return archive_command_prepare(h->cluster);
    }
    TRY(files_open(h->cluster, h->plan.no_sync, &h->spool_files));
    return spool_open(h->cluster, h->spool_files, h->plan.spool_directory, true, &h->spool);
}

Status
handover_close(Handover *h)
{
    if (!h)
        return OK;
    spool_close(h->spool);

    Status status = files_close(h->spool_files);
    file_close(h->watcher);
    vec_free(&h->older.files);
    vec_free(&h->unread.files);
    vec_free(&h->archived.files);
    free(h);
    return status;
}

bool
handover_is_due(const Handover *h, Lsn end)
{
    return h->older.first < h->older.files.count || h->next_own < end / h->format.segment_size;
}

/*
 * A command outlives a run that is killed. If its segment were reused meanwhile, it would put other
 * WAL into the archive under that name. So each command inherits a lock.
 */
static Status
lock_for_command(const Handover *h, int *lock)
{
    TRY(directory_open(h->cluster->storage.directory, WAL_STATUS_DIRECTORY, lock));
    for (int tries = 1; flock(*lock, LOCK_EX | LOCK_NB) != 0; tries++)
    {
        if (errno != EWOULDBLOCK && errno != EINTR)
            return fail_errno(ERR_WRITE, "could not lock directory \"%s\"", WAL_STATUS_DIRECTORY);
        if (tries == LOCK_TRIES)
            return with_detail(
                fail(ERR_WRITE, "the archive command of an interrupted run is still running"),
                "It has directory \"%s\" open.", WAL_STATUS_DIRECTORY);
        poll(NULL, 0, LOCK_PAUSE_MS);
    }
    return OK;
}

static Status
mark_ready_and_run(Handover *h, const WalFile *file, const Paths *paths, int lock)
{
    ArchiveCall call = {h->plan.command, paths->file, file->name, lock, .monitor = h->monitor};

    TRY(files_extend(h->files, paths->ready, 0));

    Status status = archive_command_run(h->cluster, &call);
    if (status != OK)
        h->failed_on = *file;
    return status;
}

/*
 * The server believes an exit status of 0. We also want the command to have used the segment. One
 * that was ready before may have been taken by a background process, so for that it is enough that
 * the command uses any file.
 */
static Status
give_to_command(Handover *h, const WalFile *file, const Paths *paths, int lock)
{
    PathText absolute;
    Watch watch = {.path = absolute.text};
    bool was_ready;

    TRY(exists(h, paths->ready, &was_ready));
    TRY(path_join(h->cluster->path, paths->file, &absolute));
    watches_begin(h->watcher, &watch, 1);
    Status status = mark_ready_and_run(h, file, paths, lock);
    watches_end(h->watcher, &watch, 1);
    TRY(status);
    h->is_believed |= watch.use != USE_NONE;
    if (was_ready || watch.use != USE_NONE)
        return OK;
    TRY(files_unlink(h->files, paths->ready));
    return fail(ERR_WRITE, "the archive command succeeded without reading %s", file->name);
}

static Status
give_away(Handover *h, const WalFile *file, const Paths *paths, int lock)
{
    uint64_t bytes;

    if (h->plan.command)
        return give_to_command(h, file, paths, lock);
    TRY(spool_add(h->spool, file->name, h->plan.codec, &bytes));
    return files_extend(h->files, paths->ready, 0);
}

static Status
mark_done(Handover *h, const WalFile *file)
{
    Paths paths = paths_of(file);

    h->count++;
    TRY(files_rename(h->files, paths.ready, paths.done));
    TRY(files_sync(h->files));
    return file->may_go ? vec_push(&h->archived.files, *file) : OK;
}

static Status
send_file(Handover *h, const WalFile *file)
{
    Paths paths = paths_of(file);
    int lock = -1;
    Status status = lock_for_command(h, &lock);

    if (status == OK)
    {
        status = give_away(h, file, &paths, lock);

        /* A daemon that the command has left behind shares the descriptor. */
        flock(lock, LOCK_UN);
    }
    file_close(lock);
    TRY(status);
    if (h->plan.command && !h->is_believed)
        return vec_push(&h->unread.files, *file);
    while (h->unread.first < h->unread.files.count)
        TRY(mark_done(h, &h->unread.files.items[h->unread.first++]));
    return mark_done(h, file);
}

static Status
send_older(Handover *h)
{
    TRY(send_file(h, &h->older.files.items[h->older.first]));
    h->older.first++;
    return OK;
}

/* A killed run may have got as far as either file's name, which need not be durable yet. */
static Status
adopt_archived(Handover *h, const WalFile *file)
{
    Paths paths = paths_of(file);
    bool is_there;

    TRY(exists(h, paths.file, &is_there));
    TRY(files_adopt(h->files, paths.file));
    TRY(files_adopt(h->files, paths.done));
    TRY(files_sync(h->files));
    if (!is_there)
        return files_unlink(h->files, paths.done);
    return file->may_go ? vec_push(&h->archived.files, *file) : OK;
}

static Status
send_own(Handover *h)
{
    WalFile file = own_segment(h, h->next_own);
    bool is_archived;

    TRY(wal_space_is_archived(h->cluster, &h->format, file.number, &is_archived));
    TRY(is_archived ? adopt_archived(h, &file) : send_file(h, &file));
    h->next_own++;
    return OK;
}

Status
handover_next(Handover *h, Lsn end)
{
    Assert(h->files && handover_is_due(h, end));
    return h->older.first < h->older.files.count ? send_older(h) : send_own(h);
}

/*
 * As RemoveXlogFile(). The new name is durable before a byte is written under it, and before the
 * status file goes, without which the old name would be archived again. With no "path" the
 * segment is removed. So is one that cannot be reused, which would stand before a gap.
 */
static Status
recycle(const Handover *h, const WalFile *old, const char *path, bool *is_made)
{
    Paths paths = paths_of(old);

    *is_made = path && old->is_reusable && has_own_blocks(h, old);
    TRY(*is_made ? files_rename(h->files, paths.file, path) : files_unlink(h->files, paths.file));
    TRY(files_sync(h->files));
    return files_unlink(h->files, paths.done);
}

/* As KeepLogSeg(). */
static bool
next_may_go(const Handover *h, WalSegment current)
{
    const WalQueue *queue = &h->archived;

    return queue->first < queue->files.count &&
           current - queue->files.items[queue->first].number > h->plan.kept;
}

Status
handover_reuse(Handover *h, Lsn from, Lsn to)
{
    uint64_t size = h->format.segment_size;

    for (WalSegment segment = from / size; segment * size < to; segment++)
    {
        char path[WAL_PATH_SIZE];
        bool is_there;

        wal_segment_path(&h->format, segment, path);
        TRY(exists(h, path, &is_there));
        while (!is_there && next_may_go(h, from / size))
            TRY(recycle(h, &h->archived.files.items[h->archived.first++], path, &is_there));
    }
    return OK;
}

Status
handover_remove_reusable(Handover *h, Lsn checkpoint_at)
{
    while (next_may_go(h, checkpoint_at / h->format.segment_size))
    {
        const WalFile *file = &h->archived.files.items[h->archived.first++];
        bool is_made;

        if (file->number > h->last_pinned)
            TRY(recycle(h, file, NULL, &is_made));
    }
    return OK;
}

static uint64_t
count_reusable(const WalQueue *queue)
{
    uint64_t count = 0;

    for (size_t i = queue->first; i < queue->files.count; i++)
        count += queue->files.items[i].is_reusable;
    return count;
}

uint64_t
handover_held(const Handover *h, Lsn end)
{
    WalSegment first = Max(h->next_own, h->last_pinned + 1);
    WalSegment past = end / h->format.segment_size + 1;
    uint64_t count = count_reusable(&h->archived) + count_reusable(&h->older);

    /* An earlier process may have reused some. A dry run has made none. */
    for (WalSegment segment = first; segment < past; segment++)
    {
        WalFile file = own_segment(h, segment);

        if (has_own_blocks(h, &file))
            count++;
        else if (!h->files)
            break;
    }
    return count;
}

Lsn
handover_oldest_taken(const Handover *h)
{
    Lsn oldest = UINT64_MAX;

    for (size_t i = 0; i < h->archived.first; i++)
    {
        const WalFile *file = &h->archived.files.items[i];

        if (strcmp(file->name, own_segment(h, file->number).name) == 0)
            oldest = Min(oldest, file->number * h->format.segment_size);
    }
    return oldest;
}

uint64_t
handover_count(const Handover *h)
{
    return h->count;
}

uint64_t
handover_count_unread(const Handover *h)
{
    return h->unread.files.count - h->unread.first;
}

const char *
handover_failed_on(const Handover *h)
{
    return h->failed_on.name[0] ? h->failed_on.name : NULL;
}
