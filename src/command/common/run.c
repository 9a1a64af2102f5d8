/*
 * A run over a cluster's tables:
 *
 *   open        take the cluster lock, and refuse a cluster that is not cleanly stopped
 *   choose      read the catalogs, and list the heaps
 *   time        foresee each heap's time, and put first those that give most within a limit
 *   budget      make sure that the WAL will fit; nothing has changed so far
 *   begin       raise the fences
 *   work        on each heap; trouble with one skips only that one
 *   statistics  pg_class and pg_database, after the pages that they speak of
 *   close       checkpoint, lift the fences, and report
 *
 * lifecycle/lifecycle.h has the steps from lock to unlock that these share with every other
 * command.
 */
#include "command/common/run.h"

#include "change/deferred_wal.h"
#include "change/map_sizes.h"
#include "change/wal_archive.h"
#include "cluster/settings.h"
#include "command/common/after.h"
#include "command/common/archiving.h"
#include "command/common/timing.h"
#include "lifecycle/block_maps.h"
#include "request/format.h"
#include "storage/disk.h"
#include "util/assert.h"
#include "wal/read/followers.h"

Status
run_open(Run *run)
{
    const Request *request = run->request;
    Disk disk;
    Status status = lifecycle_open(&run->lifecycle, request->data_directory, &request->change);
    Cluster *cluster = run->cluster = run->lifecycle.cluster;

    if (!cluster)
        return status;

    /* Even the report of a refusal says what cluster it was. */
    if (cluster->control_error == OK)
    {
        run->result->version = cluster->control.layout.version->major;
        run->result->state = cluster_state_text(cluster);
    }
    TRY(status);
    TRY(disk_measure(cluster->storage.directory, ".", &disk));
    run->result->free_bytes_before = run->result->free_bytes_after = disk.free_bytes;
    return change_create(&run->lifecycle, &request->change, request->parallel_workers,
                         &run->change);
}

static size_t
most_indexes(const Run *run)
{
    size_t most = 0;

    vec_foreach (task, &run->tasks)
        most = Max(most, task_count_indexes(task));
    return most;
}

static Status
begin(Run *run)
{
    Bytes request = {0};
    Status status = request_encode(run->request, &request);

    if (status == OK)
        status = change_begin(run->change, run->command->name, &request, most_indexes(run));
    vec_free(&request);
    TRY(status);

    /* With archive_mode off, no server will hand over what a failed run has left. */
    if (run->order.count == 0 && cluster_archiving(run->cluster) != ARCHIVING_OFF)
        return OK;
    return wal_archive_begin(run->change, run->request->monitor);
}

static Status
work(Run *run)
{
    const PlannedWork *planned = run->command->planned;

    if (run->request->invalidate_indexes && planned)
        TRY(planned->invalidate_before(run));
    TRY(run->wal_is_tight && run->command->work ? budget_schedule(run) : schedule_all(run));
    return run->request->invalidate_indexes ? invalidate_indexes(run) : OK;
}

/*
 * A resumed run may owe work that no stop may keep it from, such as the chunks of a memo. It goes
 * on without the model, and learns of the stop again once that work is done.
 */
static Status
foresee_time(Run *run)
{
    Status status = timing_create(run);

    if (status == OK || status->kind != ERR_STOPPED || !run->resumed)
        return status;
    error_free(status);
    timing_free(run);
    return OK;
}

Status
run_tables(Run *run)
{
    const PlannedWork *planned = run->command->planned;
    const DeferredWal *deferred_wal = deferred_wal_pending(run->change);

    Assert(!planned != !run->command->work);
    if (deferred_wal && deferred_wal->is_being_written)
        TRY(deferred_wal_write(run->change));
    monitor_stage(run->request->monitor, "reading the catalogs", 0);
    if (!run->transactions)
        TRY(transactions_load(run->cluster, &run->transactions));
    TRY(catalog_load(run->cluster, run->transactions, &run->request->selection, &run->catalog));
    TRY(tasks_choose(run));
    run->wal_limits = wal_limits_read(run->cluster);
    TRY(foresee_time(run));
    if (planned)
        TRY(planned->plan(run));
    if (run->filter)
        TRY(run->filter->apply(run, run->filter->context));
    TRY(planned ? planned->finish_deferred(run) : schedule_finish_deferred(run));
    if (planned)
        TRY(planned->confirm(run));
    TRY(timing_choose(run));
    TRY(budget_wal(run));
    TRY(archiving_warn(run));
    TRY(monitor_check(run->request->monitor));
    if (!run->resumed)
        TRY(begin(run));

    Status status = work(run);
    Status flushed = change_flush(run->change);

    /* After a failure some batch may be lost, and pg_class must claim nothing that it held. */
    if (status != OK && status->kind != ERR_STOPPED)
        return first_error(status, flushed);
    if (flushed == OK)
        flushed = update_statistics(run, run->change);
    return first_error(flushed, status);
}

void
run_close(Run *run, Status status)
{
    RunResult *result = run->result;
    bool opened = run->change != NULL;
    ChangeSummary summary;

    if (opened)
        monitor_stage(run->request->monitor, "finishing", 0);
    status = first_error(status, account_for_tasks(run, status));

    if (opened)
        result->net.map_growth += map_sizes_growth(run->change);
    if (run->lifecycle.fence != FENCE_NONE && !run->lifecycle.next_note)
        after_script_save_early(&run->request->change, result);

    /* Why the cluster stays fenced matters more than why the work ended early. */
    Status finished = change_finish(run->change, status != OK, &summary);
    status = status != OK && status->kind == ERR_STOPPED ? first_error(finished, status)
                                                         : first_error(status, finished);
    if (opened)
        status = archiving_account(run, &summary.archive, status);
    if (opened)
        status = first_error(status, account_for_change(run, &summary));
    if (run->command && run->command->planned)
        run->command->planned->free_own(run);
    timing_free(run);
    tasks_free(run);
    catalog_free(run->catalog);
    transactions_free(run->transactions);
    result->error = first_error(status, lifecycle_close(&run->lifecycle));

    bool changed =
        run->resumed || summary.touched || (summary.changed && !run->request->change.dry_run);

    result->outcome = lifecycle_outcome(&run->lifecycle, result->error, changed,
                                        result->skipped.count > 0 || result->unfinished.count > 0);
    if (result->outcome == OUTCOME_REFUSED)
        result->relations.count = result->skipped.count = result->bytes_freed = 0;
}

Status
run_require_fit_cluster(const Cluster *cluster)
{
    TRY(require_clean_shutdown(cluster));
    TRY(settings_require_usable(cluster->settings, cluster->fenced));
    return block_maps_require_none(cluster);
}

static Status
run_anew(Run *run)
{
    TRY(run_open(run));
    TRY(run_require_fit_cluster(run->cluster));
    TRY(change_prepare(run->change));
    return run_tables(run);
}

void
run_command(const TableCommand *command, const TaskFilter *filter, const Request *request,
            RunResult *result)
{
    Run run = {.command = command, .filter = filter, .request = request, .result = result};

    run_close(&run, run_anew(&run));
}
