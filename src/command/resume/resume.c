/*
 * The resume command. The journal makes the cluster whole, and a compaction that was under way is
 * finished from its cursor. The rest of the work is the same command again, within the same run.
 */
#include "resume.h"

#include <stdio.h>

#include "change/deferred_wal.h"
#include "change/wal_archive.h"
#include "command/common/arrears.h"
#include "command/common/commands.h"
#include "command/common/run.h"
#include "command/compact/compact.h"
#include "command/reclaim/reclaim.h"
#include "command/rescue/rescue.h"
#include "command/truncate/truncate.h"
#include "command/undo/undo.h"
#include "command/vacuum/vacuum.h"
#include "lifecycle/after_file.h"
#include "request/format.h"
#include "wal/write/move.h"

static const TableCommand *const resumable[] = {&vacuum_tables, &truncate_tables, &compact_tables};

typedef struct Resume
{
    Run run;
    Request request; /* the user's, and then with the interrupted one's on top */
    PathText spool;  /* the report names it when the journal's texts are gone */
    FenceNote note;
    FenceNote for_server; /* what a compaction with --reindex leaves; or zeros */
    bool has_note;
    bool is_file_run; /* the fence is that of a run without a journal */
    bool has_wal_on_loan;
    bool touched_wal; /* its place or its claim may have changed */
    bool repaired;
    bool goes_on; /* with the command's work */
    bool refused; /* before any change */
} Resume;

/* change_resume() has the better words for a note that is lost. */
static Status
read_note(Resume *r)
{
    Status status = lifecycle_read_note(&r->run.lifecycle, &r->note, &r->has_note);

    if (status != OK && status->kind != ERR_DAMAGE)
        return status;
    error_free(status);
    return OK;
}

static Status
find_command(Resume *r)
{
    for (size_t i = 0; i < lengthof(resumable); i++)
        if (strcmp(resumable[i]->name, r->note.command) == 0)
            r->run.command = resumable[i];
    if (!r->run.command)
        return with_hint(
            fail(ERR_UNSUPPORTED, "the interrupted command \"%s\" is not known", r->note.command),
            "Use the release of pg_reltool that began the run, or a later one.");
    r->run.result->command = r->run.command->name;
    return OK;
}

static Status
finish_job(Run *run)
{
    TRY(transactions_load(run->cluster, &run->transactions));
    return compact_resume(run, job_unfinished(run->change));
}

/* The table that the run was in may need this before the rest of the request counts. */
static Status
go_on_archiving(Resume *r, const Bytes *recorded)
{
    bool was_asked = r->request.change.wal == WAL_MODE_ARCHIVE;
    Request request = r->request;
    Request alone = {0};

    /* A request that cannot be read is no reason not to finish that table. */
    error_free(request_parse(recorded, &alone));
    vec_free(&alone.selection);
    if (alone.change.wal == WAL_MODE_ARCHIVE)
        wal_archive_note_earlier(r->run.change);
    error_free(request_parse(recorded, &request));
    vec_free(&request.selection);
    r->request.change.wal = request.change.wal;
    if (request.change.spool_directory)
    {
        snprintf(r->spool.text, sizeof(r->spool.text), "%s", request.change.spool_directory);
        r->request.change.spool_directory = r->spool.text;
    }
    r->request.change.archive_command = request.change.archive_command;
    r->request.change.file_compression = request.change.file_compression;
    return wal_archive_resume(r->run.change, &request.change, was_asked, request.monitor);
}

static Status
go_on(Resume *r)
{
    Run *run = &r->run;
    Resumed resumed;

    monitor_stage(r->request.monitor, "repairing", 0);
    Status status = change_resume(run->change, r->has_note ? &r->note : NULL, &resumed);
    if (status == OK && resumed.recorded)
        status = go_on_archiving(r, resumed.recorded);
    r->refused = status != OK && status->kind != ERR_WRITE && status->kind != ERR_NO_MEMORY &&
                 status->kind != ERR_READ;
    r->repaired = status == OK;
    if (status == OK && job_unfinished(run->change))
        status = finish_job(run);
    TRY(first_error(status, in_context(resumed.undo_error, "could not go on with the undo file")));

    if (!resumed.had_begun)
        return result_add_text(run->result, &run->result->next_steps,
                               "The run had either not begun or already ended. If it left work "
                               "undone, run it again.");
    if (!resumed.request)
        return OK;
    TRY(request_parse(resumed.request, &r->request));
    if (r->request.change.allow_hard_links)
        change_allow_hard_links(run->change);
    r->goes_on = true;
    return run_tables(run);
}

/* Only a reclaim, its undo, or a rescue fences a cluster that was not shut down. */
static bool
is_of_file_run(const Resume *r)
{
    ClusterState state = r->run.cluster->control.state;

    return r->has_note ? is_file_run(r->note.command)
                       : state != STATE_SHUT_DOWN && state != STATE_STARTING_UP;
}

