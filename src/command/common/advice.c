/* Tells, in a RunResult, what a finished run means for the cluster and for those who follow it. */
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>

#include "cluster/slots.h"
#include "command/common/after.h"
#include "command/common/inexact.h"
#include "forecast/obstacles.h"
#include "storage/disk.h"
#include "wal/read/followers.h"

/* This near to wraparound the server takes no more XIDs (SetTransactionIdLimit), or soon will not.
 */
#define WRAPAROUND_MARGIN 3000000

static uint32_t
xid_age(const Checkpoint *checkpoint)
{
    return (Xid) checkpoint->next_xid - checkpoint->oldest_xid;
}

static Status
advise_on_slots(const Run *run, const Slots *slots)
{
    RunResult *result = run->result;

    vec_foreach (slot, slots)
        TRY(result_add_text(result, &result->next_steps,
                            slot->kind == SLOT_PHYSICAL
                                ? "Rebuild the standby that uses replication slot \"%s\"."
                                : "Logical replication slot \"%s\" goes on, and needs nothing.",
                            slot->name));
    return OK;
}

static Status
advise_on_archive(const Run *run)
{
    const Settings *settings = run->cluster->settings;
    const char *archiver;

    if (cluster_archiving(run->cluster) == ARCHIVING_OFF)
        return OK;
    settings_text(settings, "archive_library", "", &archiver);
    if (archiver[0] == '\0')
        settings_text(settings, "archive_command", "unknown", &archiver);
    return result_add_text(run->result, &run->result->next_steps,
                           "The WAL archive (%s) can restore an older backup only up to this run.",
                           archiver);
}

/* For a statement that any database would do for. */
static const char *
some_database(const Catalog *catalog)
{
    const char *name = catalog ? "template1" : "postgres";

    for (size_t i = 0; catalog && i < catalog->ndatabases; i++)
        if (strcmp(catalog->databases[i].name, "postgres") == 0)
            name = "postgres";
    return name;
}

/* See change/wal_switch.c. */
static Status
advise_on_switch(const Run *run)
{
    RunResult *result = run->result;

    TRY(after_add(result, (AfterStep){some_database(run->catalog), "SELECT pg_switch_wal()",
                                      .required = false}));
    return result_add_text(result, &result->next_steps,
                           "Once the server is up, with room for a WAL segment and its standbys "
                           "caught up, run \"SELECT pg_switch_wal()\". The run could not spare "
                           "that segment, so until then the archive ends in the middle of it, and "
                           "a restore to that end can lose a table.");
}

static Status
advise_after_skip(const Run *run)
{
    RunResult *result = run->result;
    Slots slots = {0};

    TRY(result_add_text(result, &result->next_steps,
                        "Rebuild every standby from a new base backup. The changes are not in the "
                        "WAL, so replay stops at this run with \"smgr_redo: unknown op code 240\", "
                        "and pg_rewind cannot cross it."));
    TRY(result_add_text(result, &result->next_steps,
                        "Take a new full backup once the server is up; an incremental one is "
                        "refused."));
    error_free(slots_read(run->cluster, &slots));

    Status status = advise_on_slots(run, &slots);
    vec_free(&slots);
    TRY(status);
    return advise_on_archive(run);
}

static Status
warn_if_in_memory(RunResult *result, const char *directory, const char *what)
{
    Disk disk;

    error_free(disk_measure(AT_FDCWD, directory, &disk));
    return disk.in_memory ? result_add_text(result, &result->warnings,
                                            "the %s is kept in memory (\"%s\"), and a power cut "
                                            "or a restart loses it",
                                            what, directory)
                          : OK;
}

static Status
add_warnings(const Run *run, const ChangeSummary *summary)
{
    const ChangeOptions *options = &run->request->change;
    RunResult *result = run->result;
    char path[PATH_MAX];

    if (options->journal_directory)
        TRY(warn_if_in_memory(result, options->journal_directory, "journal"));
    if (options->undo_file)
    {
        snprintf(path, sizeof(path), "%s", options->undo_file);
        TRY(warn_if_in_memory(result, dirname(path), "undo file"));
    }
    if (run->cluster->settings_error != OK && run->catalog)
        TRY(result_add_text(result, &result->warnings, "the configuration is not known in full: %s",
                            run->cluster->settings_error->message));
    if (summary->left_out_map_pages)
        TRY(result_add_text(result, &result->warnings,
                            "the disk was too full for visibility or free-space maps to grow, so "
                            "index-only scans and the reuse of free space may be worse until the "
                            "next VACUUM"));
    if (summary->copies_on_write && result->bytes_freed > 0)
        TRY(result_add_text(
            result, &result->warnings,
            "the file system copies on write, so its snapshots keep what was freed; "
            "trust the measured free space"));
    return OK;
}

static Status
note_wraparound(const Run *run)
{
    if (!run->request->freeze || run->result->xid_age_after < INT32_MAX - WRAPAROUND_MARGIN)
        return OK;

    Status why = obstacle_error(OBSTACLE_WRAPAROUND, NULL);
    Status status = account_skip(run->result, (RelationName){0}, why);
    error_free(why);
    return status;
}

Status
account_for_change(const Run *run, const ChangeSummary *summary)
{
    const Control *control = &run->cluster->control;
    RunResult *result = run->result;
    bool is_minimal = control->wal_level == WAL_LEVEL_MINIMAL;
    bool fenced = run->lifecycle.fence != FENCE_NONE;
    Disk disk;

    if (fenced || run->resumed)
        result->state = fenced ? "fenced" : cluster_state_name(STATE_SHUT_DOWN);
    result->pages_written = summary->pages_written;
    result->wal_start = summary->wal_start;
    result->wal_bytes = budget_likely(run, summary);
    result->wal_budget_bytes = budget_most(run, summary);
    result->restore_point = summary->restore_point;
    result->undo_bytes = summary->undo_bytes;
    result->wal_mode = is_minimal                 ? "minimal"
                       : summary->skips_wal       ? "skip"
                       : summary->archive.is_used ? "archive"
                                                  : "write";
    result->xid_age_before = xid_age(&control->checkpoint);
    result->xid_age_after = xid_age(&summary->checkpoint);

    if (run->request->change.dry_run)
        TRY(inexact_account(run));
    TRY(add_warnings(run, summary));
    if (run->catalog)
        TRY(note_wraparound(run));
    if (summary->changed && summary->skips_wal && !is_minimal && !fenced)
        TRY(advise_after_skip(run));
    if (summary->archive_ends_within && !fenced)
        TRY(advise_on_switch(run));
    TRY(disk_measure(run->cluster->storage.directory, ".", &disk));
    result->free_bytes_after = disk.free_bytes;
    return OK;
}
