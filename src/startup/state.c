/* Start-up checks of slots, origins, prepared transactions, transaction logs and databases. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>

#include "catalog/relmap_file.h"
#include "format/slru.h"
#include "format/twophase.h"
#include "parts.h"
#include "storage/file.h"
#include "util/crc32c.h"

#define ORIGINS_PATH "pg_logical/replorigin_checkpoint"
#define ORIGINS_MAGIC 0x1257DADE
#define ORIGIN_SIZE 16
#define ORIGINS_LIMIT (8 + (size_t) ORIGIN_SIZE * 65536)

#define PG_REPLICATION_ORIGIN_OID ((Oid) 6000)

/* StartupReplicationSlots() */
static Status
check_slots(const StartupCheck *check)
{
    Slots slots = {0};
    Status status = startup_lacks(check, SLOTS_PATH) ? OK : slots_read(check->cluster, &slots);

    vec_free(&slots);
    return status == OK ? OK
                        : startup_report(check, STOPS_RECOVERY, "slot_state", SLOTS_PATH, status);
}

bool
startup_has_no_origins(const StartupCheck *check)
{
    const Storage *storage = &check->cluster->storage;
    RelLocator locator = {.tablespace = GLOBAL_TABLESPACE};
    RelMap map;
    Fork fork = {0};
    Status status = relmap_read(storage, GLOBAL_TABLESPACE, INVALID_OID, &map);

    if (status == OK)
    {
        locator.filenode = relmap_filenode(&map, PG_REPLICATION_ORIGIN_OID);
        status = fork_find(storage, locator, MAIN_FORK, true, &fork);
    }

    /* An origin that the WAL creates has all its progress there too. */
    bool empty = status == OK && fork.nblocks == 0;
    error_free(status);
    return empty;
}

static bool
origins_are_whole(const Bytes *file)
{
    return file->count >= 8 && (file->count - 8) % ORIGIN_SIZE == 0 &&
           get_u32(file->items) == ORIGINS_MAGIC &&
           get_u32(file->items + file->count - 4) == crc32c(0, file->items, file->count - 4);
}

/* StartupReplicationOrigin() */
static Status
check_origins(const StartupCheck *check)
{
    Bytes file = {0};
    Status error = file_read_whole(check->cluster->storage.directory, ORIGINS_PATH, ORIGINS_LIMIT,
                                   &file, NULL);
    if (error == OK && !origins_are_whole(&file))
        error = fail(ERR_DAMAGE, "file \"%s\" is cut off or damaged", ORIGINS_PATH);
    vec_free(&file);
    if (error == OK || error_is_missing(error))
    {
        error_free(error);
        return OK;
    }

    const char *word = startup_shell_path(check, ORIGINS_PATH);
    if (startup_has_no_origins(check))
        return startup_report_mendable(
            check, STOPS_RECOVERY, "origin_state", ORIGINS_PATH, MEND_REMOVE_FILE,
            with_hint(error, "There is no replication origin, so it can go: rm %s", word));
    return startup_report(
        check, STOPS_RECOVERY, "origin_state", ORIGINS_PATH,
        with_hint(with_detail(error, "It held how far each subscription has come."),
                  "Without it, subscriptions may apply some changes twice. To accept that: rm %s",
                  word));
}

bool
startup_xid_has_ended(const StartupCheck *check, Xid xid)
{
    const Storage *storage = &check->cluster->storage;
    SlruPlace place = xact_place(storage->layout.block_size, xid);
    char path[SLRU_PATH_SIZE];
    uint8_t byte = 0;
    int fd = -1;

    slru_path(storage->layout.version, SLRU_XACT, place.page, path);

    Status status = file_open(storage->directory, path, &fd, NULL);
    if (status == OK)
    {
        status = file_read(fd, path, &byte, 1,
                           slru_file_offset(storage->layout.block_size, place.page) + place.byte);
        file_close(fd);
    }

    XactBits bits = status == OK ? xact_get_bits(byte, xid) : XACT_IN_PROGRESS;
    error_free(status);
    return bits == XACT_COMMITTED || bits == XACT_ABORTED;
}

