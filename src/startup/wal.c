/* Start-up checks of the checkpoint, the WAL, and the files that direct recovery. */
#include <stdio.h>

#include "format/wal_codes.h"
#include "parts.h"
#include "storage/file.h"
#include "wal/read/reader.h"

#define LABEL_PATH "backup_label"
#define TEXT_LIMIT ((size_t) 1 << 20)

#define XACT_OPERATION_MASK 0x70
#define XACT_OPERATION_PREPARE 0x10

static const char *
setting(const StartupCheck *check, const char *name)
{
    const char *value;

    settings_text(check->cluster->settings, name, "", &value);
    return value;
}

static bool
has_signal_file(const StartupCheck *check)
{
    return check->in_recovery == BY_STANDBY_SIGNAL || check->in_recovery == BY_RECOVERY_SIGNAL;
}

static bool
can_fetch_wal(const StartupCheck *check)
{
    return has_signal_file(check) &&
           (check->cluster->settings_error != OK || *setting(check, "restore_command") ||
            (check->in_recovery == BY_STANDBY_SIGNAL && *setting(check, "primary_conninfo")));
}

static const char *
where_wal_may_be(const StartupCheck *check)
{
    const char *archive = check->survey->retention.archive_with;
    const char *text = archive && *archive
                           ? arena_printf(check->arena, "the archive (written by: %s), ", archive)
                           : NULL;

    return text ? text : "";
}

static Status
report_lost_checkpoint(const StartupCheck *check, const char *path)
{
    bool clean = cluster_was_shut_down(check->cluster);
    Status error = with_detail(
        fail(ERR_DAMAGE, "%s", check->replay->flaw),
        "The server cannot start without the checkpoint record at " LSN_FORMAT ". %s",
        LSN_ARGS(check->cluster->control.checkpoint_at),
        clean ? "The cluster was shut down cleanly, so if pg_control is its own, pg_resetwal would "
                "lose no committed row; standbys, slots and the archive would need a new start."
              : "pg_resetwal would lose commits since that checkpoint, and leave tables and "
                "indexes half changed, so that only a dump and a reload could be trusted.");

    return startup_report(
        check, can_fetch_wal(check) ? STOPS_NOTHING : STOPS_RECOVERY, "lost_checkpoint", path,
        with_hint(error,
                  "Copy the data directory first. Put \"%s\" back from %sa standby, pg_receivewal "
                  "or a snapshot, which loses nothing. Restoring a backup loses what came after "
                  "its last WAL. pg_resetwal is the last resort.",
                  path, where_wal_may_be(check)));
}

/* The server then also looks in that timeline's files, which we do not read. */
static bool
follows_later_timeline(const StartupCheck *check)
{
    const Control *control = &check->cluster->control;

    vec_foreach (file, &check->survey->inventory.files)
    {
        TimeLineId timeline;
        WalSegment segment;

        if (check->in_recovery && file->directory->zone == ZONE_WAL &&
            wal_parse_name(file->name, control->wal_segment_size, &timeline, &segment) &&
            timeline > control->checkpoint.timeline)
            return true;
    }
    return false;
}

/* InitWalRecovery() */
static Status
check_replay(const StartupCheck *check)
{
    const Control *control = &check->cluster->control;
    const Replay *replay = check->replay;
    WalFormat format = wal_format(control);
    char path[WAL_PATH_SIZE];

    if (!replay->flaw[0] || startup_lacks(check, WAL_DIRECTORY) || follows_later_timeline(check))
        return OK;
    wal_segment_path(&format, replay->end / format.segment_size, path);
    if (replay->end <= control->checkpoint_at)
        return report_lost_checkpoint(check, path);

    /* A standby asks again for what it cannot read. */
    if (has_signal_file(check))
        return OK;
    return startup_report(
        check, STOPS_RECOVERY, "damaged_wal", path,
        with_hint(with_detail(fail(ERR_DAMAGE, "%s", replay->flaw),
                              "Recovery would fail, or would end there and drop committed work."),
                  "Copy the data directory, and put the segment back from the archive or a "
                  "standby. Starting the server now accepts the loss."));
}

