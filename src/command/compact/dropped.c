/*
 * Compacts a table together with its TOAST table, when its dropped columns own values there. A pass
 * has these steps, which docs/internals/compaction.md argues:
 *
 *   prove    which values may go, and plan both heaps without them
 *   prepare  all that could refuse the TOAST table, while the table is still as it was
 *   table    keep the proof as the journal's memo, and rewrite the rows without their pointers
 *   TOAST    leave out the proven values at which nothing points any more, and forget the memo
 *
 * From the third step on the chunks are owed: nothing but the memo tells whose they were. So the
 * fourth cannot be stopped, and the cluster stays fenced until it is done. If the proof outgrows
 * the memory or the journal, there are more passes.
 */
#include "change/deferred_wal.h"
#include "command/memo/memo.h"
#include "forecast/heap_rules.h"
#include "task.h"
#include "util/assert.h"

#define ONLY_VACUUM_FULL "They do no harm, but only VACUUM FULL can free them now."

static CompactTask *
own_of(const Task *task)
{
    return task->own;
}

static bool
releases(const Task *task)
{
    return task_plan(task)->dropping.released != NULL;
}

static void
forget_plan(Task *task)
{
    compact_plan_free(task_plan(task));
    error_free(task->error);
    task->error = OK;
    task->needs_no_work = own_of(task)->is_saved_ahead = false;
}

static Status
plan_both(const Run *run, Task *task, PairSurvey *pair)
{
    Release *release = &own_of(task)->release;
    HeapOutlook table = {task_plan(task), OK};
    HeapOutlook toast = {task_plan(task->toast), OK};

    forget_plan(task);
    forget_plan(task->toast);
    vec_free(&release->values);
    *release = (Release){0};
    own_of(task)->is_stale = false;
    pair->table = task->heap;
    pair->outlook = compact_outlook(run);

    Status status = plan_pair(pair, release, &table, &toast);
    task->error = table.obstacle;
    task->toast->error = toast.obstacle;
    return status;
}

Status
compact_plan_pair(const Run *run, Task *task, Share share)
{
    return plan_both(run, task,
                     &(PairSurvey){.survey = compact_survey(run, task, share),
                                   .most_values = release_most_values(run->request->memory)});
}

static CompactSurvey
survey_in_turn(const Run *run, const Task *task, const Monitor *monitor)
{
    const Request *request = run->request;
    CompactSurvey survey =
        compact_survey(run, task, (Share){{0, request->parallel_workers}, request->memory});

    survey.monitor = monitor;
    return survey;
}

static Status
plan_again(const Run *run, Task *task, size_t most_values, bool only_releasing)
{
    Monitor still;
    const Monitor *monitor = monitor_without_progress(run->request->monitor, &still);

    TRY(change_flush(run->change));
    TRY(plan_both(run, task,
                  &(PairSurvey){.survey = survey_in_turn(run, task, monitor),
                                .most_values = most_values,
                                .only_releasing = only_releasing}));
    if (only_releasing && !releases(task))
        return OK;
    compact_judge(run, task);
    compact_judge(run, task->toast);
    return OK;
}

/* Of one heap, which leaves out the chunks of "released" and nothing else. It cannot be stopped. */
static Status
plan_alone(const Run *run, Task *task, const ValueIds *released)
{
    CompactSurvey survey = survey_in_turn(run, task, NULL);

    survey.dropping = (Dropping){.released = released};
    forget_plan(task);

    Status status = plan_compaction(&survey, task->heap, task_plan(task));
    if (!error_is_local(status))
        return status;
    task->error = status;
    return OK;
}

static Status
do_if_wanted(const Run *run, Change *change, Task *task)
{
    return task->error == OK && !task->needs_no_work ? compact_table(run, change, task) : OK;
}

/* Leaves plans that can be carried out to the end, whether or not they release any value. */
static Status
prepare(const Run *run, Task *task, bool only_releasing)
{
    const Relation *table = task->heap;
    Release *release = &own_of(task)->release;

    if (own_of(task)->is_stale)
        TRY(plan_again(run, task, release_most_values(run->request->memory), only_releasing));
    if (!releases(task))
        return OK;

    size_t fitting = memo_values_fitting(run->change, &task_plan(task)->dropping);
    if (fitting < release->values.count)
        TRY(plan_again(run, task, fitting, only_releasing));

    Status status = releases(task) ? compact_prepare_toast(run, task) : OK;
    if (!error_is_local(status))
        return status;
    status = in_context(status, "its dropped columns keep their TOAST values");

    Status noted = account_skip(
        run->result, (RelationName){table->database->name, table->schema, table->name}, status);
    error_free(status);
    TRY(noted);
    return plan_again(run, task, 0, only_releasing);
}

