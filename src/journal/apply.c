/*
 * Carries a batch out on the relation files. Every step sets bytes or a length, and none depends on
 * what was there, so a batch can be applied again after a crash at any point.
 */
#include "journal/apply.h"

#include <errno.h>
#include <sys/stat.h>

#include "storage/disk.h"
#include "storage/pageio.h"

/* Bytes of one segment file. */
typedef struct Extent
{
    char path[REL_PATH_SIZE];
    uint64_t offset;
    size_t length;       /* unused for a truncation, which takes all from "offset" on */
    const uint8_t *data; /* NULL for a truncation */
    ForkNumber fork;
} Extent;

typedef Status ExtentVisitor(void *context, const Extent *extent);

static bool
is_written(const Step *step)
{
    return step->kind == STEP_PAGE && !step->page.dropped && !step->page.truncated_later &&
           !step->page.wal_only;
}

static Extent
extent_at(const Layout *layout, RelLocator locator, ForkNumber fork, uint64_t block)
{
    Extent extent = {.offset = block % layout->segment_blocks * layout->block_size, .fork = fork};

    segment_path(layout, locator, fork, (uint32_t) (block / layout->segment_blocks), extent.path);
    return extent;
}

/* *size is -1 for a file that is absent. */
static Status
measure(const Storage *storage, const char *path, int64_t *size)
{
    struct stat info;

    *size = -1;
    if (fstatat(storage->directory, path, &info, 0) == 0)
        *size = info.st_size;
    else if (errno != ENOENT)
        return fail_errno(ERR_READ, "could not stat file \"%s\"", path);
    return OK;
}

/*
 * As mdtruncate(): from the last segment back, so that data never follows a short one, and a
 * segment past the end stays as an empty file.
 */
static Status
each_truncation_extent(const Storage *storage, RelLocator locator, ForkNumber fork,
                       BlockNumber nblocks, ExtentVisitor *visit, void *context)
{
    const Layout *layout = &storage->layout;
    uint64_t first = nblocks / layout->segment_blocks;
    uint64_t end = first;

    for (int64_t size = 0;; end++)
    {
        TRY(measure(storage, extent_at(layout, locator, fork, end * layout->segment_blocks).path,
                    &size));
        if (size < 0)
            break;
    }
    while (end-- > first)
    {
        Extent extent =
            extent_at(layout, locator, fork, Max(end * layout->segment_blocks, nblocks));

        TRY(visit(context, &extent));
    }
    return OK;
}

/* How many steps from "step" on write adjoining blocks of one file. */
static size_t
run_length(const Layout *layout, const Step *step, const Step *end)
{
    size_t length = 1;

    while (step + length < end && is_written(&step[length]) &&
           step[length].page.block == step->page.block + length &&
           step[length].page.block % layout->segment_blocks != 0 &&
           step[length].page.fork == step->page.fork &&
           locators_equal(step[length].page.locator, step->page.locator))
        length++;
    return length;
}

static Status
each_extent(const Batch *batch, const Storage *storage, ExtentVisitor *visit, void *context)
{
    const Layout *layout = &storage->layout;

    for (size_t i = 0; i < batch->steps.count; i++)
    {
        const Step *step = &batch->steps.items[i];

        if (is_written(step))
        {
            size_t length = run_length(layout, step, batch->steps.items + batch->steps.count);
            Extent extent =
                extent_at(layout, step->page.locator, step->page.fork, step->page.block);

            extent.length = length * layout->block_size;
            extent.data = batch_image(batch, layout, &step->page);
            TRY(visit(context, &extent));
            i += length - 1;
        }
        if (step->kind != STEP_TRUNCATE || step->truncation.wal_only)
            continue;
        for (ForkNumber fork = MAIN_FORK; fork < INIT_FORK; fork++)
            if (step->truncation.nblocks[fork] != INVALID_BLOCK)
                TRY(each_truncation_extent(storage, step->truncation.locator, fork,
                                           step->truncation.nblocks[fork], visit, context));
    }
    return OK;
}

