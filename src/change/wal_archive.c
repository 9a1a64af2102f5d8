/* Decides whether a run's segments may leave, and when; wal/write/handover.c does the rest. */
#include "change/wal_archive.h"

#include <fcntl.h>
#include <libgen.h>

#include "cluster/slots.h"
#include "files/relocate.h"
#include "state.h"
#include "storage/disk.h"
#include "storage/file.h"
#include "util/assert.h"
#include "wal/read/followers.h"
#include "wal/read/limits.h"
#include "wal/write/archive_command.h"
#include "wal/write/space.h"
#include "wal/write/spool.h"

#define KEEPS_ALL UINT64_MAX

#define STOP_REASON "the WAL could not be archived"

#define COMMAND_HINT                                                                               \
    "Give a command that reads %%p with --archive-command, or a directory on another disk with "   \
    "--spool-wal."

/* Besides each image: its headers, and at worst a transaction of its own around it. */
#define RECORD_BYTES_PER_PAGE 1024

static Status
choose_command(const Change *change, const char **command)
{
    const char *given = change->options.archive_command;

    if (!given && cluster_archiving(change->cluster) == ARCHIVING_OFF)
        return with_hint(fail(ERR_REFUSED, "--wal=archive has no archive: archive_mode is off"),
                         "Name a directory for the WAL with --spool-wal, or leave --wal=archive "
                         "out.");

    Status status = archive_command_find(change->cluster, given, command);

    if (status == OK && archive_command_discards(*command, true))
        status = fail(ERR_REFUSED, "archive command \"%s\" would throw the WAL away", *command);
    return status == OK ? OK : with_hint(status, COMMAND_HINT);
}

/* A slot that holds any WAL stands before the run, and its reader takes WAL from pg_wal alone. */
static Status
require_no_slot(const Cluster *cluster)
{
    Slots slots = {0};
    Status status = slots_read(cluster, &slots);

    vec_foreach (slot, &slots)
        if (status == OK && slot->persistent && slot_holds_wal(slot))
            status = with_hint(
                with_detail(
                    fail(ERR_REFUSED, "replication slot \"%s\" needs the run's WAL", slot->name),
                    "--wal=archive would remove it from pg_wal before the slot is read."),
                "Use --wal=write, with room for all the WAL, or give the slot up with \"pg_reltool "
                "reclaim --drop-slot=%s\".",
                slot->name);
    vec_free(&slots);
    return status;
}

/* The summarizer has yet to read all that the run writes. */
static Status
find_kept(const Cluster *cluster, uint64_t *kept)
{
    WalLimits limits = wal_limits_read(cluster);
    bool summarizes;

    if (settings_bool(cluster->settings, "summarize_wal", false, &summarizes) == SETTING_UNKNOWN)
        return with_hint(
            with_detail(fail(ERR_REFUSED, "the configuration is not known in full"),
                        "So it is not known which segments the server would keep in pg_wal."),
            "Make the configuration readable, or use --wal=write.");
    *kept = summarizes ? KEEPS_ALL : limits.keep_segments;
    return OK;
}

/* The spool may not exist yet, but its parent does. */
static Status
spool_is_beside_wal(const Cluster *cluster, const char *spool, bool *is_beside)
{
    PathText path;
    Disk disk, wal;
    Status status = disk_measure(AT_FDCWD, spool, &disk);

    if (error_is_missing(status))
    {
        error_free(status);
        TRY(path_join(spool, "", &path));
        status = disk_measure(AT_FDCWD, dirname(path.text), &disk);
    }
    TRY(status);
    TRY(disk_measure(cluster->storage.directory, WAL_DIRECTORY, &wal));
    *is_beside = disk.device == wal.device;
    return OK;
}

Status
wal_archive_plan(Change *change)
{
    const ChangeOptions *options = &change->options;
    WalArchive *archive = &change->archive;
    HandoverPlan plan = {.spool_directory = options->spool_directory,
                         .codec = spool_codec(options->file_compression),
                         .no_sync = options->no_sync,
                         .start = change->info.stamp};

    if (options->wal != WAL_MODE_ARCHIVE)
        return OK;
    if (change->control.wal_level == WAL_LEVEL_MINIMAL)
        return with_hint(fail(ERR_REFUSED, "--wal=archive has no use at wal_level=minimal"),
                         "Leave it out: such a cluster's run writes next to no WAL.");
    if (change->info.undo_file[0] != '\0')
        return with_hint(fail(ERR_USAGE, "a run with an undo file cannot archive its WAL"),
                         "Leave --wal=archive out.");
    if (plan.spool_directory)
    {
        TRY(spool_check_path(change->cluster, plan.spool_directory));
        TRY(spool_is_beside_wal(change->cluster, plan.spool_directory, &archive->spool_is_beside));
    }
    else
        TRY(choose_command(change, &plan.command));
    TRY(require_no_slot(change->cluster));
    TRY(find_kept(change->cluster, &plan.kept));
    archive->kept = plan.kept;
    TRY(handover_create(change->cluster, &plan, &archive->handover));
    archive->saves_room = wal_archive_saves_room(change, &archive->lacked);
    return OK;
}