/* The first run leaves the choice to the user. To fail again must not keep the server down. */
static Status
default_on_chunks(const Run *run, Task *toast)
{
    const Relation *table = toast->heap->owner;

    if (!run->resumed)
        return with_hint(
            with_kind(in_context(error_copy(toast->error),
                                 "could not remove the dropped values of \"%s.%s\" from TOAST",
                                 table->schema, table->name),
                      ERR_WRITE),
            "Remove the cause, and run \"pg_reltool resume\". If it cannot remove those values "
            "either, it leaves them where they are, and they no longer keep the server down.");
    toast->error = with_hint(toast->error, "The values of dropped columns stay. " ONLY_VACUUM_FULL);
    return job_memo_forget(run->change);
}

static Status
keep_unreferenced(const Run *run, Task *task)
{
    ValueIds *values = &own_of(task)->release.values;
    Memo memo = {.table = task->heap->locator,
                 .toast_oid = task->heap->toast_oid,
                 .shape = *task_plan(task)->dropping.shape,
                 .released = *values};

    TRY(change_flush(run->change));

    Status status =
        memo_keep_unreferenced(run->transactions, heap_horizon(run->transactions, task->heap, NULL),
                               run->request->parallel_workers, &memo);
    *values = memo.released;
    return status;
}

/* The TOAST table has a plan without the values that are owed, or else an error. */
static Status
remove_owed_chunks(const Run *run, Task *toast)
{
    own_of(toast)->is_owed = true;

    Status status = do_if_wanted(run, run->change, toast);

    own_of(toast)->is_owed = own_of(toast)->is_saved_ahead = false;
    if (status != OK || !job_memo_is_kept(run->change))
        return status;
    return toast->error == OK ? job_memo_forget(run->change) : default_on_chunks(run, toast);
}

/* The table's job may have ended between two rounds, with some of the pointers left. */
static Status
follow_table(const Run *run, Task *task)
{
    const ValueIds *values = &own_of(task)->release.values;
    size_t planned = values->count;
    Status status = keep_unreferenced(run, task);

    if (error_is_local(status))
        task->toast->error = status;
    else
        TRY(status);
    if (values->count < planned)
        TRY(plan_alone(run, task->toast, values));
    return remove_owed_chunks(run, task->toast);
}

static bool
ends_the_run(Status status)
{
    return status != OK && status->kind != ERR_STOPPED;
}

static Status
do_pass(const Run *run, Change *change, Task *task, bool may_be_retried)
{
    Status status = do_if_wanted(run, change, task);

    if (ends_the_run(status))
        return status;
    if (job_memo_is_kept(change))
        return first_error(follow_table(run, task), status);
    TRY(status);

    /* A resumed run may have had to skip the table that it was in. */
    if (!change_is_dry(change))
        TRY(deferred_wal_write(change));
    if (may_be_retried && compact_will_be_retried(run, task))
        return OK;
    if (releases(task) && !task->outcome.rows_moved)
    {
        own_of(task)->is_stale = true;
        TRY(plan_alone(run, task->toast, NULL));
        compact_judge(run, task->toast);
    }
    return do_if_wanted(run, change, task->toast);
}

/* What a task has come to, while it is planned and done again. */
typedef struct Earlier
{
    TableOutcome outcome;
    MoveCost costly_move;
    bool needs_no_work;
} Earlier;

static Earlier
set_aside(Task *task)
{
    Earlier earlier = {task->outcome, task->costly_move, task->needs_no_work};

    task->outcome = (TableOutcome){0};
    return earlier;
}

static void
add_earlier(Task *task, Earlier *earlier)
{
    TableOutcome *outcome = &task->outcome;
    TableOutcome *before = &earlier->outcome;

    task->costly_move = earlier->costly_move;
    if (!outcome->rows_moved)
    {
        table_outcome_free(outcome);
        *outcome = *before;
        task->needs_no_work = earlier->needs_no_work;
        return;
    }
    outcome->blocks_before = before->blocks_before;
    outcome->tuples_removed += before->tuples_removed;
    outcome->tuples_frozen += before->tuples_frozen;
    outcome->values_dropped += before->values_dropped;
    outcome->index_passes += before->index_passes;
    outcome->tid_store_peak_bytes =
        Max(outcome->tid_store_peak_bytes, before->tid_store_peak_bytes);
    vec_foreach (index, &outcome->indexes)
        vec_foreach (old, &before->indexes)
            if (old->index == index->index)
            {
                index->blocks_truncated += old->blocks_truncated;
                index->counts.entries_removed += old->counts.entries_removed;
                index->counts.pages_deleted += old->counts.pages_deleted;
            }
    table_outcome_free(before);
}