/* read_backup_label() */
static Status
check_label(const StartupCheck *check, const char *text)
{
    char name[WAL_NAME_LENGTH + 1], path[WAL_PATH_SIZE], end = '\0';

    if (sscanf(text,
               "START WAL LOCATION: %*[0-9A-F]/%*[0-9A-F] (file %24[0-9A-F])\n"
               "CHECKPOINT LOCATION: %*[0-9A-F]/%*[0-9A-F]%c",
               name, &end) != 2 ||
        end != '\n')
        return startup_report(
            check, STOPS_RECOVERY, "backup_label", LABEL_PATH,
            with_hint(fail(ERR_DAMAGE, "file \"%s\" is empty or cut off", LABEL_PATH),
                      "If this is a restored backup, fetch the file again: without it the cluster "
                      "is corrupt. Only if the server was running here, remove it."));
    if (strstr(text, "\nINCREMENTAL FROM LSN: "))
        return startup_report(
            check, STOPS_RECOVERY, "backup_label", LABEL_PATH,
            with_hint(fail(ERR_REFUSED, "this is an incremental backup, not a data directory"),
                      "Make a whole one of it with pg_combinebackup."));
    snprintf(path, sizeof(path), WAL_DIRECTORY "/%s", name);
    if (!startup_lacks(check, path) || can_fetch_wal(check))
        return OK;
    return startup_report(
        check, STOPS_RECOVERY, "backup_label", path,
        with_hint(fail(ERR_DAMAGE, "file \"%s\" starts recovery in \"%s\", which is missing",
                       LABEL_PATH, path),
                  "If this is a restored backup, set restore_command and create recovery.signal: "
                  "without the label it is corrupt. Only if the server crashed here during a "
                  "backup, remove the label."));
}

/* readTimeLineHistory() */
static Status
check_history(const StartupCheck *check, const char *path, const char *text)
{
    for (; *text; text += strcspn(text, "\n"))
    {
        char low[2];

        text += strspn(text, " \t\r\n");
        if (*text && *text != '#' &&
            sscanf(text, "%*[0-9]%*[ \t]%*[0-9A-Fa-f]/%1[0-9A-Fa-f]", low) != 1)
            return startup_report(
                check, STOPS_RECOVERY, "timeline_history", path,
                with_hint(
                    fail(ERR_DAMAGE, "syntax error in history file \"%s\"", path),
                    "Put it back from the archive, or from another server of this timeline."));
    }
    return OK;
}

static Status
check_texts(const StartupCheck *check, Bytes *text)
{
    int top = check->cluster->storage.directory;
    char history[WAL_PATH_SIZE];
    Status status = file_read_whole(top, LABEL_PATH, TEXT_LIMIT, text, NULL);

    if (error_is_missing(status))
    {
        error_free(status);
        TRY(check_replay(check));
    }
    else if (status != OK)
        TRY(startup_report(check, STOPS_RECOVERY, "backup_label", LABEL_PATH, status));
    else
        TRY(check_label(check, (const char *) text->items));

    snprintf(history, sizeof(history), WAL_DIRECTORY "/%08X.history",
             check->cluster->control.checkpoint.timeline);
    status = file_read_whole(top, history, TEXT_LIMIT, text, NULL);
    if (error_is_missing(status))
    {
        error_free(status);
        return OK;
    }
    return status == OK
               ? check_history(check, history, (const char *) text->items)
               : startup_report(check, STOPS_RECOVERY, "timeline_history", history, status);
}

