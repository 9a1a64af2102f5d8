/*
 * Where a rescue finds room, once reclaim has removed what it can. It takes no more than is needed,
 * and the cheapest first:
 *
 *   relation cache files, spare WAL segments     no price
 *   the WAL before the redo point in its segment no price, if nobody else wants old WAL
 *   free-space maps, if they are enough          tables reuse their free space only after a vacuum
 *   the files of doomed relations                they go to scratch space for the replay
 *   with --borrow: pg_wal, then the files that replay overwrites
 *   free-space maps
 */
#include <stdio.h>

#include "command/reclaim/file_loan.h"
#include "lifecycle/side_directory.h"
#include "parts.h"
#include "storage/extents.h"
#include "util/units.h"
#include "wal/write/blocks.h"
#include "wal/write/move.h"

/* Scratch space is often memory, or the root file system, and is not to be filled. */
#define SCRATCH_MARGIN (64 * MEGABYTE)

/* Measuring moves the rooms, so one is known by its place. */
typedef struct Search
{
    Rescue *rescue;
    Attempt *attempt; /* NULL if the room is for the server's start */
    Margin margin;
    bool to_work; /* as for rescue_need_for_server() */
    size_t place;
} Search;

static Room *
room_in(const Search *search)
{
    return &search->rescue->run.result->rooms.items[search->place];
}

Status
rescue_need_for_server(Rescue *r, bool to_work)
{
    FileRun *run = &r->run;
    WalAhead ahead;

    TRY(wal_look_ahead(run->cluster, replay_next_record(&r->replay), &ahead));

    /* A dry run has only noted the spares that would be gone. */
    WalFormat format = wal_format(&run->cluster->control);
    char path[WAL_PATH_SIZE];
    for (; IS_DRY(run) && ahead.spares > 0; ahead.spares--)
    {
        wal_segment_path(&format, ahead.next / format.segment_size + ahead.spares, path);
        if (!file_run_is_gone(run, path))
            break;
    }
    rooms_need_for_server(&run->result->rooms, &run->survey, &r->replay, &ahead, to_work);
    return OK;
}

static Status
assess(const Search *search)
{
    Rescue *r = search->rescue;
    Rooms *rooms = &r->run.result->rooms;
    Attempt *attempt = search->attempt;

    if (!attempt)
        return rescue_need_for_server(r, search->to_work);
    rooms_need_for_replay(rooms, r->run.cluster, &r->replay, &attempt->elsewhere,
                          &attempt->is_hopeless);

    Room *room = room_of_file(rooms, r->run.cluster, search->margin.path);
    room->need = space_plus(room->need, search->margin.space);
    return OK;
}

static Status
dispense(const Search *search, Dispensable kind)
{
    Rescue *r = search->rescue;

    TRY(dispense_with(&r->run, kind, room_in(search), search->attempt ? &r->replay : NULL,
                      room_lack(room_in(search))));
    return assess(search);
}

static Status
remove_caches(const Search *search)
{
    return dispense(search, DISPENSE_CACHES);
}

static Status
remove_spares(const Search *search)
{
    return dispense(search, DISPENSE_SPARE_SEGMENTS);
}

static Status
remove_maps(const Search *search)
{
    return dispense(search, DISPENSE_MAPS);
}

static Status
remove_maps_if_enough(const Search *search)
{
    Rescue *r = search->rescue;
    Space maps;

    TRY(dispensable_space(&r->run, DISPENSE_MAPS, room_in(search),
                          search->attempt ? &r->replay : NULL, &maps));
    return space_is_none(space_minus(room_lack(room_in(search)), maps)) ? remove_maps(search) : OK;
}

static Status
remove_maps_for_inodes(const Search *search)
{
    return room_lack(room_in(search)).bytes == 0 ? remove_maps_if_enough(search) : OK;
}

