/* The warnings and next steps of --wal=archive, and the commands that go with a spool. */
#include "command/common/archiving.h"

#include <fcntl.h>
#include <inttypes.h>

#include "change/wal_archive.h"
#include "files/relocate.h"
#include "forecast/obstacles.h"
#include "storage/disk.h"
#include "util/shell.h"
#include "util/units.h"
#include "wal/read/followers.h"
#include "wal/write/spool.h"

Status
spool_words(Arena *arena, const Cluster *cluster, CodecKind kind, const char *spool,
            SpoolWords *words)
{
    static const char *const readers[][2] = {[CODEC_NONE] = {"cat", ""},
                                             [CODEC_LZ4] = {"lz4 -dc", ".lz4"},
                                             [CODEC_GZIP] = {"gzip -dc", ".gz"}};
    const char *word, *data, *within, *escaped;

    TRY(GOT(word = shell_word(arena, spool)));
    TRY(GOT(data = shell_word(arena, cluster->path)));
    TRY(GOT(words->unspool = arena_printf(arena, "pg_reltool unspool %s %s", word, data)));
    TRY(GOT(within = escape_marks(arena, word, '%', "%%", false)));
    TRY(GOT(words->restore_command = arena_printf(arena, "%s < %s/%%f%s > %%p", readers[kind][0],
                                                  within, readers[kind][1])));
    TRY(GOT(escaped = escape_marks(arena, words->restore_command, '\\', "\\\\", false)));
    TRY(GOT(words->restore_literal = escape_marks(arena, escaped, '\'', "''", true)));
    TRY(GOT(words->unspool_step = arena_printf(
                arena,
                "The archive has a gap until it gets the spooled WAL. Once the archiver "
                "works, and best before the server starts, run: %s",
                words->unspool)));
    return GOT(words->restore_step = arena_printf(
                   arena,
                   "Until then a restore or a standby needs this, after \"||\" behind your "
                   "own command: restore_command = %s",
                   words->restore_literal));
}

static bool
has_time_limit(const Monitor *monitor)
{
    return monitor && monitor->seconds_left && monitor->seconds_left(monitor->context) < 1e20;
}

/* A standby without a slot cannot be seen from here. */
Status
archiving_warn(const Run *run)
{
    const Request *request = run->request;
    const Monitor *monitor = request->monitor;
    RunResult *result = run->result;

    if (request->change.wal != WAL_MODE_ARCHIVE || run->order.count == 0 || run->resumed)
        return OK;
    if (!wal_archive_reuses(run->change))
        TRY(result_add_text(result, &result->warnings,
                            "summarize_wal is on, so the run's WAL stays in pg_wal for the "
                            "summarizer, and needs as much room as with --wal=write"));
    else if (run->cluster->control.limits.max_wal_senders > 0)
        TRY(result_add_text(result, &result->warnings,
                            "the run's WAL leaves pg_wal as it is archived: a standby with neither "
                            "a slot nor a restore_command is lost"));
    if (request->change.estimate || has_time_limit(monitor))
        TRY(result_add_text(result, &result->warnings,
                            "the time that archiving takes is not foreseen, so the run may take "
                            "longer than %s",
                            request->change.estimate ? "estimated" : "its limit"));

    /* A rescue makes several runs, and tells their warnings once, at its end. */
    while (!run->filter && monitor && monitor->warn &&
           result->warnings_told < result->warnings.count &&
           monitor->warn(monitor->context, result->warnings.items[result->warnings_told]))
        result->warnings_told++;
    return OK;
}

static Status
advise_on_spool(const Run *run)
{
    const ChangeOptions *options = &run->request->change;
    RunResult *result = run->result;
    PathText path;
    const char *spool = realpath(options->spool_directory, path.text);
    SpoolWords words;
    Disk disk;

    spool = spool ? spool : options->spool_directory;
    TRY(spool_words(&result->arena, run->cluster, spool_codec(options->file_compression), spool,
                    &words));
    TRY(result_add_text(result, &result->warnings, "the spool has the only copy of the run's WAL"));
    error_free(disk_measure(AT_FDCWD, spool, &disk));
    if (disk.in_memory)
        TRY(result_add_text(result, &result->warnings,
                            "spool \"%s\" is kept in memory, and a restart loses it", spool));
    TRY(result_add_text(result, &result->next_steps, "%s", words.unspool_step));
    return result_add_text(result, &result->next_steps, "%s", words.restore_step);
}

/* Only the server fills the segment with the run's checkpoint. */
static Status
warn_of_last_segment(const Run *run)
{
    return result_add_text(
        run->result, &run->result->warnings,
        "archive_mode is off, so nothing archives the segment in which the run ends, and the "
        "archived WAL can end in the middle of a table: a restore needs that segment too, so "
        "copy what is in pg_wal before the server starts");
}

static Status
warn_of_unread(const Run *run, uint64_t count)
{
    return result_add_text(
        run->result, &run->result->warnings,
        "the archive command reported success for %" PRIu64
        " waiting WAL file%s without reading any, so what waited stays in pg_wal and takes room "
        "there: if the archive has such a file with the same bytes, rename its .ready file in "
        "pg_wal/archive_status to .done; if not, fix the command before the server starts",
        count, plural(count));
}

/* A stop, or a lack of room for the WAL, is what the failure has led to. */
Status
archiving_account(const Run *run, ArchiveSummary *summary, Status status)
{
    const ChangeOptions *options = &run->request->change;
    RunResult *result = run->result;
    Status failure = summary->failure;

    summary->failure = OK;
    result->wal_files_archived = summary->files;
    result->wal_most_new_segments = summary->new_segments;
    result->wal_is_reused = summary->saves_room;
    if (failure != OK &&
        (status == OK || status->kind == ERR_STOPPED || error_is_disk_full(status) ||
         obstacle_is(status, OBSTACLE_NO_ROOM_FOR_WAL) ||
         strcmp(status->message, failure->message) == 0))
        status = first_error(failure, status);
    else if (failure != OK)
    {
        status =
            first_error(status, result_add_text(result, &result->warnings, "%s", failure->message));
        error_free(failure);
    }

    if (summary->unread_files > 0)
        status = first_error(status, warn_of_unread(run, summary->unread_files));
    if (summary->is_used && cluster_archiving(run->cluster) == ARCHIVING_OFF &&
        (summary->files > 0 || run->resumed))
        status = first_error(status, warn_of_last_segment(run));

    /* An earlier process of the run may have spooled all that was to be spooled. */
    if (options->spool_directory && (summary->files > 0 || run->resumed))
        status = first_error(status, advise_on_spool(run));
    return status;
}
