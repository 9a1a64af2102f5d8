/* Judges each file of a survey: whether it can go, why not, and with which option it would. */
#include "command/reclaim/plan.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>

#include "cluster/archive_recovery.h"
#include "files/claim.h"
#include "orphans.h"
#include "storage/file.h"
#include "wal/read/followers.h"
#include "wal/read/reader.h"

/* A file system is short of space with less than this part of it free, or this many segments. */
#define AMPLE_DIVISOR 10
#define AMPLE_SEGMENTS 4

typedef struct Planner
{
    const Survey *survey;
    const Cluster *cluster;
    const ReclaimOptions *options;
    Arena *arena;
    ReclaimItems *items;
    OrphanJudge orphans;
    const char *checkpoint_doubt; /* NULL if it can be read */
    VEC(RelLocator) unlogged;     /* those with an init fork, sorted; only after a crash */
} Planner;

static const char *const kinds[RECLAIM_KIND_COUNT][2] = {
    [RECLAIM_KIND_TEMPORARY] = {"temporary", "temporary files"},
    [RECLAIM_KIND_SPILL] = {"slot_spill", "slot spill"},
    [RECLAIM_KIND_UNLOGGED] = {"unlogged", "unlogged relations"},
    [RECLAIM_KIND_FUTURE_WAL] = {"future_wal", "WAL past the end"},
    [RECLAIM_KIND_OLD_WAL] = {"old_wal", "old WAL"},
    [RECLAIM_KIND_ORPHAN] = {"orphan", "orphaned files"},
    [RECLAIM_KIND_SLOT] = {"slot", "replication slots"},
    [RECLAIM_KIND_LOG] = {"server_log", "server logs"},
    [RECLAIM_KIND_UNKNOWN] = {"unknown", "unknown files"},
    [RECLAIM_KIND_CACHE] = {"cache", "relation cache files"},
    [RECLAIM_KIND_MAP] = {"free_space_map", "free-space maps"},
};

const char *
reclaim_kind_key(ReclaimKind kind)
{
    return kinds[kind][0];
}

const char *
reclaim_kind_label(ReclaimKind kind)
{
    return kinds[kind][1];
}

static bool
is_among(const char *name, const char *const *names, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (strcmp(name, names[i]) == 0)
            return true;
    return false;
}

bool
slot_is_dropped(const ReclaimOptions *options, const char *slot)
{
    return is_among(slot, options->drop_slots.items, options->drop_slots.count);
}

/* Whether a file with no role of its own is one that the server is known to keep. */
static bool
is_the_servers(const File *file)
{
    static const char *const names[] = {
        "PG_VERSION",      "pg_filenode.map", "pg_internal.init",      "pg_control",
        "postmaster.opts", "postmaster.pid",  "replorigin_checkpoint", "current_logfiles",
        "standby.signal",  "recovery.signal", "backup_label",          "backup_label.old",
        "backup_manifest", "tablespace_map",  "autoprewarm.blocks",    "state"};
    static const char *const directories[] = {"pg_stat/", "pg_stat_tmp/", "pg_snapshots/",
                                              "pg_dynshmem/"};
    const char *suffix = strrchr(file->name, '.');

    return is_among(file->name, names, lengthof(names)) ||
           is_among(file->directory->prefix, directories, lengthof(directories)) ||
           (suffix && strcmp(suffix, file->directory->zone == ZONE_WAL ? ".backup" : ".conf") == 0);
}

static void
keep(ReclaimItem *item, const char *reason)
{
    item->fate = FATE_KEEP;
    item->reason = reason;
}

static bool
wal_is_short_of_space(const Planner *planner)
{
    uint64_t least = AMPLE_SEGMENTS * (uint64_t) planner->cluster->control.wal_segment_size;

    vec_foreach (volume, &planner->survey->inventory.volumes)
    {
        if (volume->holds_wal)
            return volume->free_bytes < Max(least, volume->total_bytes / AMPLE_DIVISOR) ||
                   (volume->holds_data_directory &&
                    volume->free_bytes < planner->options->target_free);
    }
    return false;
}

/* Takes an error that only keeps files, and adds its cause to the reason if that is the system's.
 */
static Status
explain_by(const Planner *planner, Status error, const char **reason)
{
    int fault = error_system_fault(error);

    TRY(error_forgive_local(error));
    return fault ? GOT(*reason = arena_printf(planner->arena, "%s: %s", *reason, strerror(fault)))
                 : OK;
}

