/*
 * An estimate takes the course of a dry run, with a sample of each table in the place of its work:
 *
 *   open      without a lock; what the WAL knows of a cluster that is not shut down
 *   choose    read the catalogs, and list the heaps
 *   sample    each of them, and let compact weigh its plans
 *   foresee   each one's outcome, WAL and time
 *   budget    refuse as the run would if the WAL does not fit; keep what fits a time limit
 *   count     as a dry run: the WAL of the tables, pg_class and the checkpoint
 */
#include "change/dry_log.h"
#include "change/job.h"
#include "cluster/slots.h"
#include "estimator.h"
#include "forecast/eligibility.h"
#include "lifecycle/block_maps.h"
#include "wal/read/clean_stop.h"

/* A server may be writing a catalog's page, or rewriting the catalog, just as it is read. */
#define CATALOG_TRIES 5

/* Takes over a refusal, so that the estimate can go on. The others become warnings. */
static Status
defer_refusal(Estimator *estimator, Status status)
{
    RunResult *result = estimator->run.result;

    if (status == OK || status->kind != ERR_REFUSED)
        return status;
    if (estimator->refusal == OK)
    {
        estimator->refusal = status;
        return OK;
    }

    Status noted = result_add_text(result, &result->warnings, "the run would also be refused: %s",
                                   status->message);
    error_free(status);
    return noted;
}

static Status
open_cluster(Estimator *estimator, bool standbys_caught_up)
{
    Run *run = &estimator->run;

    TRY(run_open(run));

    Cluster *cluster = run->cluster;
    Status refusal = cluster_lock_refusal(run->lifecycle.lock);

    cluster->standbys_caught_up = standbys_caught_up;
    TRY(require_stoppable_primary(cluster));
    TRY(defer_refusal(estimator, refusal == OK ? OK : error_copy(refusal)));
    TRY(defer_refusal(estimator, settings_require_usable(cluster->settings, cluster->fenced)));
    TRY(defer_refusal(estimator, block_maps_require_none(cluster)));
    if (!cluster_was_shut_down(cluster))
    {
        monitor_stage(run->request->monitor, "reading the WAL", 0);
        TRY(clean_stop_foresee(cluster, cluster_lock_saw_server(run->lifecycle.lock),
                               run->request->monitor));
    }
    TRY(change_prepare(run->change));
    return defer_refusal(estimator, change_begin(run->change, run->command->name, &(Bytes){0}, 0));
}

static bool
may_be_torn(const Run *run, Status status)
{
    if (status != OK)
        return error_is_local(status);
    for (size_t i = 0; i < run->catalog->ndatabases; i++)
        if (run->catalog->databases[i].selected && run->catalog->databases[i].error != OK &&
            !run->catalog->databases[i].half_dropped)
            return true;
    return false;
}

static Status
read_catalogs(Run *run)
{
    bool server_runs = cluster_lock_saw_server(run->lifecycle.lock);

    monitor_stage(run->request->monitor, "reading the catalogs", 0);
    for (int tries = 1;; tries++)
    {
        Status status = transactions_load(run->cluster, &run->transactions);

        if (status == OK)
            status = catalog_load(run->cluster, run->transactions, &run->request->selection,
                                  &run->catalog);
        if (!server_runs || tries == CATALOG_TRIES || !may_be_torn(run, status))
            return status;
        error_free(status);
        catalog_free(run->catalog);
        transactions_free(run->transactions);
        run->catalog = NULL;
        run->transactions = NULL;
    }
}

static Status
choose_tasks(Estimator *estimator)
{
    Run *run = &estimator->run;
    const Request *request = run->request;

    TRY(read_catalogs(run));
    TRY(tasks_choose(run));
    run->wal_limits = wal_limits_read(run->cluster);
    vec_foreach (task, &run->order)
        estimator->bytes += task_bytes(*task);
    estimator->manner = (RunManner){.block_size = run->cluster->storage.layout.block_size,
                                    .workers = request->parallel_workers,
                                    .no_sync = request->change.no_sync,
                                    .wal_codec = change_wal_codec(run->change),
                                    .keeps_undo = request->change.undo_file != NULL,
                                    .draft_bytes = drafts_foresee(run)};
    return wal_room_measure(run->change, &estimator->wal_room);
}

/* As invalidate_indexes(), which does such a table again. */
static Status
clear_the_way(Estimator *estimator, Task *task)
{
    Run *run = &estimator->run;

    for (const Relation *index = task->heap->first_index; index; index = index->next_index)
        if (index_is_in_the_way(index) && index_reason_to_stay(&run->cluster->storage, index))
            return OK;
    TRY(invalidate_unknown_indexes(run, task));
    TRY(estimator_sample_again(estimator, task));
    return task->error == OK ? estimator_foresee_work(estimator, task) : OK;
}

static Status
foresee_task(Estimator *estimator, Task *task)
{
    const Run *run = &estimator->run;
    Foresight *foresight = foresight_of(estimator, task);

    if (run->request->reindex)
        TRY(estimator->command->foresee_rebuilds(run, task, &foresight->rebuilds));
    TRY(estimator_foresee_work(estimator, task));
    if (run->request->invalidate_indexes && task->outcome.dead_lines_kept > 0)
        TRY(clear_the_way(estimator, task));
    return OK;
}

