/* The PageIO of each worker: it gathers puts and cuts into a batch, and reads them back from it. */
#include "change/job.h"
#include "change/page_map.h"
#include "change/run.h"
#include "change/shadow.h"
#include "format/page.h"

/* Each batch costs a sync. Its buffers come to about three times this, for all workers together. */
#define ALL_BATCHES_BYTES ((size_t) 8 * 1024 * 1024)
#define STEPS_PER_PAGE 3

#define ALL_SHADOWS_BYTES ((size_t) 32 * 1024 * 1024)

struct Sink
{
    PageIO io; /* first, so that its address is the sink's */
    Change *change;
    size_t max_pages;
    Batch batch;
    PageMap pending; /* the newest image of each page in the batch */
    CommitSpace space;
    uint64_t batch_number; /* from 1; earlier ones took effect */
    Status failure;        /* why this batch was lost; no later one can be trusted */

    Step cursor; /* of kind STEP_CURSOR while it is pending */

    TableScope table;
    size_t table_first_step;
    size_t table_first_byte;
    bool table_committed; /* some of its steps were in an earlier batch */

    /* In a dry run. Workers that share a table use the first one's. */
    Shadow *own_shadow;
    Shadow *shadow;
};

static bool
has_table_steps(const Sink *sink)
{
    return sink->batch.steps.count > sink->table_first_step;
}

static Status
sink_read(PageIO *io, const Fork *fork, BlockNumber first, BlockNumber count, uint8_t *pages)
{
    Sink *sink = (Sink *) io;
    size_t block_size = io->layout->block_size;
    uint32_t image;

    TRY(reader_read(io->reader, fork, first, count, pages));
    if (sink->shadow)
        shadow_overlay(sink->shadow, fork, first, count, pages);
    for (BlockNumber i = 0; i < count; i++)
        if (page_map_get(&sink->pending, (PageKey){fork->locator, fork->number, first + i}, &image))
            memcpy(pages + i * block_size, sink->batch.images.items + image * block_size,
                   block_size);
    return OK;
}

/* Trouble in a commit is never one table's alone, whatever its cause. */
static Status
lose_batch(Sink *sink, Status status)
{
    sink->failure = error_is_local(status) ? with_kind(status, ERR_WRITE) : status;
    return error_copy(sink->failure);
}

static Status
commit(Sink *sink)
{
    Status status =
        sink->shadow ? shadow_keep(sink->shadow, &sink->batch, sink->table_first_step) : OK;

    if (status == OK && sink->cursor.kind == STEP_CURSOR)
        status = vec_push(&sink->batch.steps, sink->cursor);
    if (status == OK)
        status = commit_batch(sink->change, &sink->batch, &sink->space);
    if (status != OK)
        return lose_batch(sink, status);
    sink->table_committed |= has_table_steps(sink);
    sink->batch_number++;
    sink->cursor = (Step){0};
    batch_clear(&sink->batch);
    page_map_clear(&sink->pending);
    sink->table_first_step = sink->table_first_byte = 0;
    return OK;
}

static Status
sink_flush(PageIO *io)
{
    Sink *sink = (Sink *) io;

    if (sink->failure != OK)
        return error_copy(sink->failure);
    return sink->batch.steps.count > 0 || sink->cursor.kind == STEP_CURSOR ? commit(sink) : OK;
}

/* Afterwards "count" steps and pages can be added without a failure that would split them. */
static Status
make_room(Sink *sink, size_t count)
{
    Batch *batch = &sink->batch;
    size_t block_size = sink->io.layout->block_size;

    if (sink->failure != OK || batch->images.count / block_size + count > sink->max_pages ||
        batch->steps.count + count + 2 > sink->max_pages * STEPS_PER_PAGE)
        TRY(sink_flush(&sink->io));
    if (!batch->images.items)
        TRY(GOT(batch->images.items = alloc_pages(sink->max_pages * block_size)));
    TRY(vec_reserve(&batch->steps, count + 1));
    if (!has_table_steps(sink))
        batch->steps.items[batch->steps.count++] = (Step){.kind = STEP_TABLE, .table = sink->table};
    return OK;
}

Status
change_check_links(const Change *change, const Fork *fork)
{
    char path[REL_PATH_SIZE];

    if (!fork->hard_linked || change->options.allow_hard_links)
        return OK;
    segment_path(&change->control.layout, fork->locator, fork->number, 0, path);
    return with_hint(fail(ERR_UNSUPPORTED, "file \"%s\" has more than one hard link", path),
                     "It may be shared with another cluster, as after pg_upgrade --link. If that "
                     "one is no longer needed, pass --allow-hard-links.");
}

