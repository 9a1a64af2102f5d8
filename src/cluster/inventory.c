/*
 * Lists every file of a cluster with its size and its role.
 *
 * Directories wait in queues, so that no depth of nesting needs stack or descriptors. The server's
 * own come first, then its logs, then the rest: a directory that can be reached in two ways, such
 * as a tablespace inside the data directory, is listed once, under the name that the server uses.
 */
#include "cluster/inventory.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>

#include "cluster/settings.h"
#include "storage/file.h"

typedef struct Identity
{
    dev_t device;
    ino_t inode;
    bool used;
} Identity;

typedef struct IdentitySet
{
    Identity *slots;
    size_t capacity; /* a power of two */
    size_t count;
} IdentitySet;

typedef enum Turn
{
    TURN_SERVER,
    TURN_LOGS,
    TURN_REST,
    TURN_COUNT
} Turn;

typedef struct Walk
{
    const Cluster *cluster;
    const Monitor *monitor;
    Inventory *inventory;
    VEC(Directory *) queues[TURN_COUNT];
    IdentitySet seen;      /* directories, and files that can have another name */
    IdentitySet ancestors; /* of the data directory */
    const Directory *current;
    uint64_t total_bytes;
    char version_directory[32]; /* ours within a tablespace, or as much of its name as is known */
    const char *log_filename;
    size_t log_prefix_length; /* of the part that all the logs' names share */
    bool top_holds_logs;
    bool logs_by_name_only; /* the current directory has more in it than logs */
} Walk;

static Identity *
identity_slot(const IdentitySet *set, dev_t device, ino_t inode)
{
    size_t at = (size_t) (((uint64_t) inode + device) * UINT64_C(0x9E3779B97F4A7C15) >> 32);

    for (;; at++)
    {
        Identity *slot = &set->slots[at & (set->capacity - 1)];

        if (!slot->used || (slot->device == device && slot->inode == inode))
            return slot;
    }
}

static bool
identity_known(const IdentitySet *set, const struct stat *info)
{
    return set->count > 0 && identity_slot(set, info->st_dev, info->st_ino)->used;
}

static Status
identity_add(IdentitySet *set, const struct stat *info)
{
    if (set->count * 2 >= set->capacity)
    {
        IdentitySet larger = {.capacity = Max(set->capacity * 2, 64), .count = set->count};

        TRY(ALLOC(larger.slots, larger.capacity));
        for (size_t i = 0; i < set->capacity; i++)
            if (set->slots[i].used)
                *identity_slot(&larger, set->slots[i].device, set->slots[i].inode) = set->slots[i];
        free(set->slots);
        *set = larger;
    }
    *identity_slot(set, info->st_dev, info->st_ino) = (Identity){info->st_dev, info->st_ino, true};
    set->count++;
    return OK;
}

Status
inventory_note(Inventory *inventory, Status status)
{
    const char *text;

    if (status == OK || !error_is_local(status))
        return status;
    inventory->met_system_fault |= is_system_fault(status->os_error);
    if (inventory->nproblems++ >= INVENTORY_MAX_PROBLEMS)
    {
        error_free(status);
        return OK;
    }
    text = arena_strdup(&inventory->arena, status->message);
    error_free(status);
    TRY(GOT(text));
    return vec_push(&inventory->problems, text);
}

/* Counts a file or directory against its file system. *volume holds until the next call. */
static Status
charge_volume(Walk *walk, const char *prefix, const char *name, const struct stat *info,
              Volume **volume)
{
    Inventory *inventory = walk->inventory;
    size_t i = 0;

    while (i < inventory->volumes.count && inventory->volumes.items[i].device != info->st_dev)
        i++;
    if (i == inventory->volumes.count)
    {
        Volume fresh = {.device = info->st_dev};
        const char *path;

        TRY(GOT(path = arena_printf(&inventory->arena, "%s%s", prefix, name)));
        TRY(inventory_note(inventory,
                           volume_measure(walk->cluster, path, &inventory->arena, &fresh)));
        TRY(vec_push(&inventory->volumes, fresh));
    }
    *volume = &inventory->volumes.items[i];
    (*volume)->cluster_bytes += (uint64_t) info->st_blocks * 512;
    (*volume)->cluster_inodes++;
    return OK;
}

