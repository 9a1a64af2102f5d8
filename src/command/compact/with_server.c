/*
 * compact --reindex. No journal may reach across a run of the server, so the compaction is a whole
 * run of its own, as within a rescue, and the fence in PG_VERSION stands from first to last.
 */
#include "command/common/inexact.h"
#include "command/reclaim/parts.h"
#include "command/reindex/reindex.h"
#include "task.h"

/* What would refuse the compaction must do so before the server has run. */
static Status
check_compaction(FileRun *run)
{
    ChangeOptions options = run->request->change;
    ChangeSummary summary;
    Change *change = NULL;

    options.dry_run = true;
    TRY(run_require_fit_cluster(run->cluster));

    Status status = change_create(&run->lifecycle, &options, 1, &change);
    if (status == OK)
        status = change_prepare(change);
    return first_error(status, change_finish(change, true, &summary));
}

static Status
compact_behind_fence(FileRun *run, bool is_proven, RunResult *result)
{
    Request request = *run->request;

    request.change.outer = &run->lifecycle;
    request.reindex = is_proven;
    run_command(&compact_tables, NULL, &request, result);

    Status status = result->error;

    result->error = OK;
    run->changed = result->outcome != OUTCOME_REFUSED;

    /* The fence is that run's now, and only resume can lift it. */
    run->unsettled = result->outcome == OUTCOME_UNFINISHED;
    if (run->unsettled || !run->changed)
        return status;
    status = first_error(status, reindex_finish(run, result));
    return first_error(status, file_run_measure(run));
}

static Status
compact_and_rebuild(FileRun *run, RunResult *result)
{
    bool is_needed;

    TRY(file_run_open(run));
    TRY(check_compaction(run));
    TRY(file_run_require_room_in_note(run));
    TRY(file_run_survey(run, run->request->monitor));
    TRY(reindex_check(run, &is_needed));
    TRY(file_run_fence(run));

    Status status = is_needed ? reindex_prove(run) : OK;

    /* A checkpoint and the loss of some caches are no change to speak of. */
    run->changed = false;
    TRY(status);
    if (IS_DRY(run) && is_needed)
        TRY(RECLAIM_NOTE(run->result, warnings,
                         "a dry run does not start the server, so whether it can load each index's "
                         "libraries and has its collations is not known"));
    TRY(compact_behind_fence(run, is_needed, result));

    /* The trial takes place even if no index turns out to need a rebuild. */
    if (IS_DRY(run) && is_needed)
        TRY(inexact_note(result, NULL, "bytes_freed_net", INEXACT_ABOUT,
                         "the trial of the server removes and writes relation cache files"));
    return OK;
}

void
compact_run_with_server(const Request *request, const ReclaimRequest *asked, RunResult *result)
{
    ReclaimResult own = {0};
    FileRun run = {REINDEX_COMMAND, request, *asked, .result = &own};

    reindex_close(&run, compact_and_rebuild(&run, result), result);
}
