/*
 * Has the server do the rebuilds, those of emptied indexes first. Each gets a server of its own,
 * since that one never checkpoints by itself, and ends at its first error.
 */
#include "access/method.h"
#include "command/common/after.h"
#include "command/common/inexact.h"
#include "command/common/rebuilds.h"
#include "command/reclaim/parts.h"
#include "owed.h"
#include "server.h"
#include "wal/read/limits.h"

/* Within a kind the quickest come first, so that a time limit leaves the fewest. */
static int
compare_turns(const void *left, const void *right)
{
    const Rebuild *a = left, *b = right;

    if (a->kind != b->kind)
        return a->kind < b->kind ? -1 : 1;
    if (a->cost.at_most != b->cost.at_most)
        return a->cost.at_most < b->cost.at_most ? -1 : 1;
    return compare_locators(&a->locator, &b->locator);
}

/* Sets the rooms' needs. */
static Status
need(FileRun *run, const Rebuild *rebuild, uint64_t bytes, uint64_t temporary, uint64_t wal_bytes)
{
    Rooms *rooms = &run->result->rooms;
    RelLocator database = {rebuild->database_tablespace, rebuild->locator.database, 0};
    uint64_t for_wal;

    TRY(server_wal_need(run, wal_bytes, &for_wal));
    vec_foreach (room, rooms)
        room->need = room == rooms->items ? for_any_start : (Space){0};
    room_of_relation(rooms, run->cluster, rebuild->locator)->need.bytes += bytes;
    room_of_relation(rooms, run->cluster, database)->need.bytes += temporary;
    room_of_wal(rooms)->need.bytes += for_wal;
    return OK;
}

/*
 * An emptied index is tried as long as its expected size fits. The WAL then gets half of the rest,
 * so that it is the index that runs out of room first.
 */
static Status
find_room(FileRun *run, const Rebuild *rebuild, uint64_t *wal_bytes, const Room **lacking)
{
    const BuildCost *cost = &rebuild->cost;
    const Rooms *rooms = &run->result->rooms;

    *wal_bytes = cost->wal_at_most;
    TRY(need(run, rebuild, cost->at_most, cost->temporary, *wal_bytes));
    *lacking = rooms_find_lack(rooms);
    if (!*lacking || rebuild->kind != REBUILD_EMPTIED)
        return OK;
    TRY(need(run, rebuild, cost->expected, 0, cost->wal_expected));
    *lacking = rooms_find_lack(rooms);

    const Room *wal = room_of_wal(rooms);
    bool is_shared = wal == room_of_relation(rooms, run->cluster, rebuild->locator);
    uint64_t rest = space_minus(room_free(wal), wal->need).bytes;

    *wal_bytes = Min(*wal_bytes, cost->wal_expected + (is_shared ? rest / 2 : rest));
    return OK;
}

/* Leaves *reason NULL if nothing keeps the rebuild from starting. */
static Status
find_obstacle(FileRun *run, Rebuild *rebuild, Arena *arena, uint64_t *wal_bytes,
              const char **reason)
{
    const Monitor *monitor = run->request->monitor;
    WalLimits limits = wal_limits_read(run->cluster);
    bool is_optional = rebuild->kind != REBUILD_EMPTIED;
    const Room *lacking;
    const char *amount;

    if (is_optional && monitor && monitor->seconds_left(monitor->context) < rebuild->cost.seconds)
        return GOT(*reason = arena_strdup(arena, "it might not be done within the time limit"));
    TRY(find_room(run, rebuild, wal_bytes, &lacking));
    if (lacking)
    {
        rebuild->outcome = REBUILD_NO_ROOM;
        TRY(GOT(amount = space_text(arena, room_lack(lacking))));
        return GOT(*reason = arena_printf(arena, "that may take %s more on \"%s\"", amount,
                                          lacking->mount_point));
    }
    if (run->cluster->control.checkpoint_at +
            (is_optional ? rebuild->cost.wal_at_most : rebuild->cost.wal_expected) <
        limits.slot_end)
        return OK;
    rebuild->outcome = REBUILD_NO_ROOM;
    return GOT(*reason = arena_printf(arena, "its WAL could invalidate replication slot \"%s\"",
                                      limits.slot));
}

