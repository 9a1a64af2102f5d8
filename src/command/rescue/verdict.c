/* The answer of a rescue: whether the server can start and work, and if not, what is missing. */
#include "parts.h"
#include "util/units.h"

#define LITTLE_ROOM (4 * MEGABYTE)

/* Takes the rooms' needs for what is missing, and returns the first room that lacks anything. */
static const Room *
note_missing(ReclaimResult *result)
{
    result->missing_bytes = 0;
    vec_foreach (room, &result->rooms)
    {
        room->missing = room_lack(room);
        result->missing_bytes += room->missing.bytes;
    }
    return rooms_find_lack(&result->rooms);
}

static Status
advise_on_volumes(Rescue *r)
{
    FileRun *run = &r->run;
    ReclaimResult *result = run->result;

    vec_foreach (room, &result->rooms)
    {
        if (room->missing.bytes > 0 && room->reserved_bytes >= room->missing.bytes)
            TRY(RECLAIM_NOTE(result, next_steps,
                             "\"%s\" keeps %s free for root alone, which would be enough. "
                             "\"tune2fs -m 0\" with its device gives that up.",
                             room->mount_point, size_text(room->reserved_bytes).text));
    }
    return OK;
}

/* For the rooms' needs, of which some are not met. */
static Status
lack_error(Rescue *r, const char *purpose)
{
    FileRun *run = &r->run;
    const Room *room = note_missing(run->result);
    const char *volume = room->mount_point, *amount, *hint;

    TRY(GOT(amount = space_text(RUN_ARENA(run), room->missing)));
    if (room->need_fault != 0)
        TRY(RECLAIM_NOTE(
            run->result, warnings,
            "less room may do, since the size of a file that replay writes to is not known: %s",
            strerror(room->need_fault)));
    TRY(advise_on_volumes(r));
    TRY(rescue_find_hint(r, room, &hint));
    return with_hint(
        fail(ERR_REFUSED, "%s more must be freed on \"%s\" %s", amount, volume, purpose), "%s",
        hint);
}

Status
rescue_explain_lack(Rescue *r, Status complaint)
{
    Rooms *rooms = &r->run.result->rooms;

    /* The server ran out although the figures say otherwise, as it can under a quota. */
    if (!rooms_find_lack(rooms))
        rooms->items[0].need = space_plus(room_free(rooms->items), (Space){.bytes = MEGABYTE});
    if (rooms->items[0].need.inodes == ENDLESS_INODES)
        rooms->items[0].need.inodes = 0;

    bool copies = rooms_find_lack(rooms)->copies_on_write;
    Status error = first_error(lack_error(r, "for recovery"), rescue_name_foreign_files(r));
    if (complaint != OK && complaint->detail)
        error = with_detail(error, "The server ran out of room. %s", complaint->detail);
    else if (copies)
        error = with_detail(error, "That file system takes a new block for each one that replay "
                                   "overwrites.");
    error_free(complaint);
    return error;
}

Status
rescue_name_foreign_files(Rescue *r)
{
    FileRun *run = &r->run;
    ReclaimResult *result = run->result;
    bool is_short = false;

    vec_foreach (volume, &run->survey.inventory.volumes)
        is_short |= volume_is_short(run->cluster, volume);
    if (!is_short && result->missing_bytes == 0)
        return OK;
    result->foreign_files.count = 0;
    return foreign_files_find(&run->survey, NULL, RUN_ARENA(run), &result->foreign_files);
}

static Status
judge_standby(Rescue *r, Status error)
{
    uint64_t pending = r->replay.end - r->run.cluster->control.checkpoint.redo;

    if (!r->in_recovery || error->kind != ERR_REFUSED || error->detail)
        return error;
    return with_detail(error,
                       "pg_wal holds %s that the server has yet to replay, and can remove only "
                       "after that.",
                       size_text(pending).text);
}

/* The exit status answers for the WAL alone, but a server whose tables cannot grow is of little
 * use. */
static Status
warn_of_full_volumes(Rescue *r)
{
    vec_foreach (room, &r->run.result->rooms)
    {
        if ((room->holds_data_directory || room->holds_tablespace) && !room->holds_wal &&
            space_is_none(room_lack(room)) && room_free(room).bytes < LITTLE_ROOM)
            TRY(RECLAIM_NOTE(r->run.result, warnings, "only %s %s free on \"%s\": %s",
                             size_text(room_free(room).bytes).text,
                             IS_DRY(&r->run) ? "would be" : "is", room->mount_point,
                             r->in_recovery
                                 ? "the server will stop again when replay extends a table there"
                                 : "the tables there can hardly grow"));
    }
    return OK;
}

static Status
judge_room(Rescue *r)
{
    Rooms *rooms = &r->run.result->rooms;

    TRY(rescue_need_for_server(r, false));
    if (rooms_find_lack(rooms))
        return judge_standby(r, lack_error(r, "for the server to start"));
    r->can_start = true;

    TRY(rescue_need_for_server(r, true));
    TRY(warn_of_full_volumes(r));

    bool can_work = !rooms_find_lack(rooms), reaches_target = true;
    vec_foreach (room, rooms)
    {
        uint64_t shortfall = rescue_shortfall(r, room);

        reaches_target &= shortfall == 0;
        if (shortfall > 0)
            room->need.bytes = Max(room->need.bytes, room_free(room).bytes + shortfall);
    }
    if (!reaches_target)
        return lack_error(r, "to reach --target-free");
    return can_work ? OK
                    : judge_standby(r, lack_error(r, "for the server to go on working. It can "
                                                     "start, but will soon stop again"));
}

Status
rescue_verdict(Rescue *r)
{
    TRY(rescue_look(r, NULL));

    /* What cannot be read is not counted on, and may be why the room seems too little. */
    vec_foreach (problem, &r->run.survey.inventory.problems)
        TRY(RECLAIM_NOTE(r->run.result, warnings, "%s", *problem));
    TRY(rescue_make_room_for_server(r));

    /* A lack of room for a mend is told of as the lack of room that it is. */
    Status status = rescue_check_startup(r, false);
    if (status != OK && !error_is_disk_full(status))
        return status;

    Status room = judge_room(r);
    r->can_start &= status == OK;
    return first_error(first_error(room, status), rescue_name_foreign_files(r));
}
