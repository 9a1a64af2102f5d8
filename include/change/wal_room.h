/* The room that there is for a run's WAL, which comes in whole segments. */
#ifndef CHANGE_WAL_ROOM_H
#define CHANGE_WAL_ROOM_H

#include <sys/types.h>

#include "change/change.h"

typedef struct WalRoom
{
    uint64_t in_segments; /* that exist already */
    uint64_t on_disk;
    uint64_t segment_size;
    dev_t device;

    /* With --wal=archive: once so many more bytes have had room, any number has. */
    bool is_reused;
    uint64_t enough;
    bool archive_has_failed;
} WalRoom;

/* Besides the checkpoint that ends the run. Before the first change, or after change_flush(). */
MUST_USE Status wal_room_measure(const Change *change, WalRoom *room);

uint64_t wal_room_total(const WalRoom *room);

typedef struct WalRoomHint
{
    char text[320];
} WalRoomHint;

/* What to do about a run or a table whose WAL does not fit. */
WalRoomHint wal_room_hint(const ChangeOptions *options, const WalRoom *room);

/* What to do when the disk has had no room for a segment. */
const char *wal_room_full_disk_hint(const Change *change);

/* Takes so much from the figures, if it is there. */
bool wal_room_spend(WalRoom *room, uint64_t bytes);

/* Allocates now what logging so many bytes will need, so that nothing else can take it. */
MUST_USE Status wal_room_claim(Change *change, uint64_t bytes);

/* Removes the segments that the claim made and the WAL did not reach. */
MUST_USE Status wal_room_release(Change *change);

#endif