/*
 * IVFFlat refuses to train in too little memory, and says how much it takes. Whoever made the index
 * had that much, if only in their session.
 */
static Status
run_with_enough_memory(FileRun *run, Errand *errand)
{
    static const char complaint[] = "memory required is ";

    TRY(server_run(run, errand));
    if (errand->succeeded || strncmp(errand->answer, complaint, strlen(complaint)) != 0)
        return OK;
    TRY(GOT(errand->setting =
                arena_printf(RUN_ARENA(run), "maintenance_work_mem=%luMB",
                             strtoul(errand->answer + strlen(complaint), NULL, 10) + 1)));
    return server_run(run, errand);
}

static Status
run_one(FileRun *run, RunResult *report, Rebuild *rebuild)
{
    Errand errand = {
        .database = rebuild->stored_database, .encoding = rebuild->encoding, .sql = rebuild->sql};
    Lsn start = run->cluster->control.checkpoint_at;

    TRY(monitor_check(run->request->monitor));
    TRY(find_obstacle(run, rebuild, &report->arena, &errand.wal_bytes, &rebuild->message));
    if (rebuild->message)
        return OK;

    /* The report's statement would run a function of that name from any schema on the path. */
    if (rebuild->kind == REBUILD_SUMMARY)
        TRY(GOT(errand.sql = arena_printf(
                    &report->arena, "SELECT pg_catalog.%s('%u'::pg_catalog.regclass)",
                    index_method(rebuild->method)->after_move_function, rebuild->oid)));
    monitor_phase(run->request->monitor, "index", rebuild->name.name);
    run->changed = true;

    Status status = run_with_enough_memory(run, &errand);

    report->wal_bytes += run->cluster->control.checkpoint_at - start;
    rebuild->outcome = errand.succeeded ? REBUILD_DONE : REBUILD_FAILED;
    if (!errand.succeeded && errand.answer)
        status = first_error(status,
                             GOT(rebuild->message = arena_strdup(&report->arena, errand.answer)));
    return first_error(status, monitor_advance(run->request->monitor, rebuild->cost.at_most));
}

/* A resume comes here without a check, and may find other programs, libraries and collations. */
static Status
prepare(FileRun *run, RunResult *report)
{
    TRY(cluster_reread(run->cluster));
    TRY(owed_note(run, report));
    TRY(monitor_check(run->request->monitor));
    TRY(file_run_survey(run, run->request->monitor));
    TRY(server_check(run));
    TRY(file_run_note_first_server(run));
    TRY(server_make_room(run));
    return server_prove_for(run, report);
}

static Status
run_all(FileRun *run, RunResult *report)
{
    uint64_t total = 0;

    TRY(prepare(run, report));
    vec_foreach (rebuild, &report->rebuilds)
        total += rebuild->cost.at_most;
    monitor_stage(run->request->monitor, "rebuilding indexes", total);
    vec_foreach (rebuild, &report->rebuilds)
        TRY(run_one(run, report, rebuild));
    return OK;
}

/* A server that was stopped, or crashed, may have committed just before. The catalogs know. */
static Status
look_at(const FileRun *run, RunResult *report, Rebuild *rebuild)
{
    const Database *database = database_by_oid(run->survey.catalog, rebuild->locator.database);
    const Relation *index = database ? database_relation(database, rebuild->oid) : NULL;
    const RelationUsage *usage = index ? usage_find(&run->survey.usage, index->locator) : NULL;
    char path[REL_PATH_SIZE];

    if (!usage)
        return OK;
    if (index->valid && !locators_equal(index->locator, rebuild->locator))
    {
        rebuild->outcome = REBUILD_DONE;
        rebuild->message = NULL;
    }
    if (rebuild->outcome != REBUILD_DONE)
        return OK;
    rebuild->bytes_after = usage->forks[MAIN_FORK];
    segment_path(&run->cluster->storage.layout, index->locator, MAIN_FORK, 0, path);
    return GOT(rebuild->path = arena_strdup(&report->arena, path));
}

