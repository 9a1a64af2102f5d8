/* Measures the room for WAL, and claims it ahead. */
#include "change/wal_room.h"

#include <stdio.h>

#include "state.h"
#include "storage/disk.h"
#include "util/assert.h"
#include "util/units.h"
#include "wal/read/end.h"
#include "wal/write/space.h"

/* More than any WAL, and small enough to be added to. */
#define ENDLESS (UINT64_MAX / 4)

static Lsn
last_byte_needed(const Change *change, uint64_t more)
{
    return wal_finishing_limit(&change->wal_format, change->state.wal.next + more) - 1;
}

/* The first that does not exist yet. */
static WalSegment
first_absent(const Change *change)
{
    WalSegment first = last_byte_needed(change, 0) / change->wal_format.segment_size;

    return first + wal_segments_after(change->cluster, &change->wal_format, first - 1);
}

/* The rest of this segment, and the segments that the ring still lacks. */
static bool
find_enough(const Change *change, uint64_t *enough)
{
    uint64_t size = change->wal_format.segment_size;
    uint64_t lacking;

    if (!wal_archive_saves_room(change, &lacking))
        return false;

    Lsn end = (change->state.wal.next / size + 1 + lacking) * size;

    *enough = end - Min(end, last_byte_needed(change, 0) + 1);
    return true;
}

Status
wal_room_measure(const Change *change, WalRoom *room)
{
    uint64_t size = change->wal_format.segment_size;
    Lsn end = first_absent(change) * size;
    Disk disk;

    Assert(change_is_flushed(change));
    TRY(disk_measure(change->cluster->storage.directory, WAL_DIRECTORY, &disk));
    *room = (WalRoom){.in_segments = end - Min(end, last_byte_needed(change, 0) + 1),
                      .on_disk = disk.free_bytes,
                      .segment_size = size,
                      .device = disk.device,
                      .archive_has_failed = change->archive.failure != OK};
    room->is_reused = find_enough(change, &room->enough);
    return OK;
}

uint64_t
wal_room_total(const WalRoom *room)
{
    uint64_t total = room->in_segments + room->on_disk / room->segment_size * room->segment_size;

    return room->is_reused && total >= room->enough ? ENDLESS : total;
}

WalRoomHint
wal_room_hint(const ChangeOptions *options, const WalRoom *room)
{
    static const char skipping[] = "Or use --wal=skip, after which standbys must be rebuilt and a "
                                   "new base backup taken.";
    uint64_t lacking = room->enough - Min(room->enough, room->in_segments);
    WalRoomHint hint;

    lacking = (lacking + room->segment_size - 1) / room->segment_size * room->segment_size;
    if (room->is_reused)
        snprintf(hint.text, sizeof(hint.text),
                 "With %s free besides the journal, --wal=archive takes WAL of any length. %s",
                 size_text(lacking).text, skipping);
    else if (room->archive_has_failed)
        snprintf(hint.text, sizeof(hint.text),
                 "Archiving has failed, so the run's WAL stays in pg_wal. Fix that, or have the "
                 "WAL go to another disk with --spool-wal.");
    else if (options->wal == WAL_MODE_ARCHIVE)
        snprintf(hint.text, sizeof(hint.text),
                 "Free some space, or take fewer tables: --wal=archive saves no room while "
                 "summarize_wal is on, nor with a spool on the WAL's file system. %s",
                 skipping);
    else
        snprintf(hint.text, sizeof(hint.text),
                 "Free some space, take fewer tables, or use --wal=archive, which needs room for a "
                 "few segments only, if no replication slot holds WAL. %s",
                 skipping);
    return hint;
}

const char *
wal_room_full_disk_hint(const Change *change)
{
    if (change->options.wal == WAL_MODE_ARCHIVE)
        return "Free space for the WAL. --wal=archive reuses a segment only once it is known to be "
               "archived, so see to any warning about files that wait in pg_wal.";
    return "Free space for the WAL, or use --wal=archive, which needs room for a few segments "
           "only, or --wal=skip, after which standbys must be rebuilt.";
}

bool
wal_room_spend(WalRoom *room, uint64_t bytes)
{
    if (bytes > wal_room_total(room))
        return false;
    if (room->is_reused)
    {
        bytes = Min(bytes, room->enough);
        room->enough -= bytes;
    }
    while (room->in_segments < bytes)
    {
        room->on_disk -= room->segment_size;
        room->in_segments += room->segment_size;
    }
    room->in_segments -= bytes;
    return true;
}

Status
wal_room_claim(Change *change, uint64_t bytes)
{
    const WalFormat *format = &change->wal_format;
    uint64_t enough;

    if (find_enough(change, &enough))
        bytes = Min(bytes, enough);

    Lsn end = last_byte_needed(change, 0) + 1 + bytes;

    change->claimed_first = first_absent(change);
    change->claimed_end = (end - 1) / format->segment_size + 1;

    Status status = xid_log_reserve(change->files, change->cluster, &change->control,
                                    commit_xids_ahead(change));
    if (status == OK)
        status = wal_space_reserve(change->files, format,
                                   change->claimed_first * format->segment_size, end);
    return error_is_disk_full(status) ? with_hint(status, "%s", wal_room_full_disk_hint(change))
                                      : status;
}

Status
wal_room_release(Change *change)
{
    WalSegment first = change->claimed_first;
    char path[WAL_PATH_SIZE];

    if (change->state.changed)
        first = Max(first, last_byte_needed(change, 0) / change->wal_format.segment_size + 1);
    while (change->claimed_end > first)
    {
        wal_segment_path(&change->wal_format, --change->claimed_end, path);
        TRY(files_unlink(change->files, path));
    }
    change->claimed_end = 0;
    return OK;
}
