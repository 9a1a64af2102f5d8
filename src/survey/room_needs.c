/* How much room the server needs on each volume: to recover, to start, and to go on working. */
#include <fcntl.h>

#include "cluster/archive_recovery.h"
#include "storage/file.h"
#include "survey/rooms.h"
#include "util/units.h"
#include "wal/read/end.h"

/*
 * For the small files that CheckPointGuts() writes anew, and a few pages of the transaction logs.
 */
static const Space for_checkpoint = {256 * KILOBYTE, 8};

/*
 * The pages of two checkpoint records, and the last block, with which XLogFileInit() sizes it. Most
 * of this is what XFS reserves before it makes any file.
 */
static const Space for_sparse_segment = {256 * KILOBYTE, 1};

/* The maps that replay makes for a new table (XLogRecordPageWithFreeSpace, visibilitymap_pin). */
#define MAP_BLOCKS 4

/* Lock, option and statistics files; and the relation cache files of a first connection. */
static const Space for_postmaster = {320 * KILOBYTE, 12};
static const Space for_connection = {192 * KILOBYTE, 2};

/* Where every overwrite takes a new block, and the old one comes back only later. */
static const Space for_copies = {MEGABYTE, 0};

/* More than the records of a recovery's checkpoint and of a shutdown take. */
#define CHECKPOINT_BYTES 512

#define WORKING_SEGMENTS 2

Lsn
replay_next_record(const Replay *replay)
{
    return Max(replay->end, replay->last_page);
}

ForkNeed
replay_fork_need(const Cluster *cluster, const WalRef *ref)
{
    const Layout *layout = &cluster->storage.layout;
    Fork fork;
    Status status = fork_find(&cluster->storage, ref->locator, ref->fork, true, &fork);
    uint64_t had = status == OK ? fork.nblocks : 0;
    uint64_t maps = ref->fork == MAIN_FORK && ref->changes > 0 ? MAP_BLOCKS : 0;

    /*
     * The first change to a page after the redo point brings the whole page (XLogRecordAssemble).
     */
    uint64_t rewritten = cluster->control.checkpoint.full_page_writes ? ref->images : ref->changes;
    ForkNeed need = {.growth = {.bytes = ref->blocks - Min(had, ref->blocks),
                                .inodes = status != OK || !fork.exists},
                     .rewritten_bytes =
                         had ? (Min(rewritten, had) + maps) * layout->block_size : 0};

    need.fault = error_system_fault(status);
    error_free(status);
    need.growth.bytes = (need.growth.bytes + (had == 0 ? maps : 0)) * layout->block_size;
    return need;
}

static void
add_need(Room *room, Space space)
{
    room->need = space_plus(room->need, space);
}

static void
forget_needs(Rooms *rooms)
{
    vec_foreach (room, rooms)
    {
        room->need = (Space){0};
        room->need_fault = 0;
    }
}

static void
add_relations(Rooms *rooms, const Cluster *cluster, const Replay *replay, const Doomed *elsewhere,
              bool with_rewrites)
{
    vec_foreach (fork, &replay->forks)
    {
        if (doomed_search(elsewhere, fork->locator))
            continue;

        Room *room = room_of_relation(rooms, cluster, fork->locator);
        ForkNeed need = replay_fork_need(cluster, fork);

        add_need(room, need.growth);
        if (need.fault != 0)
            room->need_fault = need.fault;
        if (with_rewrites && room->copies_on_write)
            add_need(room, (Space){.bytes = need.rewritten_bytes});
    }
}

Status
wal_look_ahead(const Cluster *cluster, Lsn next, WalAhead *ahead)
{
    WalFormat format = wal_format(&cluster->control);
    uint64_t rest = format.segment_size - next % format.segment_size;
    char path[WAL_PATH_SIZE];
    struct stat info = {0};
    int fd = -1;

    wal_segment_path(&format, next / format.segment_size, path);

    Status status = file_open(cluster->storage.directory, path, &fd, &info);
    if (status != OK && !error_is_missing(status))
        return status;
    if (status == OK)
        file_close(fd);
    error_free(status);

    uint64_t backed = Min((uint64_t) info.st_blocks * 512, format.segment_size);
    *ahead = (WalAhead){
        .next = next,
        .unbacked = Min(format.segment_size - backed, rest),
        .spares = (unsigned) Min(wal_segments_after(cluster, &format, next / format.segment_size),
                                 WORKING_SEGMENTS)};
    return OK;
}

/* PreallocXlogFiles() makes the next segment at start-up, and failing to is fatal. */
static bool
makes_next_segment(const Cluster *cluster, const WalAhead *ahead)
{
    uint64_t size = cluster->control.wal_segment_size;

    return ahead->spares == 0 && ahead->next % size + CHECKPOINT_BYTES >= size / 4 * 3;
}

void
rooms_need_for_replay(Rooms *rooms, const Cluster *cluster, const Replay *replay,
                      const Doomed *elsewhere, bool *certain)
{
    Room *wal = room_of_wal(rooms);
    WalAhead ahead = {.unbacked = 1};

    forget_needs(rooms);
    add_relations(rooms, cluster, replay, elsewhere, true);
    *certain = rooms_find_lack(rooms) != NULL;

    error_free(wal_look_ahead(cluster, replay_next_record(replay), &ahead));
    add_need(rooms->items, for_checkpoint);
    if (ahead.unbacked > 0 || makes_next_segment(cluster, &ahead))
        add_need(wal, for_sparse_segment);
    vec_foreach (room, rooms)
    {
        if (room->copies_on_write && (room->holds_wal || room->need.bytes > 0))
            add_need(room, for_copies);
    }
}

void
rooms_need_for_server(Rooms *rooms, const Survey *survey, const Replay *replay,
                      const WalAhead *ahead, bool to_work)
{
    const Cluster *cluster = survey->cluster;
    Room *wal = room_of_wal(rooms);
    unsigned spares = wal->copies_on_write ? 0 : ahead->spares;
    unsigned segments = to_work ? WORKING_SEGMENTS - spares : makes_next_segment(cluster, ahead);

    forget_needs(rooms);
    add_need(rooms->items, space_plus(for_postmaster, for_connection));
    add_need(wal, (Space){segments * (uint64_t) cluster->control.wal_segment_size, segments});

    /* Where writes are copied, a segment's first blocks stay until all of it has been overwritten.
     */
    if (!wal->copies_on_write)
        add_need(wal, (Space){.bytes = ahead->unbacked});
    else if (to_work)
        add_need(wal, (Space){.bytes = cluster->control.wal_segment_size});

    /* A standby's own server does its replay, and dies if XLogReadBufferExtended() cannot extend.
     */
    if (cluster_archive_recovery(cluster))
        add_relations(rooms, cluster, replay, &(Doomed){0}, false);
    for (size_t i = 0; to_work && survey->catalog && i < survey->catalog->ndatabases; i++)
    {
        const Database *database = &survey->catalog->databases[i];
        Room *room =
            room_of_relation(rooms, cluster, (RelLocator){database->tablespace, database->oid, 0});

        room->need.bytes = Max(room->need.bytes, for_connection.bytes);
        room->need.inodes = Max(room->need.inodes, for_connection.inodes);
    }
    vec_foreach (room, rooms)
    {
        if (room->copies_on_write && (room->holds_wal || room->holds_data_directory))
            add_need(room, for_copies);
    }
}