/* Only on a volume that has nothing but the WAL, where no map is at hand. */
static Status
free_replayed_wal(const Search *search)
{
    Rescue *r = search->rescue;
    FileRun *run = &r->run;
    Room *room = room_in(search);
    uint64_t bytes;
    bool is_archived;

    if (!room->holds_wal || room->holds_data_directory || room->copies_on_write ||
        reclaim_holds_archived_wal(&run->survey, &run->asked.files))
        return OK;
    TRY(wal_release_before_redo(run->cluster, room_lack(room).bytes, true, &bytes));
    if (bytes == 0)
        return OK;
    TRY(reclaim_secure_redo_segment(run, &is_archived));
    if (!is_archived)
        return OK;
    TRY(wal_release_before_redo(run->cluster, room_lack(room).bytes, IS_DRY(run), &bytes));
    if (bytes == 0)
        return OK;
    if (IS_DRY(run))
        room->foreseen_gain.bytes += bytes;
    run->changed = true;
    TRY(TELL(run, "%s %s of WAL before the redo point, within its segment, from \"%s\".",
             IS_DRY(run) ? "Would remove" : "Removed", size_text(bytes).text, room->mount_point));
    TRY(file_run_measure(run));
    return assess(search);
}

/* Is given each file that a fork has, or will have after replay. */
typedef Status SegmentVisitor(const Search *search, Files *files, const char *path,
                              const struct stat *info, Space *space);

static Status
each_segment(const Search *search, Files *files, RelLocator locator, SegmentVisitor *visit,
             Space *space)
{
    const Cluster *cluster = search->rescue->run.cluster;
    const Layout *layout = &cluster->storage.layout;
    char path[REL_PATH_SIZE];

    for (ForkNumber fork = MAIN_FORK; fork < INIT_FORK; fork++)
    {
        const WalRef *ref = replay_fork(&search->rescue->replay, locator, fork);
        uint64_t blocks = ref ? ref->blocks : 0;

        for (uint32_t segment = 0;; segment++)
        {
            struct stat info;

            segment_path(layout, locator, fork, segment, path);
            TRY(path_examine(cluster, path, &info));
            if (!info.st_mode && (uint64_t) segment * layout->segment_blocks >= blocks)
                break;
            if (!file_run_is_gone(&search->rescue->run, path))
                TRY(visit(search, files, path, &info, space));
        }
    }
    return OK;
}

static Status
measure_segment(const Search *search, Files *files, const char *path, const struct stat *info,
                Space *space)
{
    (void) search, (void) files, (void) path;
    space->bytes += (uint64_t) info->st_size;
    return OK;
}

static Status
discard_segment(const Search *search, Files *files, const char *path, const struct stat *info,
                Space *space)
{
    FileRun *run = &search->rescue->run;
    ReclaimItem item = {.kind = RECLAIM_KIND_ORPHAN,
                        .fate = FATE_REMOVE,
                        .reason = "the WAL shows that it is dropped or never committed",
                        .bytes = info->st_nlink == 1 ? (uint64_t) info->st_size : 0};

    (void) space;
    if (!IS_DRY(run))
    {
        run->changed = run->unsettled = true;
        TRY(file_discard(run->cluster, files, path, search->attempt->scratch.text));
    }
    TRY(GOT(item.path = arena_strdup(RUN_ARENA(run), path)));
    return info->st_mode ? file_run_count(run, item) : OK;
}

typedef struct Candidate
{
    RelLocator locator;
    uint64_t gain; /* to this volume, if its files were elsewhere */
    uint64_t size; /* that they would take there */
} Candidate;

typedef VEC(Candidate) Candidates;

static int
compare_gains(const void *left, const void *right)
{
    const Candidate *a = left, *b = right;

    return a->gain != b->gain ? (a->gain < b->gain ? 1 : -1) : compare_locators(a, b);
}