static Status
do_further_passes(const Run *run, Task *task)
{
    CompactTask *own = own_of(task);
    Status status = OK;

    while (status == OK && own->release.has_more && task->error == OK && task->toast->error == OK)
    {
        Earlier of_table = set_aside(task);
        Earlier of_toast = set_aside(task->toast);

        own->is_stale = true;
        status = prepare(run, task, true);
        if (status == OK && releases(task))
            status = do_pass(run, run->change, task, false);
        own->unmappable = NULL;
        add_earlier(task, &of_table);
        add_earlier(task->toast, &of_toast);
    }
    return status;
}

Status
compact_perform(const Run *run, Change *change, Task *task)
{
    CompactTask *own = own_of(task);

    if (!task->toast)
        return compact_table(run, change, task);
    if (change_is_dry(change))
    {
        TRY(do_pass(run, change, task, false));
        return change == run->change ? compact_foresee_passes(run, task) : OK;
    }
    TRY(monitor_check(run->request->monitor));
    TRY(prepare(run, task, false));
    TRY(do_pass(run, change, task, true));
    if (compact_will_be_retried(run, task))
        return OK;
    TRY(do_further_passes(run, task));
    vec_free(&own->release.values);
    return OK;
}

static Status
tell_of_lost_memo(RunResult *result, const Memo *memo)
{
    TRY(result_add_text(
        result, &result->warnings,
        "a TOAST table may keep values that its table's dropped columns have lost"));
    return result_add_text(result, &result->next_steps,
                           "In the database with OID %u, the table whose reltoastrelid is %u may "
                           "have such values. " ONLY_VACUUM_FULL,
                           memo->table.database, memo->toast_oid);
}

Status
compact_give_up_memo(const Run *run)
{
    Memo memo;
    Status status = memo_read(run->change, &memo);

    if (status == OK && memo.released.count > 0)
        status = tell_of_lost_memo(run->result, &memo);
    memo_free(&memo);
    return first_error(job_memo_forget(run->change), status);
}

/* Its table may still lack its vacuum and its WAL, which must come before the TOAST table's. */
static Status
finish_table(Run *run, Task *task)
{
    const DeferredWal *deferred_wal = deferred_wal_pending(run->change);

    TRY(plan_alone(run, task, NULL));
    compact_judge(run, task);
    if (!deferred_wal)
        return do_if_wanted(run, run->change, task);
    if (!locators_equal(deferred_wal->table.locator, task->heap->locator))
    {
        task->needs_no_work = true;
        return OK;
    }
    if (!compact_can_go_on(task, deferred_wal))
        return deferred_wal_write(run->change);
    task->needs_no_work = false;
    return compact_table(run, run->change, task);
}

/* Takes over the values. */
static Status
finish_pair(Run *run, Task *task, ValueIds *owed)
{
    Release *release = &own_of(task)->release;
    size_t kept = 0;

    *release = (Release){.values = *owed, .has_more = true};
    *owed = (ValueIds){0};
    vec_foreach (entry, &run->order)
        if (*entry != task)
            run->order.items[kept++] = *entry;
    run->order.count = kept;

    Status status = finish_table(run, task);
    if (ends_the_run(status))
        return status;

    Status followed = change_flush(run->change);
    if (followed == OK)
        followed = plan_alone(run, task->toast, &release->values);
    if (followed == OK)
        followed = remove_owed_chunks(run, task->toast);
    TRY(first_error(followed, status));
    TRY(deferred_wal_write(run->change));
    return do_further_passes(run, task);
}

static Status
finish_memo(Run *run, Memo *memo)
{
    Task *task = NULL;

    TRY(memo_read(run->change, memo));
    if (memo->released.count == 0)
        return job_memo_forget(run->change);
    vec_foreach (entry, &run->order)
        if ((*entry)->toast && locators_equal((*entry)->heap->locator, memo->table))
            task = *entry;
    if (!task)
        return compact_give_up_memo(run);
    TRY(memo_keep_unreferenced(run->transactions, heap_horizon(run->transactions, task->heap, NULL),
                               run->request->parallel_workers, memo));

    /* With every pointer still there, the table starts afresh. */
    return memo->released.count == 0 ? job_memo_forget(run->change)
                                     : finish_pair(run, task, &memo->released);
}

Status
compact_finish_memo(Run *run)
{
    Memo memo = {0};

    Assert(!job_unfinished(run->change));

    Status status = job_memo_is_kept(run->change) ? finish_memo(run, &memo) : OK;
    memo_free(&memo);
    return status;
}