static Status
judge_future_wal(const Planner *planner, const File *file, ReclaimItem *item)
{
    bool used;

    if (planner->options->behind_journal)
    {
        keep(item, "the unfinished run may write its WAL there");
        return OK;
    }
    if (!wal_is_short_of_space(planner))
    {
        keep(item, "the server will reuse it, and there is room");
        return OK;
    }

    Status status = wal_segment_is_used(planner->cluster, file->name, &used);
    if (status != OK || used)
        keep(item, status != OK ? "it cannot be read" : "it holds WAL behind a blank first page");
    return explain_by(planner, status, &item->reason);
}

/* Keeps the file for this holder, and adds to the options without which it cannot go. */
static Status
need_option(const Planner *planner, ReclaimItem *item, FileRole holder, const char *option,
            const char *value)
{
    if (!item->option)
        keep(item, role_reason(holder));
    return GOT(item->option =
                   arena_printf(planner->arena, "%s%s%s%s", item->option ? item->option : "",
                                item->option ? " " : "", option, value));
}

/* Without it pg_control may not belong to this WAL, and whoever mends that needs all there is. */
static Status
find_checkpoint(Planner *planner)
{
    const Control *control = &planner->cluster->control;
    WalReader reader;
    bool found = false;
    Status status = wal_reader_open(planner->cluster, wal_format(control), &reader);

    if (status == OK)
        status = wal_reader_read(&reader, control->checkpoint_at, &found);
    wal_reader_close(&reader);
    if (status != OK || !found)
        planner->checkpoint_doubt = "the last checkpoint cannot be read";
    return explain_by(planner, status, &planner->checkpoint_doubt);
}

/* Why no old WAL goes, whatever holds it; or NULL. */
static const char *
old_wal_doubt(const Planner *planner)
{
    const Survey *survey = planner->survey;

    if (planner->cluster->settings_error != OK)
        return "the configuration is not known";
    if (survey->retention.unknown_why)
        return survey->retention.unknown_why;
    if (!survey->lists_all_files)
        return "not all of the cluster can be read";
    if (planner->checkpoint_doubt)
        return planner->checkpoint_doubt;
    return planner->options->keep_wal ? "--keep-wal keeps it" : NULL;
}

static Status
judge_old_wal(const Planner *planner, const File *file, ReclaimItem *item)
{
    const ReclaimOptions *options = planner->options;
    uint32_t segment_size = planner->cluster->control.wal_segment_size;
    const char *doubt = old_wal_doubt(planner);
    bool unarchived = file->claims & ROLE_BIT(ROLE_WAL_ARCHIVER);
    TimeLineId timeline;
    WalSegment segment;

    if (!doubt && (file->claims & ROLE_BIT(ROLE_WAL_SUMMARIZER)))
        doubt = role_reason(ROLE_WAL_SUMMARIZER);
    if (doubt || file->role == ROLE_WAL_UNKNOWN ||
        !wal_parse_name(file->name, segment_size, &timeline, &segment))
    {
        keep(item, doubt ? doubt : role_reason(ROLE_WAL_UNKNOWN));
        item->withheld = unarchived && options->spool_directory;
        return OK;
    }

    item->fate = unarchived ? FATE_SPOOL : FATE_REMOVE;
    item->reason = role_reason(unarchived ? ROLE_WAL_ARCHIVER : ROLE_WAL_UNNEEDED);
    if (unarchived && !options->spool_directory)
        TRY(need_option(planner, item, ROLE_WAL_ARCHIVER, "--spool-wal=", "DIR"));
    vec_foreach (slot, &planner->survey->slots)
    {
        if (slot_needs_segment(slot, segment, segment_size) &&
            !slot_is_dropped(options, slot->name))
            TRY(need_option(planner, item, ROLE_WAL_SLOT, "--drop-slot=", slot->name));
    }
    if (options->ignore_wal_keep_size)
        return OK;
    if (file->claims & ROLE_BIT(ROLE_WAL_KEEP_SETTING))
        return need_option(planner, item, ROLE_WAL_KEEP_SETTING, "--ignore-wal-keep-size", "");
    if (options->supervised && file->claims == 0)
    {
        keep(item, "the supervisor may need it for pg_rewind");
        item->option = "--ignore-wal-keep-size";
    }
    return OK;
}

static Status
judge_orphan(Planner *planner, const File *file, ReclaimItem *item)
{
    static const char *const names[] = {"PG_VERSION", "pg_filenode.map", "pg_internal.init"};
    const char *doubt = NULL;

    if (file->filenode == INVALID_OID && !is_among(file->name, names, lengthof(names)))
    {
        item->kind = RECLAIM_KIND_UNKNOWN;
        keep(item, "it is not known what it is for");
    }
    else if (planner->options->behind_journal)
        doubt = "the unfinished run may be changing the catalogs";
    else if (!planner->options->orphans)
    {
        item->fate = FATE_KEEP;
        item->option = cluster_archive_recovery(planner->cluster) ? NULL : "--orphans";
    }
    else
        TRY(orphan_doubt(&planner->orphans, file, &doubt));
    if (doubt)
        keep(item, doubt);
    item->withheld = doubt && planner->options->orphans;
    return OK;
}