static Status
add_candidate(const Search *search, RelLocator locator, bool doomed, Candidates *candidates)
{
    Rescue *r = search->rescue;
    const Cluster *cluster = r->run.cluster;
    uint64_t growth = 0, rewritten = 0;
    char directory[REL_PATH_SIZE];
    struct stat info;
    Space files = {0};

    if (room_of_relation(&r->run.result->rooms, cluster, locator) != room_in(search) ||
        doomed_search(&search->attempt->elsewhere, locator))
        return OK;
    database_path(&cluster->storage.layout, locator.tablespace, locator.database, directory);
    TRY(path_examine(cluster, directory, &info));
    TRY(each_segment(search, NULL, locator, measure_segment, &files));
    for (ForkNumber fork = MAIN_FORK; fork < INIT_FORK; fork++)
    {
        const WalRef *ref = replay_fork(&r->replay, locator, fork);
        ForkNeed need = ref ? replay_fork_need(cluster, ref) : (ForkNeed){0};

        growth += need.growth.bytes;
        rewritten += need.rewritten_bytes;
    }

    uint64_t gain = doomed ? files.bytes + growth : rewritten;
    return info.st_mode && gain > 0
               ? vec_push(candidates, (Candidate){locator, gain, files.bytes + growth})
               : OK;
}

/* Keeps the first that together make up for the lack, and returns what they take elsewhere. */
static uint64_t
keep_enough(const Search *search, Candidates *candidates)
{
    uint64_t lack = room_lack(room_in(search)).bytes, gain = 0, size = 0;
    size_t count = 0;

    vec_sort(candidates, compare_gains);
    for (; count < candidates->count && gain < lack; count++)
    {
        gain += candidates->items[count].gain;
        size += candidates->items[count].size;
    }
    candidates->count = count;
    return size;
}

static Status
put_elsewhere(const Search *search, const Candidates *candidates, SegmentVisitor *visit)
{
    FileRun *run = &search->rescue->run;
    Doomed *elsewhere = &search->attempt->elsewhere;
    Files *files;
    Status status = OK;

    TRY(files_open(run->cluster, run->request->change.no_sync, &files));
    vec_foreach (candidate, candidates)
    {
        if (status == OK)
            status = file_run_note_link(run, candidate->locator);
        if (status == OK)
            status = each_segment(search, files, candidate->locator, visit, NULL);
        if (status == OK)
            status = vec_push(elsewhere, (DoomedRelation){.locator = candidate->locator});
    }
    vec_sort(elsewhere, compare_locators);
    if (status == OK)
        status = files_sync(files);
    TRY(first_error(status, files_close(files)));
    TRY(file_run_measure(run));
    return assess(search);
}

static Status
discard_candidates(const Search *search, Candidates *candidates)
{
    Rescue *r = search->rescue;
    FileRun *run = &r->run;
    Attempt *attempt = search->attempt;
    PathText place = borrowed_place(run->borrowed.text);

    TRY(rescue_find_doomed(r));
    vec_foreach (doomed, &r->doomed)
        TRY(add_candidate(search, doomed->locator, true, candidates));

    uint64_t size = keep_enough(search, candidates);
    if (candidates->count == 0)
        return OK;
    if (!attempt->scratch.text[0])
    {
        if (place.text[0] && !IS_DRY(run))
            TRY(rescue_open_borrowed(r));
        TRY(scratch_directory_find(run->cluster, DISCARDED_PREFIX, size + SCRATCH_MARGIN,
                                   place.text, &attempt->scratch));
        if (!attempt->scratch.text[0])
            return OK;
        if (!IS_DRY(run))
            TRY(scratch_directory_make(run->cluster, attempt->scratch.text));
    }
    TRY(TELL(run,
             "%s up to %s of relations that the WAL drops or never commits to \"%s\", which is "
             "removed afterwards.",
             IS_DRY(run) ? "Would send" : "Sending", size_text(size).text, attempt->scratch.text));
    return put_elsewhere(search, candidates, discard_segment);
}

