/* The list of heaps that a run takes. */
#include "command/common/run.h"
#include "forecast/eligibility.h"

/* Trouble with a file is found again, and reported, when the table's turn comes. */
static Status
add_size(const Run *run, const Relation *relation, uint64_t *bytes)
{
    const Storage *storage = &run->cluster->storage;
    Fork fork;
    Status status = fork_find(storage, relation->locator, MAIN_FORK, true, &fork);

    if (status == OK)
        *bytes += (uint64_t) fork.nblocks * storage->layout.block_size;
    return error_forgive_local(status);
}

static Status
add_task(Run *run, const Relation *heap)
{
    TRY(vec_push(&run->tasks, (Task){.heap = heap}));

    Task *task = &run->tasks.items[run->tasks.count - 1];
    task->error = heap_check_eligible(run->transactions, heap);
    if (task->error != OK)
        return task->error->kind == ERR_NO_MEMORY ? fail_no_memory() : OK;

    TRY(add_size(run, heap, &task->heap_bytes));
    for (const Relation *index = heap->first_index; index; index = index->next_index)
        if (index->ready && run->command->cleans)
            TRY(add_size(run, index, &task->index_bytes));
    return OK;
}

/* A TOAST table comes straight after its owner, as in vacuum_rel(), however it was selected. */
static Status
add_table(Run *run, const Relation *table)
{
    const Request *request = run->request;
    const Relation *toast = table->toast;
    bool is_heap = table->method == AM_HEAP;

    if (table->selected && !request->no_process_main)
        TRY(add_task(run, table));
    if (toast && (toast->selected ||
                  (table->selected && is_heap && !toast->excluded && !request->no_process_toast)))
        TRY(add_task(run, toast));
    return OK;
}

/* Then the user expects each database's oldest XID to advance, and must hear what stops it. */
static bool
freezes_whole_databases(const Request *request)
{
    vec_foreach (pattern, &request->selection)
        if (pattern->kind != PATTERN_DATABASE && !pattern->exclude)
            return false;
    return request->freeze;
}

Status
tasks_choose(Run *run)
{
    bool names_temporary = freezes_whole_databases(run->request);

    vec_foreach (pattern, &run->catalog->idle_exclusions)
        TRY(result_add_text(run->result, &run->result->warnings,
                            "the exclusion \"%s\" matches nothing", *pattern));
    for (size_t d = 0; d < run->catalog->ndatabases; d++)
    {
        const Database *database = &run->catalog->databases[d];

        for (size_t r = 0; r < database->nrelations; r++)
        {
            const Relation *table = &database->relations[r];

            if (table->kind != 'r' && table->kind != 'm')
                continue;
            if (table->persistence != 't')
                TRY(add_table(run, table));
            else if (table->selected || (names_temporary && database->selected))
                TRY(add_task(run, table));
        }
    }
    vec_foreach (task, &run->tasks)
        if (task->error == OK)
            TRY(vec_push(&run->order, task));
    return OK;
}

uint64_t
task_bytes(const Task *task)
{
    uint64_t bytes = 0;

    for (; task; task = task->toast)
        bytes += task->heap_bytes + task->index_bytes;
    return bytes;
}

void
tasks_reset(Run *run)
{
    vec_foreach (entry, &run->order)
        for (Task *task = *entry; task; task = task->toast)
        {
            error_free(task->error);
            table_outcome_free(&task->outcome);
            task->error = OK;
            task->started = false;
            task->emptied.count = 0;
            task->outcome = (TableOutcome){0};
            task->last_batch = (BatchRef){0};
        }
}

void
tasks_free(Run *run)
{
    vec_foreach (task, &run->tasks)
    {
        error_free(task->error);
        table_outcome_free(&task->outcome);
        vec_free(&task->emptied);
    }
    vec_free(&run->tasks);
    vec_free(&run->order);
}
