/* Finds the indexes that were emptied, and the graphs that await mending. */
#include "command/common/arrears.h"

#include "access/method.h"
#include "command/common/after.h"
#include "format/page.h"
#include "recall.h"

/* It is left as near to the end as there is room for it. */
static Status
find_dead_line(const Arrears *arrears, PageIO *io, const Fork *heap, bool *found)
{
    _Alignas(uint64_t) uint8_t page[MAX_BLOCK_SIZE];

    for (BlockNumber end = heap->nblocks; end > 0 && !*found; end--)
    {
        TRY(monitor_check(arrears->monitor));
        TRY(pageio_read(io, heap, end - 1, 1, page));
        for (OffsetNumber number = 1; number <= page_max_offset(page); number++)
            *found |= page_line(page, number).state == LP_DEAD;
    }
    return OK;
}

static Status
read_graph(const Arrears *arrears, PageIO *io, const Relation *index, RunResult *result)
{
    const Storage *storage = &arrears->cluster->storage;
    IndexOutcome outcome = {.index = index};
    TableOutcome table = {0};
    Fork main, heap;

    TRY(fork_find(storage, index->locator, MAIN_FORK, true, &main));
    TRY(fork_find(storage, index->owner->locator, MAIN_FORK, true, &heap));
    TRY(index_count_by_cleaning(index_method(index->method),
                                &(IndexPass){.io = io,
                                             .monitor = arrears->monitor,
                                             .main = &main,
                                             .dead = {.heap_end = heap.nblocks}},
                                &outcome.counts));
    if (outcome.counts.rowless == 0)
        return OK;
    TRY(find_dead_line(arrears, io, &heap, &table.has_dead_line));
    return recall_advise(result, &table, &outcome);
}

static Status
look_at_graph(const Arrears *arrears, const Relation *index, RunResult *result)
{
    PageIO *io;

    TRY(pageio_open_readonly(&arrears->cluster->storage, &io));

    Status status = read_graph(arrears, io, index, result);
    pageio_close_readonly(io);
    return status;
}

/* No run empties a B-tree, and a failed CREATE INDEX CONCURRENTLY may have left one so. */
static Status
look_at(const Arrears *arrears, const Relation *index, RunResult *result)
{
    Fork main;

    if (index->selected)
        TRY(after_analyze(result, index));
    if (index->kind != 'i' || !index->owner || index->persistence == 't')
        return OK;

    const IndexMethod *method = index_method(index->method);

    if (index->valid && index->owner->selected && arrears->may_have_moved_rows &&
        method->after_move_function)
        TRY(after_call(result, index, AFTER_ADVISED, NULL, method->after_move_function));
    if (index->valid)
        return arrears->reads_graphs && method->leaves_rowless
                   ? look_at_graph(arrears, index, result)
                   : OK;
    if (index->ready || index->enforces_constraint || method->repacks)
        return OK;
    TRY(fork_find(&arrears->cluster->storage, index->locator, MAIN_FORK, true, &main));
    if (main.nblocks == 0 || index->awaits_rebuild)
        return after_reindex(result, index, AFTER_REQUIRED, "rebuild the index that was emptied");
    return arrears->was_invalidating && index->owner->selected
               ? after_reindex(result, index, AFTER_REQUIRED, "rebuild the index that is invalid")
               : OK;
}

Status
arrears_of_table(const Cluster *cluster, const Relation *table, RunResult *result)
{
    for (const Relation *index = table->first_index; index; index = index->next_index)
    {
        Status status = index->valid ? OK : look_at(&(Arrears){.cluster = cluster}, index, result);

        TRY(error_forgive_local(status));
    }
    return OK;
}

/* Takes over the trouble, which must not keep the fence up. */
static Status
warn_of(RunResult *result, Status trouble, const char *what)
{
    if (trouble == OK || trouble->kind == ERR_NO_MEMORY)
        return trouble;

    Status noted = result_add_text(result, &result->warnings,
                                   "could not tell whether the interrupted run has left a step for "
                                   "the server on %s: %s",
                                   what, trouble->message);
    error_free(trouble);
    return noted;
}

static Status
look_at_all(const Arrears *arrears, const Catalog *catalog, RunResult *result)
{
    for (size_t d = 0; d < catalog->ndatabases; d++)
    {
        const Database *database = &catalog->databases[d];

        for (size_t r = 0; r < database->nrelations; r++)
            TRY(warn_of(result, look_at(arrears, &database->relations[r], result),
                        database->relations[r].name));
    }
    return OK;
}

Status
arrears_report(const Arrears *arrears, RunResult *result)
{
    Transactions *transactions = NULL;
    Catalog *catalog = NULL;

    if (arrears->catalog)
        return look_at_all(arrears, arrears->catalog, result);

    Status status = transactions_load(arrears->cluster, &transactions);
    if (status == OK)
        status = catalog_load(arrears->cluster, transactions, &(Selection){0}, &catalog);
    status =
        status == OK ? look_at_all(arrears, catalog, result) : warn_of(result, status, "any index");
    catalog_free(catalog);
    transactions_free(transactions);
    return status;
}