static Status
read_prepared(const Storage *storage, const char *path)
{
    Bytes file = {0};
    TwoPhase state = {0};
    Status status = file_read_whole(storage->directory, path, MAX_TWOPHASE_SIZE, &file, NULL);

    if (status == OK)
        status = in_context(twophase_parse(storage->layout.version, file.items, file.count, &state),
                            "file \"%s\"", path);
    twophase_free(&state);
    vec_free(&file);
    return status;
}

/* ProcessTwoPhaseBuffer(), which removes a file that is too old or too new without reading it. */
static Status
check_prepared(void *context, int directory, const char *name)
{
    StartupCheck *check = context;
    size_t digits = strspn(name, "0123456789ABCDEF");
    Xid xid = (Xid) strtoull(name, NULL, 16);
    char path[sizeof("pg_twophase/") + NAME_MAX];
    bool in_wal = false;

    (void) directory;
    if (name[digits] != '\0' || (digits != 8 && digits != 16) || xid == INVALID_XID ||
        !xid_precedes(xid, (Xid) check->cluster->control.checkpoint.next_xid) ||
        startup_xid_has_ended(check, xid))
        return OK;
    check->nprepared++;
    snprintf(path, sizeof(path), "pg_twophase/%s", name);

    Status error = read_prepared(&check->cluster->storage, path);
    if (error == OK)
        return OK;

    /* A checkpoint that runs out of space leaves part of a file, and the whole in the WAL. */
    Status status = startup_wal_prepares(check, xid, &in_wal);
    if (status != OK)
        return first_error(status, error);

    const char *word = startup_shell_path(check, path);
    return startup_report_mendable(
        check, STOPS_RECOVERY, "prepared_state", path, in_wal ? MEND_REMOVE_FILE : MEND_NONE,
        in_wal ? with_hint(error, "Recovery makes it again from the WAL, so it can go: rm %s", word)
               : with_hint(error,
                           "Put it back from a standby or a backup. To roll the prepared "
                           "transaction back instead: rm %s",
                           word));
}

/* TrimCLOG() and TrimMultiXact() read the page of the next entry, unless that begins a page. */
static Status
check_log_page(const StartupCheck *check, Slru slru, uint64_t page, bool is_begun)
{
    const Storage *storage = &check->cluster->storage;
    uint32_t size = storage->layout.block_size;
    char path[SLRU_PATH_SIZE];
    struct stat info;

    slru_path(storage->layout.version, slru, page, path);

    bool exists = fstatat(storage->directory, path, &info, 0) == 0;
    if (!is_begun || (exists ? info.st_size >= (off_t) slru_file_offset(size, page) + size
                             : !startup_lacks(check, path)))
        return OK;
    return startup_report(
        check, STOPS_RECOVERY, "transaction_log", path,
        with_hint(
            with_detail(fail(ERR_DAMAGE, "file \"%s\" is %s", path, exists ? "cut off" : "missing"),
                        "It tells which rows are committed. Zeros in its place would make "
                        "rows vanish, or come back."),
            "Copy the data directory. Then put the file back from a standby that has caught "
            "up, or restore a backup."));
}

static Status
check_logs(const StartupCheck *check)
{
    const Checkpoint *checkpoint = &check->cluster->control.checkpoint;
    uint32_t size = check->cluster->storage.layout.block_size;
    Xid xid = (Xid) checkpoint->next_xid;
    SlruPlace xact = xact_place(size, xid);
    SlruPlace offset = multi_offset_place(&check->cluster->storage.layout, checkpoint->next_multi);
    SlruPlace member = member_group_place(size, checkpoint->next_multi_offset);

    TRY(check_log_page(check, SLRU_XACT, xact.page, xact.byte != 0 || xid % 4 != 0));
    TRY(check_log_page(check, SLRU_MULTI_OFFSETS, offset.page, offset.byte != 0));
    return check_log_page(check, SLRU_MULTI_MEMBERS, member.page, member.byte != 0);
}

