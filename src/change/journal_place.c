/*
 * Finds room for the journal, which is needed most when the disk has none. In this order:
 *
 *   a new file        in --journal-dir, or else in the data directory
 *   a spare segment   a recycled one that lies wholly past the end of the WAL, renamed
 *   the WAL's tail    the unused rest of the last segment, if the run logs no pages
 *   a free-space map  the largest, renamed; the server makes it again, and never relies on it
 *
 * The last three have their blocks already, so writing to them needs no free space.
 */
#include "change/journal_place.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "cluster/volume.h"
#include "lifecycle/after_file.h"
#include "state.h"
#include "storage/disk.h"
#include "storage/file.h"
#include "wal/read/end.h"
#include "wal/write/space.h"

/* Each lap of the ring costs a sync of all that was written. */
#define FULL_SIZE ((uint64_t) 16 * 1024 * 1024)

/* A file of the cluster's that it can do without, and whose blocks are allocated. */
typedef struct Donor
{
    char path[REL_PATH_SIZE];
    uint64_t offset; /* from which it is lent, or 0 if it is given up whole */
    uint64_t size;
} Donor;

uint64_t
journal_size_for(const Disk *disk)
{
    /*
     * With copy on write, the ring takes twice its size, and each page that it carries needs room.
     */
    uint64_t share = copy_on_write_name(disk->type) ? 32 : 4;

    return Min(FULL_SIZE, disk->free_bytes / share / JOURNAL_UNIT * JOURNAL_UNIT);
}

/* Resume must learn of the rebuilds from the fence, since the journal goes before them. */
static void
pass_on_options(const ChangeOptions *options, FenceNote *note)
{
    const Lifecycle *outer = options->outer;
    const char *script = after_file_path(options);

    if (!outer || !fence_has_reindex(&outer->note))
    {
        if (script)
            snprintf(note->options, sizeof(note->options), FENCE_AFTER_SCRIPT "%s\n", script);
        return;
    }

    bool fits = strlen(note->path) + strlen(outer->note.options) < FENCE_PATH_SIZE;

    snprintf(note->options, sizeof(note->options), "%s",
             fits ? outer->note.options : FENCE_REINDEX "\n" FENCE_NOT_ALL "\n");
}

/* The note comes first, so that no journal can be left behind without a fence that names it. */
PRINTF_LIKE(3, 4)
static Status
announce(Change *change, const char *command, const char *format, ...)
{
    FenceNote note = {.run_id = change->info.run_id};
    va_list args;

    va_start(args, format);
    int length = vsnprintf(note.path, sizeof(note.path), format, args);
    va_end(args);
    if (length >= (int) sizeof(note.path) || strchr(note.path, '\n'))
        return fail(ERR_USAGE, "the journal's path is too long, or holds a newline");
    snprintf(note.command, sizeof(note.command), "%s", command);
    pass_on_options(&change->options, &note);

    TRY(after_file_take(change->cluster, &change->options));
    TRY(lifecycle_fence_version(change->lifecycle, change->files, &note));
    memcpy(change->journal_path, note.path, sizeof(note.path));
    return OK;
}

static Status
make_file(Change *change, const char *directory, uint64_t least, uint64_t *size)
{
    Disk disk;

    TRY(disk_measure(change->cluster->storage.directory, directory, &disk));
    *size = Max(journal_size_for(&disk), least);
    return files_extend(change->files, change->journal_path, *size);
}

static void
consider(Donor *best, int at, const char *name, const char *path)
{
    struct stat info;

    if (fstatat(at, name, &info, AT_SYMLINK_NOFOLLOW) == 0 && S_ISREG(info.st_mode) &&
        info.st_nlink == 1 && info.st_blocks * 512 >= info.st_size &&
        (uint64_t) info.st_size > best->size && strlen(path) < sizeof(best->path))
    {
        memcpy(best->path, path, strlen(path) + 1);
        best->size = (uint64_t) info.st_size;
    }
}

/* How far the WAL can reach even if the run logs no page. */
static Lsn
least_wal_end(const Change *change)
{
    return wal_finishing_limit(&change->wal_format, change->state.wal.next + WAL_OPENING_BYTES);
}

/* The last one, so that those before it can still take WAL. */
static void
find_spare_segment(const Change *change, Donor *best)
{
    const WalFormat *format = &change->wal_format;
    WalSegment needed = (least_wal_end(change) - 1) / format->segment_size;
    uint64_t spares = wal_segments_after(change->cluster, format, needed);
    char path[WAL_PATH_SIZE];

    wal_segment_path(format, needed + spares, path);
    if (spares > 0)
        consider(best, change->cluster->storage.directory, path, path);
}

typedef struct MapSearch
{
    Donor *best;
    const char *database;
} MapSearch;

