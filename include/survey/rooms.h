/* The volumes that a cluster lies on, how much is free on each, and how much a server needs. */
#ifndef SURVEY_ROOMS_H
#define SURVEY_ROOMS_H

#include "survey/survey.h"
#include "wal/read/doomed.h"

/* Either can run out. */
typedef struct Space
{
    uint64_t bytes;
    uint64_t inodes;
} Space;

/* For Space.inodes of a file system that has no fixed number. */
#define ENDLESS_INODES UINT64_MAX

static inline bool
space_is_none(Space space)
{
    return space.bytes == 0 && space.inodes == 0;
}

static inline Space
space_plus(Space a, Space b)
{
    return (Space){a.bytes + b.bytes, a.inodes + Min(b.inodes, ENDLESS_INODES - a.inodes)};
}

/* Not below zero. */
static inline Space
space_minus(Space a, Space b)
{
    return (Space){a.bytes - Min(b.bytes, a.bytes),
                   a.inodes == ENDLESS_INODES ? a.inodes : a.inodes - Min(b.inodes, a.inodes)};
}

/* A phrase in the arena, such as "3 MB", "8 inodes", or both; NULL if memory ran out. */
const char *space_text(Arena *arena, Space space);

/* One volume. "Free" is what the data directory's owner can use. */
typedef struct Room
{
    dev_t device;
    const char *mount_point;
    const char *directory; /* some directory on it, absolute */
    bool holds_data_directory;
    bool holds_wal;
    bool holds_tablespace;
    bool copies_on_write; /* so an overwrite takes room too */
    bool frees_late;      /* a removed file's blocks come back in the background */
    uint64_t total_bytes;
    uint64_t reserved_bytes; /* that ext4 keeps free for root alone */
    Space free_before;       /* when it was first measured */
    Space measured;

    /* What a dry run takes for done. */
    Space foreseen_gain;
    Space foreseen_loss;

    Space need;     /* of whatever was last asked about */
    int need_fault; /* as in ForkNeed, so the need may be too large */
    Space missing;  /* for the report: what the run could not free */
} Room;

/* All zeros is an empty one. The data directory's is first. Measuring may move the items. */
typedef VEC(Room) Rooms;

/* Finds the volumes, or measures them again. */
MUST_USE Status rooms_measure(const Cluster *cluster, Arena *arena, Rooms *rooms);

/* Waits until no volume is still getting back the blocks of removed files. */
void rooms_await_removals(const Rooms *rooms);

/* The one that a directory lies on, which is added if it is new. */
MUST_USE Status rooms_include(const Cluster *cluster, const char *directory, Arena *arena,
                              Rooms *rooms, Room **room);

/* Each gives the data directory's if it finds no other. */
Room *room_of_wal(const Rooms *rooms);
Room *room_of_directory(const Rooms *rooms, const Cluster *cluster, const char *directory);
Room *room_of_relation(const Rooms *rooms, const Cluster *cluster, RelLocator locator);

/* Of a file's path, relative to the data directory. */
Room *room_of_file(const Rooms *rooms, const Cluster *cluster, const char *path);

static inline Space
room_free(const Room *room)
{
    return space_minus(space_plus(room->measured, room->foreseen_gain), room->foreseen_loss);
}

static inline Space
room_lack(const Room *room)
{
    return space_minus(room->need, room_free(room));
}

/* The first that lacks anything, or NULL. */
Room *rooms_find_lack(const Rooms *rooms);

/* room_needs.c: each sets the need of every room. */

/* Where the next record will go, once this replay is done. */
Lsn replay_next_record(const Replay *replay);

/* What replay takes for one fork. */
typedef struct ForkNeed
{
    Space growth;
    uint64_t rewritten_bytes; /* which take room where the file system copies on write */
    int fault; /* the errno, if is_system_fault() has made the fork count as absent */
} ForkNeed;

ForkNeed replay_fork_need(const Cluster *cluster, const WalRef *ref);

/*
 * For crash recovery and the shutdown after it. The files of "elsewhere" are left out. Returns in
 * *certain whether the lack, if there is one, is more than the margins could explain.
 */
void rooms_need_for_replay(Rooms *rooms, const Cluster *cluster, const Replay *replay,
                           const Doomed *elsewhere, bool *certain);

/* What the WAL has to write into. */
typedef struct WalAhead
{
    Lsn next;          /* where the next record goes */
    uint64_t unbacked; /* bytes from there to the segment's end that have no blocks */
    unsigned spares;   /* whole segments that follow that one */
} WalAhead;

MUST_USE Status wal_look_ahead(const Cluster *cluster, Lsn next, WalAhead *ahead);

/* For a server to start and take a connection; with "to_work", also to write two more segments. */
void rooms_need_for_server(Rooms *rooms, const Survey *survey, const Replay *replay,
                           const WalAhead *ahead, bool to_work);

#endif
