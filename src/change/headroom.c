/*
 * Where a file system copies on write, a batch can run out of space half applied, and a snapshot
 * can make each batch cost more. So each starts only with room for several.
 */
#include <stdio.h>

#include "change/run.h"
#include "storage/file.h"

#define HEADROOM_BYTES ((uint64_t) 64 * 1024 * 1024)

static Status
survey_directory(Change *change, const char *directory)
{
    bool copies;

    TRY(guard_require_headroom(change->cluster, directory, HEADROOM_BYTES, &copies));
    if (!copies)
        return OK;
    TRY(vec_reserve(&change->copying_directories, 1));

    char *copy = strdup(directory);
    TRY(GOT(copy));
    change->copying_directories.items[change->copying_directories.count++] = copy;
    return OK;
}

static Status
survey_tablespace(void *change, int directory, const char *name)
{
    char path[sizeof("pg_tblspc/") + NAME_MAX];

    (void) directory;
    snprintf(path, sizeof(path), "pg_tblspc/%s", name);

    /* The tables behind a broken link are skipped when their turn comes. */
    Status status = survey_directory(change, path);
    if (!error_is_local(status))
        return status;
    error_free(status);
    return OK;
}

Status
headroom_survey(Change *change)
{
    TRY(survey_directory(change, "."));
    TRY(survey_directory(change, WAL_DIRECTORY));
    if (change->options.journal_directory)
        TRY(survey_directory(change, change->options.journal_directory));
    return directory_each(change->cluster->storage.directory, "pg_tblspc", survey_tablespace,
                          change);
}

Status
headroom_check(const Change *change)
{
    bool copies;

    vec_foreach (directory, &change->copying_directories)
        TRY(guard_require_headroom(change->cluster, *directory, HEADROOM_BYTES, &copies));
    return OK;
}
