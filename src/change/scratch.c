#include <stdio.h>

#include "change/job.h"
#include "change/run.h"
#include "format/page.h"
#include "storage/file.h"

Scratch
scratch_beside(Change *change, RelLocator locator)
{
    Scratch scratch = {.change = change};
    char directory[REL_PATH_SIZE];

    database_path(&change->control.layout, locator.tablespace, locator.database, directory);
    snprintf(scratch.path, sizeof(scratch.path), "%s/pg_reltool.scratch", directory);
    return scratch;
}

Status
scratch_create(const Scratch *scratch)
{
    Change *change = scratch->change;

    TRY(scratch_remove(scratch));
    TRY(undo_log_save_size(change->undo, scratch->path));
    TRY(undo_log_sync(change->undo));
    return files_extend(change->files, scratch->path, 0);
}

/* With a checksum whatever the cluster's setting: resume relies on these pages. */
Status
scratch_write(const Scratch *scratch, BlockNumber block, const uint8_t *page)
{
    uint32_t block_size = scratch->change->control.layout.block_size;
    uint8_t copy[MAX_BLOCK_SIZE];

    memcpy(copy, page, block_size);
    put_u16(copy + PD_CHECKSUM, page_checksum(copy, block_size, block));
    return files_write(scratch->change->files, scratch->path, (uint64_t) block * block_size, copy,
                       block_size);
}

Status
scratch_sync(const Scratch *scratch)
{
    return files_sync(scratch->change->files);
}

Status
scratch_read(const Scratch *scratch, BlockNumber first, BlockNumber count, uint8_t *pages)
{
    size_t block_size = scratch->change->control.layout.block_size;
    int fd;

    TRY(file_open(scratch->change->cluster->storage.directory, scratch->path, &fd, NULL));
    Status status = file_read(fd, scratch->path, pages, count * block_size, first * block_size);
    file_close(fd);
    TRY(status);

    for (BlockNumber i = 0; i < count; i++)
    {
        uint8_t *page = pages + i * block_size;

        status = page_is_new(page) ? fail(ERR_DAMAGE, "page is blank")
                                   : page_verify(page, (uint32_t) block_size, first + i, true);
        TRY(in_context(status, "file \"%s\", block %u", scratch->path, first + i));
        put_u16(page + PD_CHECKSUM, 0);
    }
    return OK;
}

Status
scratch_remove(const Scratch *scratch)
{
    return files_unlink(scratch->change->files, scratch->path);
}