static Status
look_at_all(FileRun *run, RunResult *report)
{
    if (run->cluster->control_error != OK || !cluster_was_shut_down(run->cluster))
        return OK;
    TRY(file_run_survey(run, NULL));
    vec_foreach (rebuild, &report->rebuilds)
        TRY(look_at(run, report, rebuild));
    return file_run_measure(run);
}

/* The compaction's plan has judged the room that there will be. */
static Status
foresee(const FileRun *run, RunResult *report)
{
    vec_foreach (rebuild, &report->rebuilds)
    {
        if (rebuild->outcome == REBUILD_NO_ROOM)
        {
            TRY(inexact_note(report, NULL, "skipped", INEXACT_ABOUT,
                             "the run measures the room for a rebuild when its turn has come"));
            TRY(inexact_note_rebuild(report, rebuild->name));
        }
        if (rebuild->outcome != REBUILD_NOT_RUN)
            continue;
        rebuild->outcome = REBUILD_FORESEEN;
        if (rebuild->kind != REBUILD_SUMMARY)
            rebuild->bytes_after = rebuild->cost.expected;
        report->wal_bytes += build_wal_predicted(run->cluster, rebuild->locator, &rebuild->cost);
        report->wal_budget_bytes += rebuild->cost.wal_at_most;
        TRY(inexact_note_rebuild(report, rebuild->name));
    }
    return OK;
}

Status
reindex_finish(FileRun *run, RunResult *report)
{
    Status status = OK;

    if (report->rebuilds.count == 0)
        return OK;
    vec_sort(&report->rebuilds, compare_turns);
    if (IS_DRY(run))
        status = foresee(run, report);
    else
    {
        status = run_all(run, report);
        status = first_error(status, look_at_all(run, report));
    }
    return first_error(status, rebuilds_conclude(report));
}

static Status
copy_texts(RunResult *report, Texts *to, const Texts *from)
{
    vec_foreach (text, from)
        TRY(result_add_text(report, to, "%s", *text));
    return OK;
}

static Status
hand_over(const ReclaimResult *own, RunResult *report)
{
    /* A refusal has no report, and so no notes. */
    TRY(copy_texts(report, report->outcome == OUTCOME_REFUSED ? &report->warnings : &report->notes,
                   &own->steps));
    TRY(copy_texts(report, &report->warnings, &own->run.warnings));
    return copy_texts(report, &report->next_steps, &own->run.next_steps);
}

void
reindex_close(FileRun *run, Status status, RunResult *report)
{
    ReclaimResult *own = run->result;

    /* A crashed cluster would start, but nobody would learn of its emptied indexes. */
    run->unsettled |= run->lifecycle.fence != FENCE_NONE &&
                      (run->cluster->control_error != OK || !cluster_was_shut_down(run->cluster));
    if (report->skipped.count > 0 || report->unfinished.count > 0)
        own->run.outcome = OUTCOME_PARTIAL;

    /* What another option of reclaim would free is no concern of this report. */
    own->files.count = own->offers.count = 0;
    if (run->lifecycle.fence != FENCE_NONE && !run->unsettled)
        after_script_save_early(&run->request->change, report);
    file_run_close(run, status, false);
    report->outcome = own->run.outcome;
    report->error = first_error(own->run.error, hand_over(own, report));
    own->run.error = OK;
    if (own->run.version != 0)
    {
        report->version = own->run.version;
        report->state = report->outcome == OUTCOME_UNFINISHED || !report->state ? own->run.state
                                                                                : report->state;
    }
    if (own->rooms.count > 0)
    {
        report->free_bytes_before = own->run.free_bytes_before;
        report->free_bytes_after = own->run.free_bytes_after;
    }
    reclaim_result_free(own);
}