static Status
discard_doomed(const Search *search)
{
    Candidates candidates = {0};
    Status status = discard_candidates(search, &candidates);

    vec_free(&candidates);
    return status;
}

bool
rescue_can_move_wal(const Rescue *r)
{
    Status status = wal_require_movable(r->run.cluster);

    /* If that cannot be found out, the move itself will say why. */
    bool can = status == OK || status->kind != ERR_REFUSED;

    error_free(status);
    return can;
}

static Status
lend_wal(const Search *search)
{
    FileRun *run = &search->rescue->run;
    PathText lent, home;

    TRY(wal_find_loan(run->cluster, &lent, &home));
    if (!run->borrowed.text[0] || !room_in(search)->holds_wal || lent.text[0] ||
        run->wal_foreseen_on_loan || !rescue_can_move_wal(search->rescue))
        return OK;
    TRY(file_run_lend_wal(run));
    return assess(search);
}

static Status
lend_segment(const Search *search, Files *files, const char *path, const struct stat *info,
             Space *space)
{
    FileRun *run = &search->rescue->run;

    (void) space;
    if (!info->st_mode || IS_DRY(run))
        return OK;
    run->changed = run->unsettled = true;
    return file_lend(run->cluster, files, path, run->borrowed.text, run->request->monitor);
}

/* A file that a snapshot or another name holds frees nothing, and so would not fit back. */
static Status
note_unlendable(const Search *search, Files *files, const char *path, const struct stat *info,
                Space *count)
{
    (void) files;
    count->inodes += info->st_mode &&
                     (!S_ISREG(info->st_mode) || info->st_nlink > 1 ||
                      file_shares_extents(search->rescue->run.cluster->storage.directory, path));
    return OK;
}

static Status
lend_candidates(const Search *search, Candidates *candidates)
{
    Rescue *r = search->rescue;
    FileRun *run = &r->run;
    uint64_t growth = 0;

    vec_foreach (fork, &r->replay.forks)
    {
        Space unlendable = {0};

        if (room_of_relation(&run->result->rooms, run->cluster, fork->locator) == room_in(search) &&
            !doomed_search(&search->attempt->elsewhere, fork->locator))
            growth += replay_fork_need(run->cluster, fork).growth.bytes;
        if (fork->fork != MAIN_FORK)
            continue;
        TRY(each_segment(search, NULL, fork->locator, note_unlendable, &unlendable));
        if (unlendable.inodes == 0)
            TRY(add_candidate(search, fork->locator, false, candidates));
    }

    /* They must fit back as replay leaves them. */
    uint64_t size = keep_enough(search, candidates);
    if (candidates->count == 0 || growth > room_free(room_in(search)).bytes)
        return OK;
    if (!IS_DRY(run))
        TRY(rescue_open_borrowed(r));
    TRY(TELL(run, "%s %s of relations that replay overwrites to \"%s\", and then back.",
             IS_DRY(run) ? "Would move" : "Moving", size_text(size).text, run->borrowed.text));
    monitor_stage(run->request->monitor, "copying relations", size);
    return put_elsewhere(search, candidates, lend_segment);
}

/* Replay of CREATE DATABASE would not copy a file that is a link (copydir). */
static Status
lend_files(const Search *search)
{
    Candidates candidates = {0};
    bool may = search->rescue->run.borrowed.text[0] && room_in(search)->copies_on_write &&
               !search->rescue->replay.copies_databases;
    Status status = may ? lend_candidates(search, &candidates) : OK;

    vec_free(&candidates);
    return status;
}

typedef Status Step(const Search *search);

static Status
make_room(Search search, Step *const *steps)
{
    const Rooms *rooms = &search.rescue->run.result->rooms;

    TRY(file_run_measure(&search.rescue->run));
    TRY(assess(&search));
    for (search.place = 0; search.place < rooms->count; search.place++)
    {
        for (Step *const *step = steps; *step && !space_is_none(room_lack(room_in(&search)));
             step++)
            TRY((*step)(&search));
    }
    return OK;
}