static Status
check_links(const Sink *sink, const Fork *fork)
{
    return sink->table.wal_only ? OK : change_check_links(sink->change, fork);
}

static Status
check_put(const Sink *sink, const PageChange *change)
{
    const Fork *fork = change->fork;

    if (fork->number == INIT_FORK || (fork->number == MAIN_FORK && change->block >= fork->nblocks))
        return at_block(fail(ERR_DAMAGE, "cannot write outside the relation"), sink->io.layout,
                        fork, change->block);
    return check_links(sink, fork);
}

static bool
is_logged(const Sink *sink, const Fork *fork)
{
    return fork->logged && !sink->table.wal_deferred;
}

static Status
note_pending(Sink *sink, const PageStep *page)
{
    return page->wal_only
               ? OK
               : page_map_set(&sink->pending, (PageKey){page->locator, page->fork, page->block},
                              page->image);
}

static Status
add_page(Sink *sink, const PageChange *change, bool ends_group)
{
    const Layout *layout = sink->io.layout;
    const Fork *fork = change->fork;
    Batch *batch = &sink->batch;
    PageStep step = {.locator = fork->locator,
                     .fork = fork->number,
                     .block = change->block,
                     .image = (uint32_t) (batch->images.count / layout->block_size),
                     .logged = is_logged(sink, fork),
                     .wal_only = sink->table.wal_only,
                     .ends_group = ends_group};
    uint8_t *page = memcpy(batch_image(batch, layout, &step), change->after, layout->block_size);

    if (!page_is_new(page) && fork->logged)
        page_set_lsn(page, sink->change->info.stamp);
    if (!page_is_new(page) && layout->checksums)
        put_u16(page + PD_CHECKSUM, page_checksum(page, layout->block_size, change->block));
    batch->images.count += layout->block_size;
    batch->steps.items[batch->steps.count++] = (Step){.kind = STEP_PAGE, .page = step};
    return note_pending(sink, &step);
}

static Status
sink_put(PageIO *io, const PageChange *changes, unsigned count)
{
    Sink *sink = (Sink *) io;
    const PageChange *real[MAX_GROUP_PAGES];
    unsigned nreal = 0;

    if (count > MAX_GROUP_PAGES)
        return fail(ERR_UNSUPPORTED, "cannot change %u pages at once", count);
    for (const PageChange *change = changes; change < changes + count; change++)
    {
        if (change->before && memcmp(change->before, change->after, io->layout->block_size) == 0)
            continue;
        TRY(check_put(sink, change));
        real[nreal++] = change;
    }
    if (nreal > 0)
        TRY(make_room(sink, nreal));
    for (unsigned i = 0; i < nreal; i++)
    {
        Status status = add_page(sink, real[i], i + 1 == nreal);

        if (status != OK)
            return lose_batch(sink, status);
    }
    return OK;
}

static Status
sink_cut(PageIO *io, Fork *const forks[INIT_FORK], const BlockNumber nblocks[INIT_FORK])
{
    Sink *sink = (Sink *) io;
    const Fork *main = forks[MAIN_FORK];
    CutStep cut = {.locator = main->locator,
                   .logged = is_logged(sink, main),
                   .wal_only = sink->table.wal_only};
    bool any = false;

    for (ForkNumber number = MAIN_FORK; number < INIT_FORK; number++)
    {
        bool shrinks = forks[number] && nblocks[number] < forks[number]->nblocks;

        if (shrinks)
            TRY(check_links(sink, forks[number]));
        cut.nblocks[number] = shrinks ? nblocks[number] : INVALID_BLOCK;
        any |= shrinks;
    }
    if (!any)
        return OK;
    TRY(make_room(sink, 1));
    sink->batch.steps.items[sink->batch.steps.count++] = (Step){.kind = STEP_CUT, .cut = cut};
    for (ForkNumber number = MAIN_FORK; number < INIT_FORK; number++)
        if (cut.nblocks[number] != INVALID_BLOCK)
            forks[number]->nblocks = nblocks[number];
    return OK;
}

