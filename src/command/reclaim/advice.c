/* What reclaim and rescue tell the user, beside the list of files. */
#include <fcntl.h>
#include <libgen.h>

#include "command/common/archiving.h"
#include "command/reclaim/parts.h"
#include "lifecycle/block_maps.h"
#include "storage/disk.h"
#include "util/shell.h"
#include "wal/write/spool.h"

Status
reclaim_note(Texts *texts, const char *text)
{
    TRY(GOT(text));
    vec_foreach (known, texts)
    {
        if (strcmp(*known, text) == 0)
            return OK;
    }
    return vec_push(texts, text);
}

static bool
took(const ReclaimItems *items, ReclaimKind kind, Fate fate)
{
    vec_foreach (item, items)
    {
        if (item->kind == kind && item->fate == fate)
            return true;
    }
    return false;
}

static bool
is_in_memory(const char *directory)
{
    Disk disk;

    error_free(disk_measure(AT_FDCWD, directory, &disk));
    return disk.in_memory;
}

static Status
advise_on_spool(const Cluster *cluster, CodecKind kind, const char *spool, ReclaimResult *result)
{
    SpoolWords words;

    TRY(spool_words(&result->run.arena, cluster, kind, spool, &words));
    result->restore_command = words.restore_command;
    TRY(RECLAIM_NOTE(result, warnings,
                     "the spool has the only copy of the WAL that was set aside"));
    TRY(RECLAIM_NOTE(result, next_steps, "%s", words.unspool_step));
    TRY(RECLAIM_NOTE(result, next_steps, "%s", words.restore_step));
    TRY(RECLAIM_NOTE(result, next_steps,
                     "After unspool, take a new base backup: WAL that arrives late can make Barman "
                     "end a restore too early."));

    return is_in_memory(spool)
               ? RECLAIM_NOTE(result, warnings,
                              "spool \"%s\" is kept in memory, and a restart loses it", spool)
               : OK;
}

static Status
advise_on_slot(const Survey *survey, const char *name, ReclaimResult *result)
{
    const char *whom = "Rebuild whatever used it";

    vec_foreach (slot, &survey->slots)
    {
        if (strcmp(slot->name, name) == 0)
            whom = slot->kind == SLOT_LOGICAL
                       ? "Its subscriber needs a new slot and a fresh copy of the data"
                       : "Rebuild its standby from a new base backup, unless the archive has the "
                         "WAL that it lacks";
    }
    return RECLAIM_NOTE(result, next_steps, "Slot \"%s\" is given up. %s.", name, whom);
}

/* After a crash the catalogs may well be torn, so only a failing disk is worth a word. */
static Status
warn_of_catalogs(Status error, ReclaimResult *result)
{
    return error_system_fault(error)
               ? RECLAIM_NOTE(result, warnings,
                              "orphans may be missed, since a catalog cannot be read: %s",
                              error->message)
               : OK;
}

static Status
warn_of_cluster(const Survey *survey, const char *undo_file, ReclaimResult *result)
{
    Status unknown = survey->cluster->settings_error;

    if (unknown != OK)
        TRY(RECLAIM_NOTE(result, warnings,
                         "no old WAL is removed, since the configuration is not known: %s",
                         unknown->message));
    vec_foreach (problem, &survey->inventory.problems)
        TRY(RECLAIM_NOTE(result, warnings, "%s", *problem));
    TRY(warn_of_catalogs(survey->catalog_error, result));
    for (size_t i = 0; survey->catalog && i < survey->catalog->ndatabases; i++)
        TRY(warn_of_catalogs(survey->catalog->databases[i].error, result));
    vec_foreach (volume, &survey->inventory.volumes)
    {
        if (volume->snapshot_type)
            TRY(RECLAIM_NOTE(result, warnings,
                             "\"%s\" is on %s: what a snapshot still holds is not freed",
                             volume->mount_point, volume->snapshot_type));
    }
    if (!undo_file)
        return OK;

    char *copy;
    TRY(GOT(copy = arena_strdup(&result->run.arena, undo_file)));
    return is_in_memory(dirname(copy))
               ? RECLAIM_NOTE(result, warnings,
                              "the undo file is kept in memory, and a restart loses it")
               : OK;
}

Status
reclaim_advise(const Survey *survey, const Request *request, const ReclaimOptions *options,
               const char *spool, const ReclaimItems *items, ReclaimResult *result)
{
    const char *untracked;

    TRY(warn_of_cluster(survey, request->change.undo_file, result));
    TRY(block_maps_check_recovery(survey->cluster, &untracked));
    if (untracked)
        TRY(RECLAIM_NOTE(result, warnings, "%s", untracked));
    if (took(items, RECLAIM_KIND_SPILL, FATE_REMOVE))
        TRY(RECLAIM_NOTE(result, warnings,
                         "the slot spill will come back when decoding starts again"));
    if (took(items, RECLAIM_KIND_OLD_WAL, FATE_SPOOL))
        TRY(advise_on_spool(survey->cluster, spool_codec(request->change.file_compression), spool,
                            result));
    vec_foreach (name, &options->drop_slots)
        TRY(advise_on_slot(survey, *name, result));
    return OK;
}

Status
reclaim_offer(ReclaimResult *result, const char *option, uint64_t bytes)
{
    vec_foreach (offer, &result->offers)
    {
        if (strcmp(offer->option, option) == 0)
        {
            offer->bytes += bytes;
            return OK;
        }
    }
    return bytes > 0 ? vec_push(&result->offers, (Offer){option, bytes}) : OK;
}

static int
compare_offers(const void *left, const void *right)
{
    const Offer *a = left, *b = right;

    return a->bytes != b->bytes ? (a->bytes < b->bytes ? 1 : -1) : strcmp(a->option, b->option);
}

static Status
sum_up(ReclaimResult *result)
{
    vec_foreach (item, &result->files)
    {
        if (item->option)
            TRY(reclaim_offer(result, item->option, item->bytes));
        if (item->withheld)
            TRY(RECLAIM_NOTE(result, warnings, "kept %s: %s", reclaim_kind_label(item->kind),
                             item->reason));
        if ((item->withheld || item->fate == FATE_SPOOL) && result->run.outcome == OUTCOME_DONE)
            result->run.outcome = OUTCOME_PARTIAL;
    }
    vec_sort(&result->offers, compare_offers);
    return OK;
}

void
reclaim_conclude(ReclaimResult *result, Status error)
{
    result->run.error = first_error(error, sum_up(result));
    if (result->run.error != OK && result->run.outcome == OUTCOME_DONE)
        result->run.outcome = OUTCOME_PARTIAL;
}

void
reclaim_result_free(ReclaimResult *result)
{
    vec_free(&result->files);
    vec_free(&result->offers);
    vec_free(&result->steps);
    vec_free(&result->rooms);
    vec_free(&result->hint_options);
    vec_free(&result->statements);
    vec_free(&result->foreign_files);
    run_result_free(&result->run);
}