/* readRecoverySignalFile() and validateRecoveryParameters() */
static Status
check_signals(const StartupCheck *check)
{
    bool exists;
    Status status = file_exists(check->cluster->storage.directory, "recovery.conf", &exists);

    if (status != OK)
        TRY(startup_report(check, STOPS_NOTHING, "recovery_conf", "recovery.conf",
                           with_hint(status, "The server takes it to be absent.")));
    if (exists && !startup_lacks(check, "recovery.conf"))
        TRY(startup_report(
            check, STOPS_RECOVERY, "recovery_conf", "recovery.conf",
            with_hint(fail(ERR_REFUSED, "the server does not start with a file \"recovery.conf\""),
                      "Move its settings to postgresql.conf, create standby.signal or "
                      "recovery.signal if it asked for either, and remove it.")));
    if (check->in_recovery != BY_RECOVERY_SIGNAL || can_fetch_wal(check))
        return OK;
    return startup_report(
        check, STOPS_SERVER, "setting", "recovery.signal",
        with_hint(fail(ERR_REFUSED, "there is a file \"recovery.signal\", but no restore_command"),
                  "Set restore_command to a command that fetches WAL from the archive."));
}

Status
startup_check_wal(const StartupCheck *check)
{
    Bytes text = {0};
    Status status = check_texts(check, &text);

    vec_free(&text);
    TRY(status);
    return check_signals(check);
}

/* A search for a record. */
typedef struct Quest
{
    uint8_t manager;
    Xid xid; /* of a PREPARE; INVALID_XID for that of any open transaction */
    bool before_redo;
    bool found;
} Quest;

static bool
is_sought(const StartupCheck *check, const Quest *quest, WalRecordHeader header)
{
    if (header.manager != quest->manager || header.manager != RM_XACT)
        return header.manager == quest->manager;
    return (header.info & XACT_OPERATION_MASK) == XACT_OPERATION_PREPARE &&
           (quest->xid == INVALID_XID ? !startup_xid_has_ended(check, header.xid)
                                      : header.xid == quest->xid);
}

static Status
seek(const StartupCheck *check, WalReader *reader, Lsn at, Lsn stop, Quest *quest)
{
    for (bool whole = true; at < stop && !quest->found; at = reader->next)
    {
        TRY(wal_reader_read(reader, at, &whole));
        if (!whole || reader->next <= at)
            break;
        quest->found = is_sought(check, quest, wal_record_header_parse(reader->record.items));
    }
    return OK;
}

/* Where the first record starts in the oldest segment from which the WAL is there without a gap. */
static Status
find_oldest_record(WalReader *reader, Lsn redo, Lsn *oldest)
{
    const WalFormat *format = &reader->format;
    Lsn page = redo - redo % format->segment_size;

    for (; page >= format->segment_size; page -= format->segment_size)
    {
        TRY(wal_reader_load(reader, page - format->segment_size));
        if (!reader->page_is_valid)
            break;
    }
    for (*oldest = redo; page < redo; page += format->page_size)
    {
        TRY(wal_reader_load(reader, page));

        uint64_t skip = reader->page_is_valid ? wal_page_continues(reader->page) : UINT32_MAX;
        skip = (skip + 7) / 8 * 8 + wal_page_header_size(format, page);
        if (skip < format->page_size)
        {
            *oldest = page + skip;
            break;
        }
    }
    return OK;
}

/* WAL that cannot be read shows nothing. */
static Status
search_wal(const StartupCheck *check, Quest quest, bool *found)
{
    Lsn from = check->cluster->control.checkpoint.redo, stop = check->replay->end;
    WalReader reader;
    Status status = wal_reader_open(check->cluster, wal_format(&check->cluster->control), &reader);

    if (status == OK && quest.before_redo)
    {
        stop = from;
        status = find_oldest_record(&reader, stop, &from);
    }
    if (status == OK)
        status = seek(check, &reader, from, stop, &quest);
    *found = quest.found;
    wal_reader_close(&reader);
    return error_forgive_local(status);
}

Status
startup_wal_shows_prepared(const StartupCheck *check, bool *found)
{
    return search_wal(check, (Quest){.manager = RM_XACT, .before_redo = true}, found);
}

Status
startup_wal_prepares(const StartupCheck *check, Xid xid, bool *found)
{
    return search_wal(check, (Quest){.manager = RM_XACT, .xid = xid}, found);
}

Status
startup_wal_changes_tablespaces(const StartupCheck *check, bool *found)
{
    *found = false;
    return check->replay->opaque ? search_wal(check, (Quest){.manager = RM_TBLSPC}, found) : OK;
}