static Status
foresee_tasks(Estimator *estimator)
{
    Run *run = &estimator->run;
    const PlannedWork *planned = run->command->planned;

    vec_foreach (task, &run->tasks)
        if (planned)
            TRY(estimator_foresee_planning(estimator, task));
    if (planned && run->request->invalidate_indexes)
        TRY(planned->invalidate_before(run));
    vec_foreach (entry, &run->order)
        for (Task *task = *entry; task; task = task->toast)
        {
            Status status =
                task->error == OK && !task->needs_no_work ? foresee_task(estimator, task) : OK;

            if (!error_is_local(status))
                TRY(status);
            else
                task->error = first_error(task->error, status);
            if (task->error == OK)
                (*entry)->wal_bytes += (uint64_t) foresight_of(estimator, task)->writes.wal_bytes;
        }
    return OK;
}

/* A compaction is admitted by a bound, which counts some pages as full and plain. */
static Status
foresee_margins(Estimator *estimator)
{
    const Run *run = &estimator->run;

    if (!estimator->rehearses || !estimator->command->foresee_wal_bound)
        return OK;
    vec_foreach (entry, &run->order)
        for (Task *task = *entry; task; task = task->toast)
        {
            uint64_t likely = (uint64_t) foresight_of(estimator, task)->writes.wal_bytes;
            uint64_t bound = 0;
            Status status = task->error == OK && !task->needs_no_work
                                ? estimator->command->foresee_wal_bound(run, task, &bound)
                                : OK;

            /* The sample has told of any trouble with the table. */
            TRY(error_forgive_local(status));
            task->wal_margin = bound - Min(bound, likely);
        }
    return OK;
}

static Status
count_tasks(Estimator *estimator)
{
    Run *run = &estimator->run;

    vec_foreach (entry, &run->order)
        for (Task *task = *entry; task; task = task->toast)
        {
            Foresight *foresight = foresight_of(estimator, task);

            task->started = foresight->is_taken = task->error == OK && !task->needs_no_work;
            if (task->started && (foresight->writes.pages > 0 || foresight->bytes_freed > 0))
                TRY(job_count_dry_run(run->change, (uint64_t) foresight->writes.pages,
                                      (uint64_t) foresight->writes.wal_bytes));
        }
    return OK;
}

/* On a running server, a row of pg_class may be in no file, or in two pages at once. */
static Status
count_statistics(Run *run)
{
    size_t skips = run->result->skipped.count;

    TRY(change_flush(run->change));
    TRY(update_statistics(run, run->change));
    if (run->cluster->clean_stop)
        run->result->skipped.count = skips;
    return OK;
}

static Status
estimate(Estimator *estimator, bool standbys_caught_up)
{
    Run *run = &estimator->run;

    TRY(open_cluster(estimator, standbys_caught_up));
    TRY(choose_tasks(estimator));
    if (run->request->reindex)
        TRY(defer_refusal(estimator, estimator->command->check_reindex(run, estimator->asked)));
    estimator_measure_machine(estimator);
    TRY(defer_refusal(estimator, estimator_sample(estimator)));
    TRY(foresee_tasks(estimator));
    TRY(budget_needs_rehearsal(run, &estimator->rehearses));
    TRY(estimator_fit_window(estimator));
    TRY(foresee_margins(estimator));
    TRY(defer_refusal(estimator, budget_wal(run)));
    TRY(count_tasks(estimator));
    TRY(count_statistics(run));
    TRY(estimator_add_up(estimator));
    return estimator_note_caveats(estimator);
}

/* Returns whether a standby's slot holds anything back. */
static bool
estimate_once(const EstimatedCommand *command, const Request *request, const ReclaimRequest *asked,
              double time_limit, bool standbys_caught_up, RunResult *result)
{
    const TableCommand *tables = command->tables;
    Estimator estimator = {.run = {.command = tables, .request = request, .result = result},
                           .command = command,
                           .asked = asked,
                           .kind = tables->planned  ? LOAD_COMPACT
                                   : tables->cleans ? LOAD_VACUUM
                                                    : LOAD_TRUNCATE,
                           .time_limit = time_limit};
    Status status = estimate(&estimator, standbys_caught_up);
    Slots slots = {0};
    bool is_held = false;

    if (status == OK)
        error_free(slots_read(estimator.run.cluster, &slots));
    run_close(&estimator.run, status);
    if (result->error == OK)
        result->error = estimator_conclude(&estimator);
    result->is_estimate = result->error == OK;
    result->error = first_error(result->error, estimator.refusal);
    if (result->error != OK)
        result->outcome = OUTCOME_REFUSED;
    else if (result->skipped.count > 0)
        result->outcome = OUTCOME_PARTIAL;
    if (!result->is_estimate)
        result->relations.count = result->skipped.count = result->bytes_freed = 0;

    vec_foreach (slot, &slots)
        vec_foreach (holder, &result->holders)
            is_held |= slot->kind == SLOT_PHYSICAL && strcmp(holder->name, slot->name) == 0;
    vec_free(&slots);
    for (size_t i = 0; i < estimator.nforesights; i++)
        table_sample_free(&estimator.foresights[i].sample);
    free(estimator.foresights);
    vec_free(&estimator.heaps);
    return is_held && result->is_estimate;
}

/* Under load, a standby's feedback always trails. A window is sized for when it has caught up. */
void
estimate_run(const EstimatedCommand *command, const Request *request, const ReclaimRequest *asked,
             double time_limit, RunResult *result)
{
    RunResult caught_up = {0};

    if (!estimate_once(command, request, asked, time_limit, false, result))
        return;
    estimate_once(command, request, asked, time_limit, true, &caught_up);

    Estimate *figures =
        caught_up.is_estimate ? arena_alloc(&result->arena, 1, sizeof(Estimate)) : NULL;

    if (figures)
        *figures = caught_up.estimate;
    result->if_caught_up = figures;
    run_result_free(&caught_up);
}