/* load_relmap_file(), and the catalogs that RelationCacheInitializePhase3() cannot do without. */
static Status
find_first_catalogs(const Storage *storage, Oid tablespace, Oid database)
{
    /* pg_database, pg_authid, pg_class and pg_attribute, each with the index that is read first. */
    static const Oid needed[] = {1262, 2671, 2672, 1260, 2676, 2677, 1259, 2662, 1249, 2659};
    RelMap map;

    TRY(relmap_read(storage, tablespace, database, &map));
    for (size_t i = 0; i < lengthof(needed); i++)
    {
        RelLocator locator = {tablespace, database, relmap_filenode(&map, needed[i])};
        char path[REL_PATH_SIZE];
        struct stat info;

        segment_path(&storage->layout, locator, MAIN_FORK, 0, path);
        if (locator.filenode == INVALID_OID)
            continue;

        bool exists = fstatat(storage->directory, path, &info, 0) == 0;
        if (!exists && errno != ENOENT)
            return fail_errno(ERR_READ, "could not stat file \"%s\"", path);
        if (!exists || info.st_size == 0)
            return in_file(fail(ERR_DAMAGE, "catalog file \"%s\" is missing or empty", path), path);
    }
    return OK;
}

/* InitPostgres() and ValidatePgVersion() */
static Status
check_database(const StartupCheck *check, const Database *database)
{
    const Storage *storage = &check->cluster->storage;
    Effect effect = strncmp(database->name, "template", 8) == 0 ? STOPS_NOTHING : STOPS_SERVER;
    char directory[REL_PATH_SIZE], path[REL_PATH_SIZE + sizeof(VERSION_PATH)], text[16] = "";
    size_t got = 0;

    database_path(&storage->layout, database->tablespace, database->oid, directory);

    Status error = find_first_catalogs(storage, database->tablespace, database->oid);
    if (error != OK)
        return startup_report(
            check, effect, "database", directory,
            with_hint(in_context(error, "database \"%s\" takes no connection", database->name),
                      "Mount its volume, or restore it from a backup. The server can be started "
                      "for the other databases."));
    if (database->error != OK && survey_is_current(check->survey))
        TRY(startup_report(check, STOPS_NOTHING, "database", directory,
                           in_context(error_copy(database->error),
                                      "database \"%s\" may take no connection", database->name)));
    snprintf(path, sizeof(path), "%s/" VERSION_PATH, directory);

    /* A file that cannot be read may still be right, so it is not written anew. */
    error = cluster_read_start(check->cluster, path, text, sizeof(text) - 1, &got);
    if (error != OK && !error_is_missing(error))
        return startup_report(check, effect, "database_version", path, error);
    error_free(error);
    if (strtoul(text, NULL, 10) == storage->layout.version->major)
        return OK;

    /* Another version's number may be the truth about the files. Part of our own is not. */
    char own[16];
    snprintf(own, sizeof(own), "%u", storage->layout.version->major);
    return startup_report_mendable(
        check, effect, "database_version", path,
        strncmp(text, own, strlen(text)) == 0 ? MEND_WRITE_VERSION : MEND_NONE,
        with_hint(fail(ERR_DAMAGE, "file \"%s\" of database \"%s\" does not say %s", path,
                       database->name, own),
                  "If the directory is this cluster's, run: echo %s > %s", own,
                  startup_shell_path(check, path)));
}

static Status
check_databases(const StartupCheck *check)
{
    const Survey *survey = check->survey;
    Status error = find_first_catalogs(&check->cluster->storage, GLOBAL_TABLESPACE, INVALID_OID);

    /* Until recovery, a catalog's page may be torn. */
    if (error == OK && survey->transactions && survey->catalog_error && survey_is_current(survey))
        error = error_copy(survey->catalog_error);
    if (error != OK)
        return startup_report(check, STOPS_SERVER, "shared_catalog", "global", error);
    for (size_t i = 0; survey->catalog && i < survey->catalog->ndatabases; i++)
        if (!survey->catalog->databases[i].half_dropped)
            TRY(check_database(check, &survey->catalog->databases[i]));
    return OK;
}

Status
startup_check_state(StartupCheck *check)
{
    TRY(check_slots(check));
    TRY(check_origins(check));

    /* One that cannot be listed has been reported as a directory. */
    Status status =
        directory_each(check->cluster->storage.directory, "pg_twophase", check_prepared, check);
    TRY(error_forgive_local(status));
    if (startup_is_backup(check))
        return OK;
    TRY(check_logs(check));

    /* WAL that makes or drops databases, or changes relation maps, must be replayed first. */
    return check->replay->opaque ? OK : check_databases(check);
}
