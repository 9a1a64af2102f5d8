/* Finds the large files that are not the cluster's: first in the inventory, then on its volumes. */
#include "survey/foreign_files.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>

#include "format/wal.h"
#include "storage/file.h"
#include "util/shell.h"

typedef struct Search
{
    const Survey *survey;
    const Monitor *monitor;
    Arena *arena;
    ForeignFiles *files;
    VEC(const char *) spared; /* resolved paths that are the cluster's, with all below them */

    /* Of the walk in progress */
    const Volume *volume;
    char path[PATH_MAX];
    unsigned depth;
    size_t entries;
} Search;

static int
compare_sizes(const void *a, const void *b)
{
    const ForeignFile *x = a, *y = b;

    return x->bytes != y->bytes ? (x->bytes < y->bytes) - (x->bytes > y->bytes)
                                : strcmp(x->path, y->path);
}

/* WAL, archived or spooled, and our own files may be somebody's only copy of a change. */
static bool
is_precious(const char *name)
{
    return strspn(name, "0123456789ABCDEF") >= WAL_NAME_LENGTH || strstr(name, "pg_reltool") ||
           strstr(name, ".undo") || strstr(name, "swap");
}

static bool
is_spared(const Search *search, const char *path)
{
    vec_foreach (spared, &search->spared)
    {
        size_t length = strlen(*spared);

        if (strncmp(path, *spared, length) == 0 && (path[length] == '/' || !path[length]))
            return true;
    }
    return false;
}

/* Moving one name of several frees nothing. */
static Status
consider(Search *search, const char *path, const struct stat *info)
{
    ForeignFile file = {.bytes = (uint64_t) info->st_blocks * 512, .device = info->st_dev};
    ForeignFiles *files = search->files;

    if (!S_ISREG(info->st_mode) || info->st_nlink > 1 || file.bytes < FOREIGN_LEAST_BYTES ||
        is_precious(strrchr(path, '/') + 1) ||
        (files->count == FOREIGN_MOST_FILES && file.bytes <= files->items[files->count - 1].bytes))
        return OK;
    vec_foreach (known, files)
    {
        if (strcmp(known->path, path) == 0)
            return OK;
    }
    vec_foreach (volume, &search->survey->inventory.volumes)
    {
        if (volume->device == file.device)
            TRY(GOT(file.mount_point = arena_strdup(search->arena, volume->mount_point)));
    }
    if (!file.mount_point)
        return OK;
    TRY(GOT(file.path = arena_strdup(search->arena, path)));
    TRY(vec_push(files, file));
    vec_sort(files, compare_sizes);
    files->count = Min(files->count, FOREIGN_MOST_FILES);
    return OK;
}

/* In doubt it has one, so that the directory is left alone. */
static bool
has_entry(int directory, const char *name, const char *entry)
{
    char path[PATH_MAX];
    struct stat info;

    return snprintf(path, sizeof(path), "%s/%s", name, entry) < (int) sizeof(path) &&
           (fstatat(directory, path, &info, AT_SYMLINK_NOFOLLOW) == 0 || is_system_fault(errno));
}

/* A data directory or a copy of one, a tablespace, a WAL directory, or a backup's repository. */
static bool
is_of_a_cluster(int directory, const char *name)
{
    const char *slash = strrchr(name, '/');

    return strncmp(slash ? slash + 1 : name, "PG_", 3) == 0 ||
           has_entry(directory, name, VERSION_PATH) || has_entry(directory, name, CONTROL_PATH) ||
           has_entry(directory, name, "archive_status") ||
           has_entry(directory, name, "backup.info") || has_entry(directory, name, "archive.info");
}

/* Extensions keep files of their own in the data directory, so only known kinds are named there. */
static bool
is_stray(const File *file)
{
    static const char *const marks[] = {".log", ".csv", ".sql", ".dump", ".dmp", ".backup", ".bak",
                                        ".tar", ".tgz", ".gz",  ".zst",  ".xz",  ".zip",    ".out"};

    if (file->role == ROLE_SERVER_LOG)
        return true;
    if (file->role != ROLE_OTHER)
        return false;
    for (size_t i = 0; i < lengthof(marks); i++)
        if (strstr(file->name, marks[i]))
            return true;
    return strcmp(file->name, "core") == 0 || strncmp(file->name, "core.", 5) == 0 ||
           (file->directory->zone == ZONE_TOP && strncmp(file->name, "pg", 2) != 0);
}

static Status
resolve(const Search *search, const char *prefix, const char *name, const char **resolved)
{
    const char *path;
    char buffer[PATH_MAX];

    TRY(GOT(path =
                arena_printf(search->arena, "%s/%s%s",
                             prefix[0] == '/' ? "" : search->survey->cluster->path, prefix, name)));
    *resolved = NULL;
    if (realpath(path, buffer))
        return GOT(*resolved = arena_strdup(search->arena, buffer));
    return is_system_fault(errno) ? fail_errno(ERR_READ, "could not resolve \"%s\"", path) : OK;
}

