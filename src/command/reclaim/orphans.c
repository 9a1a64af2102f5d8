/*
 * After a crash the catalogs on disk are only a draft. They are believed where recovery cannot
 * change what they say: no row names the file, not even one whose transaction is undecided, and the
 * WAL from the redo point on touches neither the file, nor that database's pg_class, nor any map.
 *
 * The server has no such rule. It removes an aborted transaction's files in smgrDoPendingDeletes(),
 * from a list that a crash loses, and never looks for them again.
 */
#include "orphans.h"

#include "cluster/archive_recovery.h"
#include "format/page.h"
#include "storage/file.h"
#include "wal/read/end.h"

static const char until_recovery[] = "only recovery can tell whether it is an orphan";
static const char lost_page[] = "its catalog may have lost a page";

/* A call that has failed proves nothing about the cluster, so it is named instead of a finding. */
static Status
name_fault(const OrphanJudge *judge, int fault, const char **doubt)
{
    if (!fault)
        return OK;
    return GOT(*doubt = arena_printf(judge->arena,
                                     "a read has failed that was to prove it an orphan: %s",
                                     strerror(fault)));
}

/* A page that was lost reads as an empty one, and the rows that it had would name files. */
static Status
find_blank_page(const OrphanJudge *judge, const Relation *catalog, const char **doubt)
{
    const Storage *storage = &judge->survey->cluster->storage;
    Reader *reader = NULL;
    uint8_t *page;
    Fork fork;

    *doubt = lost_page;
    if (!catalog)
        return OK;
    TRY(ALLOC(page, storage->layout.block_size));

    Status status = fork_find(storage, catalog->locator, MAIN_FORK, true, &fork);
    if (status == OK)
        status = reader_create(storage, &reader);

    bool blank = status != OK || fork.nblocks < catalog->pages;
    for (BlockNumber block = 0; !blank && block < fork.nblocks; block++)
    {
        status = reader_read(reader, &fork, block, 1, page);
        blank = status != OK || bytes_are_zero(page, storage->layout.block_size);
    }
    if (reader)
        reader_free(reader);
    free(page);

    int fault = error_system_fault(status);

    *doubt = blank ? lost_page : NULL;
    TRY(error_forgive_local(status));
    return name_fault(judge, fault, doubt);
}

/* The orphan may be that relation's file, under the name that it had at another time. */
static bool
lacks_a_file(const Survey *survey, const Database *database)
{
    for (size_t i = 0; i < database->nrelations; i++)
    {
        const Relation *relation = &database->relations[i];
        const RelationUsage *usage = usage_find(&survey->usage, relation->locator);

        if (relation->locator.filenode != INVALID_OID && relation->persistence == 'p' &&
            (!usage || !usage->has_main_file))
            return true;
    }
    return false;
}

/* For a directory that is no database's own, all must be sound. */
static Status
doubt_catalogs(const OrphanJudge *judge, const Database *own, const char **doubt)
{
    const Survey *survey = judge->survey;
    const Catalog *catalog = survey->catalog;

    for (size_t i = 0; i < catalog->ndatabases && !*doubt; i++)
    {
        const Database *database = &catalog->databases[i];

        if (own ? database != own : database->half_dropped)
            continue;
        if (database->error != OK)
            *doubt = "the catalogs of a database cannot be read";
        else
            TRY(find_blank_page(
                judge, database_relation(database, own ? PG_CLASS_OID : PG_DATABASE_OID), doubt));
        if (!*doubt && lacks_a_file(survey, database))
            *doubt = "the catalog names a file that is missing";
    }
    return OK;
}

static Status
doubt_recovery(OrphanJudge *judge, const Database *database, const char **doubt)
{
    const Relation *classes = database ? database_relation(database, PG_CLASS_OID) : NULL;

    *doubt = until_recovery;
    if (!classes)
        return OK;
    if (!judge->has_replay)
        TRY(replay_foresee(judge->survey->cluster, judge->monitor, &judge->replay));
    judge->has_replay = true;
    if (judge->replay.flaw[0])
        *doubt = "the WAL cannot be read to its end";
    else if (!judge->replay.opaque && !replay_names(&judge->replay, classes->locator))
        *doubt = NULL;
    return OK;
}

/* A pg_control from before the rest of a copy says "shut down" of catalogs that are a draft. */
static Status
doubt_shutdown(const OrphanJudge *judge, const char **doubt)
{
    WalEnd end;
    Status status = wal_end_find(judge->survey->cluster, &end);
    int fault = error_system_fault(status);

    if (status == OK || status->kind == ERR_NO_MEMORY)
        return status;
    error_free(status);
    *doubt = "the WAL does not end with the shutdown that pg_control tells of";
    return name_fault(judge, fault, doubt);
}

/* The survey does without the directory, and then knows of no prepared transaction. */
static Status
doubt_prepared(const Cluster *cluster, const char **doubt)
{
    bool exists;

    TRY(file_exists(cluster->storage.directory, "pg_twophase", &exists));
    if (!exists)
        *doubt = "pg_twophase is missing, and a prepared transaction may have made it";
    return OK;
}

static Status
doubt_directory(OrphanJudge *judge, const Directory *directory, const char **doubt)
{
    const Survey *survey = judge->survey;
    const Database *database = database_by_oid(survey->catalog, directory->database);

    *doubt = NULL;
    if (cluster_archive_recovery(survey->cluster))
        *doubt = "WAL that is still to come may need it";
    else if (!survey->lists_all_files || !survey->catalog)
        *doubt = "not all of the cluster can be read";
    else if (survey_is_current(survey))
        TRY(doubt_shutdown(judge, doubt));
    else
        TRY(doubt_recovery(judge, database, doubt));
    if (!*doubt)
        TRY(doubt_prepared(survey->cluster, doubt));
    return *doubt ? OK : doubt_catalogs(judge, database, doubt);
}

Status
orphan_doubt(OrphanJudge *judge, const File *file, const char **doubt)
{
    if (judge->directory != file->directory)
        TRY(doubt_directory(judge, file->directory, &judge->directory_doubt));
    judge->directory = file->directory;
    *doubt = judge->directory_doubt;
    if (!*doubt && file->role == ROLE_ORPHAN_UNDECIDED)
        *doubt = until_recovery;
    if (!*doubt && replay_names(&judge->replay, file_locator(file)))
        *doubt = "recovery would write it again";
    return OK;
}

void
orphan_judge_free(OrphanJudge *judge)
{
    replay_free(&judge->replay);
}