static Status
consider_map(void *context, int directory, const char *name)
{
    const MapSearch *search = context;
    size_t digits = strspn(name, "0123456789");
    char path[2 * NAME_MAX + 16];
    bool is_longer;

    if (digits == 0 || strcmp(name + digits, "_fsm") != 0)
        return OK;

    /* Taking the first segment of a longer map would leave the others without it. */
    snprintf(path, sizeof(path), "%s.1", name);
    TRY(file_exists(directory, path, &is_longer));
    if (is_longer)
        return OK;
    snprintf(path, sizeof(path), "base/%s/%s", search->database, name);
    consider(search->best, directory, name, path);
    return OK;
}

static Status
search_database(void *best, int directory, const char *name)
{
    error_free(directory_each(directory, name, consider_map, &(MapSearch){best, name}));
    return OK;
}

/*
 * A run that logs no pages leaves the last segment's end unused, and the server will overwrite it.
 */
static void
find_wal_tail(const Change *change, uint64_t least, Donor *best)
{
    const WalFormat *format = &change->wal_format;
    Lsn start = least_wal_end(change);
    uint64_t offset = (start - 1) % format->segment_size + 1;
    char path[WAL_PATH_SIZE];
    Donor segment = {.offset = offset};

    wal_segment_path(format, (start - 1) / format->segment_size, path);
    consider(&segment, change->cluster->storage.directory, path, path);
    if (change->state.writes_wal || segment.size < offset + least)
        return;
    segment.size -= offset;
    *best = segment;
}

static Status
find_donor(const Change *change, uint64_t least, Donor *donor)
{
    find_spare_segment(change, donor);
    if (donor->size < least)
        find_wal_tail(change, least, donor);
    if (donor->size < least)
        TRY(directory_each(change->cluster->storage.directory, "base", search_database, donor));
    if (donor->size >= least)
        return OK;
    return with_hint(with_detail(fail(ERR_REFUSED, "there is no room for the journal"),
                                 "It needs %" PRIu64 " kB, a spare WAL segment, or a "
                                 "free-space map of that size.",
                                 least / 1024),
                     "Name a directory on another disk with --journal-dir, or see whether "
                     "\"pg_reltool reclaim\" can free some room.");
}

static Status
take_over(Change *change, const char *command, uint64_t least, uint64_t *size)
{
    Donor donor = {0};

    TRY(find_donor(change, least, &donor));
    *size = donor.size;
    if (donor.offset > 0)
    {
        TRY(undo_log_save_range(change->undo, donor.path, donor.offset,
                                Min(donor.size, JOURNAL_MAX_SIZE)));
        TRY(undo_log_sync(change->undo));
        return announce(change, command, "%s+%" PRIu64, donor.path, donor.offset);
    }
    TRY(undo_log_save_rest(change->undo, donor.path, 0));
    TRY(undo_log_sync(change->undo));
    TRY(announce(change, command, "%.*s/" JOURNAL_NAME,
                 (int) (strrchr(donor.path, '/') - donor.path), donor.path));

    /* Under its old name, the journal's bytes would be a damaged file of the cluster's. */
    TRY(files_rename(change->files, donor.path, change->journal_path));
    change->touched = true;
    return files_sync(change->files);
}

Status
journal_place(Change *change, const char *command)
{
    const char *directory = change->options.journal_directory;
    uint64_t least = journal_min_size(&change->info, change->control.layout.block_size);
    uint64_t size = 0;

    if (directory)
        TRY(announce(change, command, "%s/" JOURNAL_NAME ".%016" PRIx64, directory,
                     change->info.run_id));
    else
        TRY(announce(change, command, JOURNAL_NAME));

    /* What take_over() finds is spare only if no server runs, or has run since the lock. */
    TRY(lifecycle_hold_pid_file(change->lifecycle));
    TRY(fence_require_same_control(change->cluster));

    Status status = make_file(change, directory ? directory : ".", least, &size);
    if (error_is_disk_full(status) && !directory)
    {
        error_free(status);
        status = take_over(change, command, least, &size);
    }
    TRY(status);
    change->state.undo_length = undo_log_length(change->undo);
    return journal_create(change->files, change->journal_path, size, &change->info, &change->state,
                          &change->journal);
}

/* A server's stop, and the earlier steps of a rescue or of --reindex, may yet make room. */
Status
journal_place_foresee(const Change *change, const Bytes *request)
{
    RunInfo info = change->info;
    Donor donor = {0};
    Disk disk;

    if (change->options.journal_directory || change->options.outer || change->cluster->clean_stop)
        return OK;
    info.request = *request;
    TRY(disk_measure(change->cluster->storage.directory, ".", &disk));

    uint64_t least = journal_min_size(&info, change->control.layout.block_size);
    return disk.free_bytes < least ? find_donor(change, least, &donor) : OK;
}