/* As ResetUnloggedRelations(), which goes by the init fork alone, before any WAL is replayed. */
static Status
list_unlogged(Planner *planner)
{
    ClusterState state = planner->cluster->control.state;

    if (state == STATE_SHUT_DOWN || state == STATE_SHUT_DOWN_IN_RECOVERY ||
        state == STATE_STARTING_UP)
        return OK;
    vec_foreach (file, &planner->survey->inventory.files)
    {
        if (file->fork == INIT_FORK && file->segment == 0 && file->name[0] != 't')
            TRY(vec_push(&planner->unlogged, file_locator(file)));
    }
    vec_sort(&planner->unlogged, compare_locators);
    return OK;
}

static bool
is_unlogged(const Planner *planner, const File *file)
{
    RelLocator locator = file_locator(file);

    return planner->unlogged.count > 0 && file->filenode != INVALID_OID && file->name[0] != 't' &&
           file->fork != INIT_FORK && file->directory->database != INVALID_OID &&
           bsearch(&locator, planner->unlogged.items, planner->unlogged.count, sizeof(locator),
                   compare_locators);
}

/* RECLAIM_KIND_COUNT for a file that reclaim has nothing to say about. */
static ReclaimKind
kind_of(const Planner *planner, const File *file)
{
    if (file->directory->zone == ZONE_SLOT &&
        slot_is_dropped(planner->options, file->directory->name))
        return RECLAIM_KIND_SLOT;
    if (is_claim_name(file->name))
        return RECLAIM_KIND_COUNT;
    if (is_unlogged(planner, file))
        return RECLAIM_KIND_UNLOGGED;
    switch (role_category(file->role))
    {
        case CATEGORY_TEMPORARY_FILES:
        case CATEGORY_TEMPORARY_RELATIONS:
            return RECLAIM_KIND_TEMPORARY;
        case CATEGORY_SLOT_SPILL:
            return RECLAIM_KIND_SPILL;
        case CATEGORY_WAL_RECYCLED:
        case CATEGORY_WAL_SPARE:
            return RECLAIM_KIND_FUTURE_WAL;
        case CATEGORY_WAL_ARCHIVER:
        case CATEGORY_WAL_SLOTS:
        case CATEGORY_WAL_KEPT:
        case CATEGORY_WAL_UNNEEDED:
            return file->role == ROLE_WAL_PARTIAL ? RECLAIM_KIND_COUNT : RECLAIM_KIND_OLD_WAL;
        case CATEGORY_ORPHANS:
            return RECLAIM_KIND_ORPHAN;
        case CATEGORY_SERVER_LOGS:
            return RECLAIM_KIND_LOG;
        default:
            return (file->role == ROLE_OTHER || file->role == ROLE_NOT_A_FILE) &&
                           !is_the_servers(file)
                       ? RECLAIM_KIND_UNKNOWN
                       : RECLAIM_KIND_COUNT;
    }
}

/* The only links of the server's own making are pg_wal and those in pg_tblspc. */
bool
is_behind_foreign_link(const Cluster *cluster, const Directory *directory)
{
    static const char tablespaces[] = "pg_tblspc/";
    const char *prefix = directory->prefix;
    char path[PATH_MAX];
    struct stat info;

    for (const char *end = strchr(prefix, '/'); directory->linked && end;
         end = strchr(end + 1, '/'))
    {
        snprintf(path, sizeof(path), "%.*s", (int) (end - prefix), prefix);
        if (strcmp(path, WAL_DIRECTORY) == 0 ||
            (strncmp(path, tablespaces, strlen(tablespaces)) == 0 &&
             !strchr(path + strlen(tablespaces), '/')))
            continue;
        if (fstatat(cluster->storage.directory, path, &info, AT_SYMLINK_NOFOLLOW) != 0 ||
            !S_ISDIR(info.st_mode))
            return true;
    }
    return false;
}

static Status
check_place(const Planner *planner, const File *file, ReclaimItem *item)
{
    const Cluster *cluster = planner->cluster;
    struct stat info;

    if (fstatat(cluster->storage.directory, item->path, &info, AT_SYMLINK_NOFOLLOW) != 0)
    {
        const char *why =
            arena_printf(planner->arena, "it cannot be examined: %s", strerror(errno));

        TRY(GOT(why));
        keep(item, why);
    }
    else if (!S_ISREG(info.st_mode) || is_behind_foreign_link(cluster, file->directory))
        keep(item, "a link leads to it, out of the cluster's own directories");
    else if (info.st_nlink > 1)
        item->bytes = 0;
    return OK;
}

