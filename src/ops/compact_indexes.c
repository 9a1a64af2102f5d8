/* What becomes of each index once the rows have moved. */
#include "format/fsm_page.h"
#include "index/btree_repack.h"
#include "index/remap.h"
#include "ops/compact_job.h"
#include "storage/freespace.h"

typedef struct IndexFiles
{
    Fork main;
    Fork fsm;
    Scratch scratch;
} IndexFiles;

static Status
find_files(const CompactJob *job, IndexFiles *files)
{
    RelLocator locator = job->description.indexes[job->cursor.index].locator;

    files->scratch = scratch_beside(job->change, locator);
    TRY(compact_job_fork(job, locator, MAIN_FORK, &files->main));
    return compact_job_fork(job, locator, FSM_FORK, &files->fsm);
}

static Status
write_page(void *context, BlockNumber block, const uint8_t *page)
{
    const IndexFiles *files = context;

    if (block + 1 >= files->main.nblocks)
        return fail(ERR_UNSUPPORTED, "the new tree would be no smaller");
    return scratch_write(&files->scratch, block, page);
}

/* The old tree is untouched, so whatever goes wrong here, it can be kept. *nblocks is then 0. */
static Status
try_to_build(CompactJob *job, IndexFiles *files, IndexPass pass, BlockNumber *nblocks)
{
    IndexProgress *progress = &job->progress[job->cursor.index];
    Status status = scratch_create(&files->scratch);

    pass.monitor = job->monitor;
    monitor_phase(job->monitor, "repacking a B-tree", job->name);
    if (status == OK)
        status = btree_repack(&(Repack){&pass, progress->recipe, files, write_page, NULL}, nblocks,
                              &progress->counts.entries_left);
    if (status == OK)
    {
        progress->counts.entries_are_rows = true;
        return scratch_sync(&files->scratch);
    }

    *nblocks = 0;
    progress->found_no_room = error_is_disk_full(status);
    if (progress->found_no_room || status->kind == ERR_UNSUPPORTED)
        error_free(status);
    else
        job->early_end = status;
    return scratch_remove(&files->scratch);
}

static Status
settle(CompactJob *job, const IndexPass *pass)
{
    IndexCounts *total = &job->progress[job->cursor.index].counts;
    IndexCounts counts = {0};

    monitor_phase(job->monitor, "tidying an index", job->name);

    Status status = index_settle(job->description.indexes[job->cursor.index].method, pass,
                                 job->description.first_moved, &counts);

    /* There is no way back, and every resume would meet the same damage. The entries are right. */
    if (status != OK && status->kind == ERR_DAMAGE)
    {
        status = with_detail(status, "The table was compacted, but this index was not tidied.");
        job->early_end =
            first_error(with_hint(status, "Rebuild the index with REINDEX."), job->early_end);
        return OK;
    }
    TRY(status);
    counts.entries_removed += total->entries_removed;
    *total = counts;
    return OK;
}

Status
compact_finish_index(CompactJob *job)
{
    BlockNumber heap_end = job->description.nblocks;
    BlockNumber nblocks = 0;
    IndexFiles files;
    IndexPass pass = {.io = job->io,
                      .monitor = &job->relentless,
                      .main = &files.main,
                      .fsm = &files.fsm,
                      .dead = {.tail = heap_end, .heap_end = heap_end},
                      .deleted_xid = job->description.table.newest_removed};

    TRY(find_files(job, &files));
    if (job->progress[job->cursor.index].recipe && job->early_end == OK)
        TRY(try_to_build(job, &files, pass, &nblocks));
    if (nblocks > 0)
    {
        job->cursor.phase = PHASE_COPY;
        job->cursor.block = nblocks;
    }
    else
    {
        if (job->description.first_moved != INVALID_BLOCK)
            TRY(settle(job, &pass));
        job->cursor.index++;
    }
    compact_job_advance(job);
    return OK;
}

static Status
copy_pages(const CompactJob *job, const IndexFiles *files, uint8_t *pages)
{
    uint32_t block_size = job->io->layout->block_size;

    for (BlockNumber first = 0, count; first < job->cursor.block; first += count)
    {
        count = Min(job->cursor.block - first, SCAN_BYTES / block_size);
        TRY(scratch_read(&files->scratch, first, count, pages));
        for (BlockNumber i = 0; i < count; i++)
            TRY(pageio_put(job->io, &files->main, first + i, NULL,
                           pages + (size_t) i * block_size));
    }
    return OK;
}

Status
compact_copy_index(CompactJob *job)
{
    BlockNumber end = job->cursor.block;
    BlockNumber nblocks[INIT_FORK] = {
        [MAIN_FORK] = end, [FSM_FORK] = fsm_blocks_for(job->io->layout->block_size, end)};
    IndexFiles files;
    uint8_t *pages;

    TRY(find_files(job, &files));
    TRY(GOT(pages = alloc_pages(SCAN_BYTES)));
    Status status = copy_pages(job, &files, pages);
    free(pages);
    TRY(status);
    TRY(freespace_forget(job->io, &files.fsm, (BlockRange){0, end}, end));
    TRY(job->io->cut(job->io, (Fork *[INIT_FORK]){&files.main, &files.fsm}, nblocks));

    /* Until this cursor is in the journal, resume would copy the file again. */
    job->cursor.phase = PHASE_INDEXES;
    job->cursor.index++;
    compact_job_advance(job);
    TRY(change_flush(job->change));
    TRY(scratch_remove(&files.scratch));
    return change_make_durable(job->change);
}