/* A compaction within a rescue may have left the WAL on a borrowed disk. */
static Status
look_after_wal(Resume *r)
{
    PathText borrowed, home;
    struct stat new, old;

    TRY(path_examine(r->run.cluster, NEW_WAL, &new));
    TRY(path_examine(r->run.cluster, OLD_WAL, &old));
    r->touched_wal = true;
    TRY(wal_move_repair(r->run.cluster, r->request.change.no_sync));
    TRY(wal_release(r->run.cluster, r->request.change.no_sync));
    r->touched_wal = new.st_mode || old.st_mode;
    TRY(wal_find_loan(r->run.cluster, &borrowed, &home));
    r->has_wal_on_loan = borrowed.text[0];
    return OK;
}

/* The indexes that it has emptied are rebuilt behind the same fence, once its journal is gone. */
static void
hand_over_to_server(Resume *r)
{
    r->for_server = (FenceNote){REINDEX_COMMAND, .run_id = r->note.run_id};
    memcpy(r->for_server.options, r->note.options, sizeof(r->note.options));
    lifecycle_hand_over(&r->run.lifecycle, &r->for_server);
}

/* Where the fence goes on to the server's part of --reindex, that reads the graphs. */
static Status
report_arrears(Resume *r)
{
    const Run *run = &r->run;

    if (!r->repaired || job_unfinished(run->change) || run->command == &truncate_tables)
        return OK;
    return arrears_report(&(Arrears){.cluster = run->cluster,
                                     .catalog = run->catalog,
                                     .monitor = r->request.monitor,
                                     .reads_graphs = !r->goes_on && !r->for_server.command[0],
                                     .was_invalidating = r->request.invalidate_indexes,
                                     .may_have_moved_rows = run->command == &compact_tables},
                          run->result);
}

static Status
resume(Resume *r)
{
    Run *run = &r->run;

    TRY(run_open(run));
    if (!run->cluster->fenced)
    {
        if (run->cluster->control.state == STATE_STARTING_UP)
            return require_clean_shutdown(run->cluster);
        return result_add_text(run->result, &run->result->warnings, "no run is unfinished");
    }
    TRY(read_note(r));
    after_file_inherit(&r->request.change, &r->note);
    r->is_file_run = is_of_file_run(r);
    if (r->is_file_run || (r->has_note && strcmp(r->note.command, UNDO_COMMAND) == 0))
        return OK;
    TRY(look_after_wal(r));
    if (r->has_note)
        TRY(find_command(r));
    if (fence_has_reindex(&r->note))
        hand_over_to_server(r);
    run->resumed = true;
    Status status = go_on(r);

    /* Whatever kept the run from going on, a table that it has changed must be logged. */
    if (r->repaired && !job_unfinished(run->change))
        status = first_error(deferred_wal_write(run->change), status);

    /* Where another resume would get no further, a memo must not keep the server down. */
    if (r->repaired && !job_unfinished(run->change) && job_memo_is_kept(run->change) &&
        (!r->goes_on || status == OK ||
         (status->kind != ERR_WRITE && status->kind != ERR_NO_MEMORY)))
        status = first_error(compact_give_up_memo(run), status);
    return first_error(status, report_arrears(r));
}

void
resume_run(const Request *request, RunResult *result)
{
    Resume r = {.request = *request};

    r.request.selection = (Selection){0};
    r.run = (Run){.request = &r.request, .result = result};
    run_close(&r.run, resume(&r));
    vec_free(&r.request.selection);
    if (r.refused && result->outcome == OUTCOME_UNFINISHED)
        result->outcome = OUTCOME_REFUSED;
    if (r.touched_wal && result->outcome == OUTCOME_REFUSED)
        result->outcome = OUTCOME_UNFINISHED;

    /* The cluster passed the lock's checks once already, and this run's own PID file is gone. */
    Request again = *request;
    again.change.allow_shared_links = true;
    if (r.for_server.command[0] && r.run.lifecycle.fence == FENCE_NONE)
        reindex_resume(&again, &r.for_server, result);
    if (result->error == OK && r.is_file_run && strcmp(r.note.command, REINDEX_COMMAND) == 0)
    {
        run_result_free(result);
        reindex_resume(&again, &r.note, result);
    }
    else if (result->error == OK && r.is_file_run)
    {
        run_result_free(result);
        file_run_resume(&again, &r.note, result);
    }
    else if (result->error == OK && r.has_wal_on_loan)
        file_run_resume(&again, &(FenceNote){RESCUE_COMMAND, .options = "--keep-wal\n"}, result);
    else if (result->error == OK && r.has_note && !r.run.resumed)
    {
        run_result_free(result);
        r.request.change.undo_file = r.note.path;
        undo_run(&r.request, result);
    }
}