static Status
judge_file(Planner *planner, const File *file)
{
    ReclaimItem item = {.kind = kind_of(planner, file),
                        .fate = FATE_REMOVE,
                        .reason = role_reason(file->role),
                        .bytes = file->bytes,
                        .locator = file_locator(file)};

    if (item.kind == RECLAIM_KIND_COUNT)
        return OK;
    TRY(GOT(item.path = arena_printf(planner->arena, "%s%s", FILE_PATH(file))));
    if (item.kind == RECLAIM_KIND_SLOT)
        item.reason = "--drop-slot gives its slot up";
    else if (item.kind == RECLAIM_KIND_UNLOGGED && planner->options->keep_unlogged)
        keep(&item, "--keep-unlogged keeps it, until recovery empties it");
    else if (item.kind == RECLAIM_KIND_UNLOGGED)
        item.reason = "recovery empties an unlogged relation";
    else if (item.kind == RECLAIM_KIND_LOG || file->role == ROLE_WAL_SPARE)
        item.fate = FATE_KEEP;
    else if (item.kind == RECLAIM_KIND_UNKNOWN)
        keep(&item, file->role == ROLE_OTHER ? "it is not known what it is for" : item.reason);
    else if (item.kind == RECLAIM_KIND_FUTURE_WAL)
        TRY(judge_future_wal(planner, file, &item));
    else if (item.kind == RECLAIM_KIND_OLD_WAL)
        TRY(judge_old_wal(planner, file, &item));
    else if (item.kind == RECLAIM_KIND_ORPHAN)
        TRY(judge_orphan(planner, file, &item));
    if (item.fate != FATE_KEEP)
        TRY(check_place(planner, file, &item));
    return vec_push(planner->items, item);
}

static int
compare_items(const void *left, const void *right)
{
    const ReclaimItem *a = left, *b = right;

    return a->kind != b->kind ? (int) a->kind - (int) b->kind : strcmp(a->path, b->path);
}

Status
plan_reclaim(const Survey *survey, const ReclaimOptions *options, const Monitor *monitor,
             Arena *arena, ReclaimItems *items)
{
    Planner planner = {.survey = survey,
                       .cluster = survey->cluster,
                       .options = options,
                       .arena = arena,
                       .items = items,
                       .orphans = {.survey = survey, .monitor = monitor, .arena = arena}};
    Status status = list_unlogged(&planner);

    if (status == OK)
        status = find_checkpoint(&planner);
    for (size_t i = 0; status == OK && i < survey->inventory.files.count; i++)
        status = judge_file(&planner, &survey->inventory.files.items[i]);
    vec_sort(items, compare_items);
    vec_free(&planner.unlogged);
    orphan_judge_free(&planner.orphans);
    return status;
}

uint64_t
reclaim_bytes(const ReclaimItems *items)
{
    uint64_t bytes = 0;

    vec_foreach (item, items)
        bytes += item->fate == FATE_KEEP ? 0 : item->bytes;
    return bytes;
}

bool
reclaim_holds_archived_wal(const Survey *survey, const ReclaimOptions *options)
{
    const Retention *retention = &survey->retention;
    const Settings *settings = survey->cluster->settings;
    int64_t keep_size, keep_segments;
    bool summarizes;

    /* These count even while they hold no whole segment yet. */
    settings_bool(settings, "summarize_wal", false, &summarizes);
    settings_integer(settings, "wal_keep_size", UNIT_MB, 0, &keep_size);
    settings_integer(settings, "wal_keep_segments", UNIT_NONE, 0, &keep_segments);

    bool held = options->keep_wal || retention->unknown_why || summarizes ||
                (!options->ignore_wal_keep_size &&
                 (options->supervised || keep_size > 0 || keep_segments > 0));

    vec_foreach (slot, &survey->slots)
        held |= slot_holds_wal(slot) && !slot_is_dropped(options, slot->name);
    return held || survey->cluster->settings_error != OK;
}

bool
reclaim_awaits_archiver(const Survey *survey)
{
    return survey->retention.archiver.files > 0 ||
           cluster_archiving(survey->cluster) != ARCHIVING_OFF;
}

bool
reclaim_holds_wal(const Survey *survey, const ReclaimOptions *options)
{
    return reclaim_awaits_archiver(survey) || reclaim_holds_archived_wal(survey, options);
}