/* The maps are not given up for an attempt that will not be made. */
static Status
remove_maps_unless_hopeless(const Search *search)
{
    Rescue *r = search->rescue;
    Space maps;

    TRY(dispensable_space(&r->run, DISPENSE_MAPS, room_in(search), &r->replay, &maps));
    return search->attempt->is_hopeless && maps.bytes < room_lack(room_in(search)).bytes
               ? OK
               : remove_maps(search);
}

Status
rescue_make_room_for_replay(Rescue *r, const Margin *margin, Attempt *attempt)
{
    static Step *const steps[] = {remove_caches,
                                  remove_spares,
                                  free_replayed_wal,
                                  remove_maps_if_enough,
                                  discard_doomed,
                                  remove_maps_if_enough,
                                  lend_wal,
                                  lend_files,
                                  remove_maps_unless_hopeless,
                                  NULL};

    return make_room((Search){.rescue = r, .attempt = attempt, .margin = *margin}, steps);
}

Status
rescue_open_borrowed(Rescue *r)
{
    FileRun *run = &r->run;
    Files *files;

    TRY(file_run_note_path(run, run->borrowed.text));
    TRY(files_open(run->cluster, run->request->change.no_sync, &files));

    Status status = directory_make_all(files, run->borrowed.text);
    if (status == OK)
        status = files_sync(files);
    return first_error(status, files_close(files));
}

/* No stop is heeded here, since the fence cannot be lifted before this is done. */
Status
rescue_end_attempt(Rescue *r, Attempt *attempt)
{
    FileRun *run = &r->run;
    bool no_sync = run->request->change.no_sync;
    bool has_links = run->unsettled;

    vec_free(&attempt->elsewhere);
    if (IS_DRY(run))
        return OK;
    if (has_links)
    {
        r->is_stale = true;
        TRY(wal_move_repair(run->cluster, no_sync));
        TRY(file_run_measure(run));
        TRY(file_run_end_loans(run, run->borrowed.text));
        run->unsettled = false;
    }
    if (attempt->scratch.text[0])
        TRY(scratch_directory_remove(run->cluster, DISCARDED_PREFIX,
                                     borrowed_place(run->borrowed.text).text));
    return run->borrowed.text[0] ? wal_loan_forget(run->cluster, no_sync, run->borrowed.text) : OK;
}

Status
rescue_make_room_for_server(Rescue *r)
{
    static Step *const steps[] = {remove_caches, remove_spares, remove_maps_if_enough, NULL};
    static Step *const for_inodes[] = {remove_maps_for_inodes, NULL};
    FileRun *run = &r->run;

    /*
     * The server would take such a segment for a spare, and die when it found no block to write to.
     */
    if (!room_of_wal(&run->result->rooms)->copies_on_write)
        TRY(dispense_with(run, DISPENSE_SPARSE_SEGMENTS, room_of_wal(&run->result->rooms), NULL,
                          (Space){.inodes = INT32_MAX}));
    TRY(make_room((Search){.rescue = r}, steps));
    TRY(make_room((Search){.rescue = r, .to_work = true}, for_inodes));

    Room *wal = room_of_wal(&run->result->rooms);
    if (IS_DRY(run) || wal->copies_on_write || r->in_recovery || !space_is_none(room_lack(wal)))
        return OK;
    TRY(wal_back_last_segment(run->cluster, replay_next_record(&r->replay)));
    return file_run_measure(run);
}

/* That server takes what a recovery of nothing does, and what a connection does. */
Status
rescue_make_room_for_statement(Rescue *r)
{
    static Step *const steps[] = {remove_caches, remove_spares, remove_maps, lend_wal, NULL};
    Attempt attempt = {0};

    TRY(rescue_look(r, r->run.request->monitor));
    return make_room(
        (Search){.rescue = r, .attempt = &attempt, .margin.space = {512 * KILOBYTE, 8}}, steps);
}