static Status
add_file(Walk *walk, const char *name, const struct stat *info, bool linked)
{
    Inventory *inventory = walk->inventory;
    const Directory *directory = walk->current;
    File file = {.directory = directory, .modified = info->st_mtime, .role = ROLE_NOT_A_FILE};
    bool counted = false;
    Volume *volume;

    inventory->has_impostors |= directory->zone == ZONE_DATABASE && !S_ISREG(info->st_mode);
    if (S_ISREG(info->st_mode))
    {
        RelationFileName parts;

        file.role = role_within(directory->zone, name, &parts);
        file.filenode = parts.filenode;
        file.fork = parts.fork;
        file.segment = parts.segment;
        file.bytes = Min((uint64_t) info->st_size, INT64_MAX - walk->total_bytes);
        walk->total_bytes += file.bytes;
        if (file.bytes < (uint64_t) info->st_size)
            TRY(inventory_note(inventory,
                               fail(ERR_DAMAGE, "file \"%s%s\" is too large to count in full",
                                    directory->prefix, name)));
    }
    if (directory->zone == ZONE_TOP && walk->top_holds_logs && file.role == ROLE_OTHER &&
        walk->log_prefix_length > 0 && !strstr(name, ".conf") &&
        strncmp(name, walk->log_filename, walk->log_prefix_length) == 0)
        file.role = ROLE_SERVER_LOG;
    if (info->st_nlink > 1 || linked)
    {
        counted = identity_known(&walk->seen, info);
        if (!counted)
            TRY(identity_add(&walk->seen, info));
    }
    if (!counted)
    {
        TRY(charge_volume(walk, directory->prefix, S_ISLNK(info->st_mode) ? "" : name, info,
                          &volume));
        file.allocated = S_ISREG(info->st_mode) ? (uint64_t) info->st_blocks * 512 : 0;
    }
    TRY(GOT(file.name = arena_strdup(&inventory->arena, name)));
    return vec_push(&inventory->files, file);
}

static Status
enqueue(Walk *walk, Directory directory, const char *parent)
{
    Arena *arena = &walk->inventory->arena;
    Turn turn = directory.zone == ZONE_OTHER  ? TURN_REST
                : directory.zone == ZONE_LOGS ? TURN_LOGS
                                              : TURN_SERVER;
    Directory *copy;

    TRY(GOT(directory.prefix =
                arena_printf(arena, "%s%s%s", parent, directory.name, *directory.name ? "/" : "")));
    TRY(GOT(directory.name = arena_strdup(arena, directory.name)));
    TRY(GOT(copy = arena_alloc(arena, 1, sizeof(*copy))));
    *copy = directory;
    return vec_push(&walk->queues[turn], copy);
}

static Zone
subdirectory_zone(const Walk *walk, const char *name)
{
    size_t known = strlen(walk->version_directory);

    if (walk->current->zone == ZONE_TABLESPACE &&
        strncmp(name, walk->version_directory, known) == 0 &&
        (!name[known] || walk->version_directory[known - 1] == '_'))
        return ZONE_DATABASES;
    return zone_within(walk->current->zone, name);
}

static Status
add_subdirectory(Walk *walk, const char *name, bool linked)
{
    const Directory *parent = walk->current;
    Directory child = {.name = name,
                       .zone = subdirectory_zone(walk, name),
                       .tablespace = parent->tablespace,
                       .linked = parent->linked || linked};

    walk->inventory->has_impostors |= parent->zone == ZONE_DATABASE;
    if (parent->zone == ZONE_TOP && child.zone == ZONE_DATABASES)
        child.tablespace = DEFAULT_TABLESPACE;
    else if (parent->zone == ZONE_TOP && child.zone == ZONE_DATABASE)
        child.tablespace = GLOBAL_TABLESPACE;
    else if (child.zone == ZONE_TABLESPACE)
        parse_oid_name(name, &child.tablespace);
    else if (child.zone == ZONE_DATABASE)
        parse_oid_name(name, &child.database);
    return enqueue(walk, child, parent->prefix);
}