static Status
sink_create(Change *change, size_t max_pages, Sink **result)
{
    const Storage *storage = &change->cluster->storage;

    TRY(ALLOC(*result, 1));

    Sink *sink = *result;
    sink->io = (PageIO){.layout = &storage->layout,
                        .read = sink_read,
                        .put = sink_put,
                        .cut = sink_cut,
                        .flush = sink_flush};
    sink->change = change;
    sink->max_pages = max_pages;
    sink->batch_number = 1;
    if (change->options.dry_run)
        TRY(shadow_create(&storage->layout, ALL_SHADOWS_BYTES / change->nworkers,
                          &sink->own_shadow));
    return reader_create(storage, &sink->io.reader);
}

Status
sinks_create(Change *change, size_t journal_bytes)
{
    size_t block_size = change->control.layout.block_size;
    size_t wanted = ALL_BATCHES_BYTES / Max(change->nworkers, 2) / block_size;
    size_t fitting = journal_bytes / batch_packed_bound(block_size, STEPS_PER_PAGE);

    TRY(ALLOC(change->sinks, change->nworkers));
    TRY(ALLOC(change->ios, change->nworkers));
    for (unsigned i = 0; i < change->nworkers; i++)
    {
        TRY(sink_create(change, Max(Min(wanted, fitting), MAX_GROUP_PAGES), &change->sinks[i]));
        change->ios[i] = &change->sinks[i]->io;
    }
    return OK;
}

void
sinks_free(Change *change)
{
    for (unsigned i = 0; change->sinks && i < change->nworkers && change->sinks[i]; i++)
    {
        Sink *sink = change->sinks[i];

        reader_free(sink->io.reader);
        batch_free(&sink->batch);
        page_map_free(&sink->pending);
        commit_space_free(&sink->space);
        shadow_free(sink->own_shadow);
        error_free(sink->failure);
        free(sink);
    }
    free(change->sinks);
    free(change->ios);
}

PageIO **
change_sinks(Change *change)
{
    return change->ios;
}

void
change_enter(Change *change, Shift shift, const TableScope *table)
{
    for (unsigned i = 0; i < shift.count; i++)
    {
        Sink *sink = change->sinks[shift.first + i];

        sink->table = *table;
        sink->table_first_step = sink->batch.steps.count;
        sink->table_first_byte = sink->batch.images.count;
        sink->table_committed = false;
        sink->shadow = change->sinks[shift.first]->own_shadow;
    }
}

void
job_advance(Change *change, const uint8_t cursor[CURSOR_SIZE])
{
    change->sinks[0]->cursor.kind = STEP_CURSOR;
    memcpy(change->sinks[0]->cursor.cursor, cursor, CURSOR_SIZE);
}

static Status
forget_table(Sink *sink)
{
    if (!has_table_steps(sink))
        return OK;
    sink->batch.steps.count = sink->table_first_step;
    sink->batch.images.count = sink->table_first_byte;
    page_map_clear(&sink->pending);
    vec_foreach (step, &sink->batch.steps)
        if (step->kind == STEP_PAGE)
            TRY(note_pending(sink, &step->page));
    return OK;
}

Status
change_leave(Change *change, Shift shift, bool keep, Receipt *receipt)
{
    Sink *leader = change->sinks[shift.first];
    Status status = OK;

    *receipt = (Receipt){.worker = shift.first};
    for (unsigned i = shift.first + shift.count; i-- > shift.first;)
    {
        Sink *sink = change->sinks[i];

        /* The receipt can name one batch only, so the others must not be left pending. */
        if (!keep)
            status = first_error(status, forget_table(sink));
        else if (sink != leader && has_table_steps(sink))
            status = first_error(status, sink_flush(&sink->io));

        if (has_table_steps(sink))
            *receipt = (Receipt){i, sink->batch_number};
        else if (sink->table_committed && receipt->batch == 0)
            *receipt = (Receipt){i, sink->batch_number - 1};
        sink->shadow = NULL;
    }
    if (leader->own_shadow)
        shadow_clear(leader->own_shadow);
    return status;
}

Receipt
change_last_receipt(const Change *change)
{
    return (Receipt){0, change->sinks[0]->batch_number - 1};
}

bool
change_honoured(const Change *change, Receipt receipt)
{
    return receipt.batch < change->sinks[receipt.worker]->batch_number;
}

Status
change_flush(Change *change)
{
    Status status = OK;

    for (unsigned i = 0; i < change->nworkers; i++)
        status = first_error(status, sink_flush(change->ios[i]));
    return status;
}