/* The last free bytes are worth more to the WAL, and to a server that has to start. */
static Status
require_plenty(const Storage *storage, RelLocator locator)
{
    char path[REL_PATH_SIZE];
    Disk disk;

    database_path(&storage->layout, locator.tablespace, locator.database, path);
    TRY(disk_measure(storage->directory, path, &disk));
    errno = ENOSPC;
    return disk.free_bytes >= MAP_PLENTY_BYTES ? OK : fail_errno(ERR_WRITE, "\"%s\"", path);
}

/* Saves the size of each segment that is too short for the page; with "files", lengthens it. */
static Status
grow_map(const PageStep *page, const Storage *storage, Files *files, UndoLog *undo)
{
    const Layout *layout = &storage->layout;

    for (uint64_t start = 0; start <= page->block; start += layout->segment_blocks)
    {
        Extent last = extent_at(layout, page->locator, page->fork,
                                Min(start + layout->segment_blocks - 1, page->block));
        uint64_t wanted = last.offset + layout->block_size;
        int64_t size;

        TRY(measure(storage, last.path, &size));
        if (size >= (int64_t) wanted)
            continue;

        if (files)
            TRY(require_plenty(storage, page->locator));
        TRY(files ? files_extend(files, last.path, wanted) : undo_log_save_size(undo, last.path));
    }
    return OK;
}

Status
batch_grow_maps(Batch *batch, const Storage *storage, Files *files)
{
    vec_foreach (step, &batch->steps)
    {
        if (!is_written(step) || step->page.fork == MAIN_FORK)
            continue;
        Status status = grow_map(&step->page, storage, files, NULL);

        /* A map that is short or absent only says "nothing known". */
        step->page.dropped = error_is_disk_full(status);
        if (step->page.dropped)
            error_free(status);
        else
            TRY(status);
    }
    return OK;
}

static Status
save_extent(void *undo, const Extent *extent)
{
    return extent->data ? undo_log_save_range(undo, extent->path, extent->offset, extent->length)
                        : undo_log_save_rest(undo, extent->path, extent->offset);
}

Status
batch_save(const Batch *batch, const Storage *storage, UndoLog *undo)
{
    vec_foreach (step, &batch->steps)
        if (is_written(step) && step->page.fork != MAIN_FORK)
            TRY(grow_map(&step->page, storage, NULL, undo));
    return each_extent(batch, storage, save_extent, undo);
}

static Status
apply_extent(void *files, const Extent *extent)
{
    return extent->data
               ? files_write(files, extent->path, extent->offset, extent->data, extent->length)
               : files_truncate(files, extent->path, extent->offset);
}

Status
batch_apply(const Batch *batch, const Storage *storage, Files *files)
{
    return each_extent(batch, storage, apply_extent, files);
}

static Status
adopt_extent(void *files, const Extent *extent)
{
    return !extent->data || extent->fork != MAIN_FORK ? files_adopt(files, extent->path) : OK;
}

Status
batch_adopt(const Batch *batch, const Storage *storage, Files *files)
{
    return each_extent(batch, storage, adopt_extent, files);
}

static Status
read_images(Batch *batch, PageIO *io, Lsn stamp)
{
    vec_foreach (step, &batch->steps)
    {
        if (step->kind != STEP_PAGE)
            continue;

        const PageStep *page = &step->page;
        Fork fork = {.locator = page->locator, .number = page->fork, .nblocks = INVALID_BLOCK};
        uint8_t *image = batch_image(batch, io->layout, page);

        TRY(pageio_read(io, &fork, page->block, 1, image));
        page_seal(image, io->layout, page->block, stamp);
    }
    return OK;
}

Status
batch_read_images(Batch *batch, const Storage *storage, Lsn stamp)
{
    PageIO *io;

    if (!batch_is_in_files(batch))
        return OK;
    TRY(pageio_open_readonly(storage, &io));

    Status status = read_images(batch, io, stamp);
    pageio_close_readonly(io);
    return status;
}