static Status
spare(Search *search, const char *prefix, const char *name)
{
    const char *path;

    TRY(resolve(search, prefix, name, &path));
    return path && !is_spared(search, path) ? vec_push(&search->spared, path) : OK;
}

/* What any link in the cluster leads to, whether the inventory followed it or not. */
static Status
spare_linked(Search *search)
{
    const Cluster *cluster = search->survey->cluster;
    const char *last = "";

    vec_foreach (file, &search->survey->inventory.files)
    {
        const Directory *directory = file->directory;
        char path[PATH_MAX];
        struct stat info;

        if (directory->prefix != last && directory->linked && directory->zone != ZONE_LOGS)
            TRY(spare(search, directory->prefix, ""));
        last = directory->prefix;
        if (file->role != ROLE_NOT_A_FILE && file->bytes < FOREIGN_LEAST_BYTES)
            continue;
        snprintf(path, sizeof(path), "%s%s", FILE_PATH(file));

        /* Sparing what is no link does no harm. */
        if (fstatat(cluster->storage.directory, path, &info, AT_SYMLINK_NOFOLLOW) != 0 ||
            S_ISLNK(info.st_mode))
            TRY(spare(search, directory->prefix, file->name));
    }
    return OK;
}

static Status
search_inventory(Search *search)
{
    vec_foreach (file, &search->survey->inventory.files)
    {
        const char *path;
        struct stat info;

        if (file->allocated < FOREIGN_LEAST_BYTES || !is_stray(file))
            continue;
        TRY(resolve(search, file->directory->prefix, file->name, &path));
        if (path && !is_spared(search, path) && lstat(path, &info) == 0)
            TRY(consider(search, path, &info));
    }
    return OK;
}

static Status walk(Search *search, int at, const char *name);

static Status
visit(void *context, int directory, const char *name)
{
    Search *search = context;
    size_t length = strlen(search->path);
    Status status = OK;
    struct stat info;

    if (++search->entries > FOREIGN_MOST_ENTRIES)
        return fail(ERR_UNSUPPORTED, "too many files to search");
    if (search->entries % 1024 == 0)
        TRY(monitor_check(search->monitor));
    if (length + strlen(name) + 2 > sizeof(search->path) ||
        fstatat(directory, name, &info, AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT) != 0 ||
        info.st_dev != search->volume->device)
        return OK;
    snprintf(search->path + length, sizeof(search->path) - length, "/%s", name);
    if (!is_spared(search, search->path))
        status = S_ISDIR(info.st_mode) ? walk(search, directory, name)
                                       : consider(search, search->path, &info);
    search->path[length] = '\0';
    return status;
}

/* The system's own directories, where the volume is its root. */
static bool
is_system_directory(const char *path)
{
    static const char *const names[] = {"/bin", "/boot", "/etc",  "/lib", "/lib64",
                                        "/opt", "/sbin", "/snap", "/usr", "/var/lib"};

    for (size_t i = 0; i < lengthof(names); i++)
        if (strcmp(path, names[i]) == 0)
            return true;
    return false;
}

/* What cannot be read is passed over. */
static Status
walk(Search *search, int at, const char *name)
{
    if (search->depth == FOREIGN_MOST_DEPTH || is_system_directory(search->path) ||
        is_of_a_cluster(at, name))
        return OK;
    search->depth++;

    Status status = directory_each(at, name, visit, search);
    search->depth--;
    return error_forgive_local(status);
}

static Status
search_all(Search *search)
{
    const Survey *survey = search->survey;

    TRY(spare_linked(search));
    TRY(search_inventory(search));
    TRY(spare(search, "", ""));
    vec_foreach (volume, &survey->inventory.volumes)
    {
        if (!volume_is_short(survey->cluster, volume) || volume->mount_point[0] != '/')
            continue;
        snprintf(search->path, sizeof(search->path), "%s",
                 volume->mount_point[1] ? volume->mount_point : "");
        search->volume = volume;
        search->entries = 0;
        TRY(walk(search, AT_FDCWD, volume->mount_point));
    }
    vec_foreach (file, search->files)
    {
        const char *word;

        TRY(GOT(word = shell_word(search->arena, file->path)));
        TRY(GOT(file->command = arena_printf(search->arena, "mv -i %s " OTHER_DISK "/", word)));
    }
    return OK;
}

Status
foreign_files_find(const Survey *survey, const Monitor *monitor, Arena *arena, ForeignFiles *files)
{
    Search search = {.survey = survey, .monitor = monitor, .arena = arena, .files = files};
    Status status = survey->inventory.met_system_fault ? OK : search_all(&search);

    vec_free(&search.spared);

    /* Where it is not known what the cluster's links lead to, no file is named. */
    if (error_is_local(status))
        files->count = 0;
    return error_forgive_local(status);
}
