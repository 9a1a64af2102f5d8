/* What a run owes before and after it starts the server's binary behind its fence. */
#include <stdio.h>

#include "cluster/clean_stop.h"
#include "command/reclaim/file_run.h"
#include "command/reclaim/parts.h"
#include "format/wal.h"
#include "orphans.h"
#include "storage/file.h"
#include "wal/read/followers.h"

/* A crash can lose the record by which GetNewObjectId() has reserved so many. */
#define OID_PREFETCH 8192

/* A table's init fork is empty, and an index's or a sequence's is not. */
static const RelationUsage *
find_unlogged_rows(const Survey *survey)
{
    vec_foreach (file, &survey->inventory.files)
    {
        const RelationUsage *usage = file->fork == INIT_FORK && file->bytes == 0
                                         ? usage_find(&survey->usage, file_locator(file))
                                         : NULL;

        if (usage && usage->forks[MAIN_FORK] > 0)
            return usage;
    }
    return NULL;
}

Status
file_run_require_no_unlogged_rows(const FileRun *run, const char *work)
{
    const RelationUsage *unlogged = find_unlogged_rows(&run->survey);
    const CleanStop *stop = run->cluster->clean_stop;

    /* After a crash they are lost in any case. An estimate goes by the stop that is to come. */
    bool are_kept = cluster_was_shut_down(run->cluster) || (stop && stop->server_runs);

    if (!are_kept || !unlogged || run->asked.allow_unlogged_loss)
        return OK;

    const Relation *table = unlogged->relation;
    Status refusal =
        table ? fail(ERR_REFUSED, "unlogged table \"%s.%s\" of database \"%s\" holds rows",
                     table->schema, table->name, table->database->name)
              : fail(ERR_REFUSED, "an unlogged table holds rows");

    return with_hint(with_detail(refusal,
                                 "If the server's binary crashed while it %s, as it may on a full "
                                 "disk, every unlogged table would be emptied.",
                                 work),
                     "Pass --allow-unlogged-loss to accept that risk.");
}

/* SyncDataDirectory() does not follow the links of the side directory. */
Status
file_run_sync_volumes(const FileRun *run)
{
    if (IS_DRY(run) || run->request->change.no_sync)
        return OK;
    vec_foreach (room, &run->result->rooms)
    {
        if (!room->holds_wal && (room->holds_data_directory || room->holds_tablespace))
            TRY(file_system_sync(run->cluster, room->directory));
    }
    return file_system_sync(run->cluster, WAL_DIRECTORY);
}

static Status
mark_ready(const Cluster *cluster, Files *files, Lsn from)
{
    WalFormat format = wal_format(&cluster->control);
    WalSegment last = cluster->control.checkpoint_at / format.segment_size;
    char path[WAL_PATH_SIZE], ready[WAL_PATH_SIZE], done[WAL_PATH_SIZE];

    for (WalSegment segment = from / format.segment_size; segment < last; segment++)
    {
        bool exists, is_done;

        wal_segment_path(&format, segment, path);
        wal_ready_path(&format, segment, ready);
        snprintf(done, sizeof(done), "%.*s.done", (int) (strrchr(ready, '.') - ready), ready);
        TRY(file_exists(cluster->storage.directory, path, &exists));
        TRY(file_exists(cluster->storage.directory, done, &is_done));
        if (exists && !is_done)
            TRY(files_extend(files, ready, 0));
    }
    return files_sync(files);
}

/* If there is no inode for one, XLogArchiveCheckDone() makes it at a later checkpoint. */
Status
file_run_mark_ready(const FileRun *run, Lsn from)
{
    Files *files;

    if (cluster_archiving(run->cluster) != ARCHIVING_ON &&
        run->survey.retention.archiver.files == 0)
        return OK;
    TRY(files_open(run->cluster, run->request->change.no_sync, &files));

    Status status = mark_ready(run->cluster, files, from);
    status = first_error(status, files_close(files));
    if (!error_is_disk_full(status))
        return status;
    error_free(status);
    return OK;
}

Status
file_run_note_first_server(FileRun *run)
{
    const Checkpoint *checkpoint = &run->cluster->control.checkpoint;

    if (run->asked.reindex_since.redo != 0)
        return OK;
    run->asked.reindex_since =
        (ServerStart){checkpoint->redo, checkpoint->next_oid, checkpoint->time};
    return file_run_rewrite_note(run);
}

static Status
remove_new_orphans(FileRun *run, OrphanJudge *judge, Files *files)
{
    ServerStart start = run->asked.reindex_since;
    Oid assigned = run->cluster->control.checkpoint.next_oid - start.next_oid + OID_PREFETCH;

    vec_foreach (file, &run->survey.inventory.files)
    {
        const char *doubt;
        PathText path;

        if (file->role != ROLE_ORPHAN || file->filenode - start.next_oid >= assigned ||
            file->modified < start.time)
            continue;
        TRY(orphan_doubt(judge, file, &doubt));
        snprintf(path.text, sizeof(path.text), "%s%s", FILE_PATH(file));
        if (!doubt)
            TRY(files_unlink(files, path.text));
    }
    return files_sync(files);
}

Status
file_run_remove_new_orphans(FileRun *run)
{
    OrphanJudge judge = {.survey = &run->survey, .arena = RUN_ARENA(run)};
    Files *files;

    TRY(files_open(run->cluster, run->request->change.no_sync, &files));

    Status status = remove_new_orphans(run, &judge, files);
    orphan_judge_free(&judge);
    return first_error(status, files_close(files));
}