/* What else lies in a directory that the cluster shares with others is not the cluster's. */
static bool
is_foreign(const Walk *walk, const char *name, const struct stat *info)
{
    const Directory *directory = walk->current;

    if (directory->zone == ZONE_TABLESPACE && directory->linked)
        return subdirectory_zone(walk, name) != ZONE_DATABASES;
    if (walk->logs_by_name_only &&
        (walk->log_prefix_length == 0 ||
         strncmp(name, walk->log_filename, walk->log_prefix_length) != 0))
        return true;
    return directory->zone == ZONE_LOGS && directory->linked && !S_ISREG(info->st_mode);
}

static Status
follow_link(Walk *walk, int directory, const char *name, const struct stat *link)
{
    RelationFileName parts;
    Category category = role_category(role_within(walk->current->zone, name, &parts));
    bool logs = walk->current->zone == ZONE_LOGS;
    bool as_directory = !logs && subdirectory_zone(walk, name) != ZONE_OTHER;
    bool as_file = category != CATEGORY_OTHER && category != CATEGORY_SERVER_LOGS;
    struct stat target;

    if (!as_directory && !as_file)
        return add_file(walk, name, link, false);
    if (fstatat(directory, name, &target, 0) != 0)
        TRY(inventory_note(walk->inventory, fail_errno(ERR_READ, "could not follow link \"%s%s\"",
                                                       walk->current->prefix, name)));
    else if (as_directory && S_ISDIR(target.st_mode))
        return add_subdirectory(walk, name, true);
    else if (as_file && S_ISREG(target.st_mode))
        return add_file(walk, name, &target, true);
    return add_file(walk, name, link, false);
}

static Status
visit_entry(void *context, int directory, const char *name)
{
    Walk *walk = context;
    struct stat info;

    if (walk->inventory->files.count % 4096 == 0)
        TRY(monitor_check(walk->monitor));

    /* A running server removes files as they are listed. */
    if (fstatat(directory, name, &info, AT_SYMLINK_NOFOLLOW) != 0)
        return errno == ENOENT ? OK
                               : inventory_note(walk->inventory,
                                                fail_errno(ERR_READ, "could not stat file \"%s%s\"",
                                                           walk->current->prefix, name));
    if (is_foreign(walk, name, &info))
        return OK;
    if (S_ISLNK(info.st_mode))
        return follow_link(walk, directory, name, &info);
    if (S_ISDIR(info.st_mode))
        return add_subdirectory(walk, name, false);
    return add_file(walk, name, &info, false);
}

static Status
list_directory(Walk *walk, Directory *directory)
{
    int top = walk->cluster->storage.directory;
    const char *path = *directory->prefix ? directory->prefix : ".";
    bool shareable = directory->zone == ZONE_LOGS || directory->zone == ZONE_TABLESPACE;
    struct stat info;
    Volume *volume;

    if (fstatat(top, path, &info, 0) != 0)
        return errno == ENOENT ? OK : fail_errno(ERR_READ, "could not open directory \"%s\"", path);
    if (directory->zone != ZONE_TABLESPACE && identity_known(&walk->seen, &info))
        return directory->zone == ZONE_OTHER || shareable
                   ? OK
                   : fail(ERR_DAMAGE, "\"%s\" leads to a directory that is counted already", path);
    if (identity_known(&walk->ancestors, &info) && !shareable)
        return fail(ERR_DAMAGE, "\"%s\" leads to a directory above the data directory", path);

    /* The sticky bit marks a directory such as /tmp. */
    walk->logs_by_name_only = directory->zone == ZONE_LOGS &&
                              (identity_known(&walk->ancestors, &info) || (info.st_mode & S_ISVTX));
    walk->current = directory;
    if (directory->zone != ZONE_TABLESPACE || !directory->linked)
    {
        TRY(identity_add(&walk->seen, &info));
        TRY(charge_volume(walk, directory->prefix, "", &info, &volume));
        volume->holds_data_directory |= directory->zone == ZONE_TOP;
        volume->holds_wal |= directory->zone == ZONE_WAL;
        volume->holds_logs |= directory->zone == ZONE_LOGS;
        volume->holds_tablespace |=
            directory->zone == ZONE_DATABASES && directory->tablespace != DEFAULT_TABLESPACE;
    }
    return directory_each(top, path, visit_entry, walk);
}