static bool
is_working(const Change *change)
{
    return change->archive.is_open && change->archive.failure == OK;
}

static void
give_up(WalArchive *archive, Status status)
{
    if (status == OK)
        return;
    archive->failure = first_error(archive->failure, with_kind(status, ERR_WRITE));
    monitor_halt(archive->monitor, STOP_REASON);
}

static Status
open_archive(Change *change, const Monitor *monitor)
{
    WalArchive *archive = &change->archive;

    archive->monitor = monitor;
    TRY(handover_open(archive->handover, change->files, monitor));
    archive->is_open = true;
    return OK;
}

/*
 * The WAL before this place is synced, no batch in the journal replays into it, and no page that is
 * not yet synced depends on it. Only segments that lie wholly before it may leave.
 */
static Lsn
change_wal_settled(const Change *change)
{
    Assert(change->applying == 0 && journal_is_empty(change->journal));
    return change->state.wal.next;
}

bool
wal_archive_is_due(const Change *change)
{
    return is_working(change) && handover_is_due(change->archive.handover, change->state.wal.next);
}

void
wal_archive_hand_over(Change *change)
{
    while (wal_archive_is_due(change))
        give_up(&change->archive,
                handover_next(change->archive.handover, change_wal_settled(change)));
}

Status
wal_archive_begin(Change *change, const Monitor *monitor)
{
    WalArchive *archive = &change->archive;

    if (!archive->handover || change->options.dry_run)
        return OK;
    give_up(archive, open_archive(change, monitor));
    if (wal_archive_is_due(change))
        monitor_stage(monitor, "archiving older WAL", 0);
    while (wal_archive_is_due(change))
    {
        TRY(monitor_check(monitor));
        give_up(archive, handover_next(archive->handover, change_wal_settled(change)));
        change->touched |= handover_count(archive->handover) > 0;
    }
    return archive->failure != OK ? error_copy(archive->failure) : OK;
}

Status
wal_archive_resume(Change *change, const ChangeOptions *options, bool was_asked,
                   const Monitor *monitor)
{
    if (options->wal != WAL_MODE_ARCHIVE || !change->state.writes_wal)
        return OK;
    change->options.wal = options->wal;
    change->options.spool_directory = options->spool_directory;
    change->options.archive_command = options->archive_command;
    change->options.file_compression = options->file_compression;
    change->archive.monitor = monitor;

    Status status = wal_archive_plan(change);

    if (status == OK)
        status = open_archive(change, monitor);
    if (status != OK && was_asked)
    {
        change->broken = true;
        return status;
    }
    give_up(&change->archive, status);
    if (change->writers)
        page_writers_fit(change, journal_capacity(change->journal));
    return OK;
}

void
wal_archive_note_earlier(Change *change)
{
    change->archive.was_used = true;
}

Lsn
wal_archive_untouched_before(const Change *change, Lsn latest)
{
    const Handover *handover = change->archive.handover;

    return handover ? Min(latest, handover_oldest_taken(handover)) : latest;
}

Status
wal_archive_reuse(Change *change, Lsn from, Lsn to)
{
    return change->archive.is_open ? handover_reuse(change->archive.handover, from, to) : OK;
}

bool
wal_archive_reuses(const Change *change)
{
    const WalArchive *archive = &change->archive;

    return archive->handover && archive->failure == OK && archive->kept != KEEPS_ALL;
}

size_t
wal_archive_batch_bytes(const Change *change)
{
    return change->archive.handover ? change->wal_format.segment_size / 2 : SIZE_MAX;
}

/* A batch can begin at the very end of a segment, with those of the keep setting behind it. */
static uint64_t
segments_in_ring(const Change *change)
{
    uint64_t size = change->wal_format.segment_size;
    uint64_t block_size = change->control.layout.block_size;
    uint64_t pages = Max(wal_archive_batch_bytes(change) / block_size, MAX_GROUP_PAGES);
    uint64_t reach =
        wal_finishing_limit(&change->wal_format, pages * (block_size + RECORD_BYTES_PER_PAGE));

    return change->archive.kept + 1 + (reach + size - 1) / size;
}