static Status
note_ancestors(Walk *walk)
{
    char path[PATH_MAX];
    struct stat info;

    snprintf(path, sizeof(path), "%s", walk->cluster->path);
    for (char *slash; path[1] && (slash = strrchr(path, '/')) != NULL;)
    {
        slash[slash == path] = '\0';
        if (stat(path, &info) == 0)
            TRY(identity_add(&walk->ancestors, &info));
    }
    return OK;
}

static void
name_version_directory(Walk *walk)
{
    const Version *version = walk->cluster->storage.layout.version;

    if (version)
        snprintf(walk->version_directory, sizeof(walk->version_directory), "PG_%u_%u",
                 version->major, (unsigned) version->catalog_version);
    else
        strcpy(walk->version_directory, "PG_");
}

static Status
enqueue_log_directory(Walk *walk)
{
    const Cluster *cluster = walk->cluster;
    size_t length = strlen(cluster->path);
    Arena *arena = &walk->inventory->arena;
    char resolved[PATH_MAX];
    const char *path;
    bool inside;

    settings_text(cluster->settings, "log_directory", "log", &path);
    settings_text(cluster->settings, "log_filename", "postgresql-%", &walk->log_filename);
    walk->log_prefix_length = strcspn(walk->log_filename, "%");
    if (path[0] != '/')
        TRY(GOT(path = arena_printf(arena, "%s/%s", cluster->path, path)));
    if (!realpath(path, resolved))
        return errno == ENOENT ? OK
                               : fail_errno(ERR_READ, "could not open log_directory \"%s\"", path);
    walk->top_holds_logs = strcmp(resolved, cluster->path) == 0;
    inside = strncmp(resolved, cluster->path, length) == 0 && resolved[length] == '/';
    return enqueue(walk,
                   (Directory){.name = inside ? resolved + length + 1 : resolved,
                               .zone = ZONE_LOGS,
                               .linked = !inside},
                   "");
}

static Status
walk_all(Walk *walk)
{
    name_version_directory(walk);
    TRY(note_ancestors(walk));
    TRY(enqueue(walk, (Directory){.name = "", .zone = ZONE_TOP}, ""));
    TRY(inventory_note(walk->inventory, enqueue_log_directory(walk)));
    for (Turn turn = 0; turn < TURN_COUNT; turn++)
    {
        for (size_t i = 0; i < walk->queues[turn].count; i++)
        {
            Directory *directory = walk->queues[turn].items[i];
            Status status = list_directory(walk, directory);

            /* At the top of a file system, and for root's eyes only. */
            if (status != OK && status->os_error == EACCES &&
                strcmp(directory->name, "lost+found") == 0)
                error_free(status);
            else
                TRY(inventory_note(walk->inventory, status));
        }
    }
    return OK;
}

Status
inventory_take(const Cluster *cluster, const Monitor *monitor, Inventory *inventory)
{
    Walk walk = {.cluster = cluster, .monitor = monitor, .inventory = inventory};
    Status status = walk_all(&walk);

    for (Turn turn = 0; turn < TURN_COUNT; turn++)
        vec_free(&walk.queues[turn]);
    free(walk.seen.slots);
    free(walk.ancestors.slots);
    return status;
}

void
inventory_free(Inventory *inventory)
{
    vec_free(&inventory->files);
    vec_free(&inventory->volumes);
    vec_free(&inventory->problems);
    arena_free(&inventory->arena);
    inventory->nproblems = 0;
}