bool
wal_archive_saves_room(const Change *change, uint64_t *lacking)
{
    if (!wal_archive_reuses(change) || change->archive.spool_is_beside)
        return false;

    uint64_t ring = segments_in_ring(change);

    *lacking = ring - Min(ring, handover_held(change->archive.handover, change->state.wal.next));
    return true;
}

/*
 * The server's first new segment, too, should not need room of its own. The run's checkpoint may
 * begin in a segment that it has filled: that one is archived, but the server starts from it.
 */
static Status
reuse_for_the_end(Change *change)
{
    Lsn end = change->state.wal.next;
    Lsn needed = change->state.finished ? change->control.checkpoint_at : end;

    return wal_archive_reuse(change, needed, end + change->wal_format.segment_size);
}

Status
wal_archive_before_seal(Change *change)
{
    if (wal_archive_is_due(change))
        TRY(commit_state(change));
    return reuse_for_the_end(change);
}

/* A resume with --wal=archive leaves no other trace, since its options are not recorded. */
static Status
has_offered_wal(const Change *change, bool *has_offered)
{
    const WalFormat *format = &change->wal_format;
    WalSegment first = change->info.stamp / format->segment_size;
    char ready[WAL_PATH_SIZE];

    TRY(wal_space_is_archived(change->cluster, format, first, has_offered));
    wal_ready_path(format, first, ready);
    return *has_offered ? OK : file_exists(change->cluster->storage.directory, ready, has_offered);
}

/*
 * Even with archive_mode off, what a command or a spool is still owed must be marked: the next run
 * hands over only what is ready, and removes the rest.
 */
static Status
mark_what_waits(Change *change)
{
    Control before;
    bool is_owed = change->options.wal == WAL_MODE_ARCHIVE || change->archive.was_used ||
                   cluster_archiving(change->cluster) != ARCHIVING_OFF;

    if (!is_owed)
        TRY(has_offered_wal(change, &is_owed));
    if (!is_owed)
        return OK;
    TRY(control_parse(change->info.original_control, &before));
    return wal_space_mark_ready(change->files, change->cluster, &change->wal_format,
                                before.checkpoint_at, change->state.wal.next);
}

Status
wal_archive_after_seal(Change *change)
{
    if (change->options.wal != WAL_MODE_ARCHIVE && !change->resumed)
        return OK;
    wal_archive_hand_over(change);
    TRY(reuse_for_the_end(change));

    /* While nothing was archived, an earlier process may have filled the disk with segments. */
    if (change->resumed && change->archive.is_open)
        TRY(handover_remove_reusable(change->archive.handover, change->control.checkpoint_at));
    TRY(mark_what_waits(change));
    return files_sync(change->files);
}

static const char *
next_step(const Cluster *cluster, bool is_fenced)
{
    if (is_fenced)
        return "Fix that and run \"pg_reltool resume --wal=archive\", or add --spool-wal=DIR to "
               "have the WAL go to another disk.";
    if (cluster_archiving(cluster) == ARCHIVING_OFF)
        return "Fix that and run the command again before the server starts: archive_mode is off, "
               "so the server would remove the WAL that was not archived. No resume is needed.";
    return "Fix that and run the command again. No resume is needed: the WAL that was not archived "
           "waits for the server in pg_wal.";
}

/* A command that has been cut short, or whose success was not noted, may refuse to overwrite. */
static Status
advise(Status failure, const char *name, const char *next)
{
    if (!name)
        return with_hint(failure, "%s", next);
    return with_hint(failure,
                     "%s If the archive has %s already, compare the two. If they are the same, "
                     "rename \"%s/%s.ready\" to \"%s.done\"; if not, remove the archive's.",
                     next, name, WAL_STATUS_DIRECTORY, name, name);
}

Status
wal_archive_close(Change *change, bool is_fenced, ArchiveSummary *summary)
{
    WalArchive *archive = &change->archive;
    const Handover *handover = archive->handover;

    *summary = (ArchiveSummary){.is_used = change->options.wal == WAL_MODE_ARCHIVE,
                                .files = handover ? handover_count(handover) : 0};
    summary->unread_files = handover ? handover_count_unread(handover) : 0;
    summary->saves_room = archive->saves_room;
    summary->new_segments = archive->lacked;
    if (archive->failure != OK)
    {
        summary->failure = advise(archive->failure, handover ? handover_failed_on(handover) : NULL,
                                  next_step(change->cluster, is_fenced));

        /* What follows the run, such as the rebuilding of indexes, need not stop. */
        monitor_halt(archive->monitor, NULL);
    }
    return handover_close(archive->handover);
}
