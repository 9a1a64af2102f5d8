/*
 * A copy made with "cp -a" has a data directory of its own, but its links still lead to the
 * original's WAL and tablespaces. No lock or PID file shows that. This finds the signs of it: a
 * link that leads outside, together with a server that last ran elsewhere, an open file behind the
 * link, or a running server whose own directory leads to the same place.
 */
#include "lifecycle/shared_links.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "format/config.h"
#include "format/wal.h"
#include "lease.h"
#include "processes.h"
#include "storage/file.h"

typedef struct Check
{
    const Cluster *cluster;
    const char *elsewhere; /* where the server last ran, unless that was here or is not known */
    int look_errno;        /* of a look-up that had no answer; or 0 */
    bool is_unstarted_copy;
    bool asks_for_openers;
    bool knows_neighbours; /* they are looked for at the first link that leads outside */
    Pids neighbours;
} Check;

/* Whether errno says that a path leads to nothing that this user could harm. */
static bool
leads_nowhere(void)
{
    return errno == ENOENT || errno == ENOTDIR || errno == ELOOP || errno == EACCES;
}

/* Takes the result of a look-up, and returns whether that has found something. */
static bool
finds(Check *check, int result)
{
    if (result != 0 && is_system_fault(errno))
        check->look_errno = errno;
    return result == 0;
}

static bool
is_data_directory(Check *check, const char *path)
{
    struct stat ours;
    struct stat theirs;

    return finds(check, fstat(check->cluster->storage.directory, &ours)) &&
           finds(check, stat(path, &theirs)) && ours.st_dev == theirs.st_dev &&
           ours.st_ino == theirs.st_ino;
}

static bool
has_control_file(Check *check, const char *directory)
{
    char path[PATH_MAX];

    return snprintf(path, sizeof(path), "%s/" CONTROL_PATH, directory) < (int) sizeof(path) &&
           finds(check, access(path, F_OK));
}

/* Where the server was started from is not recorded, so each directory above this one is tried. */
static bool
relative_path_leads_elsewhere(Check *check, const char *named)
{
    const Cluster *cluster = check->cluster;
    bool found_other = false;

    for (const char *end = cluster->path; end; end = *end ? strchrnul(end + 1, '/') : NULL)
    {
        char path[PATH_MAX];

        if (snprintf(path, sizeof(path), "%.*s/%s", (int) (end - cluster->path), cluster->path,
                     named) >= (int) sizeof(path))
            continue;
        if (is_data_directory(check, path))
            return false;
        found_other |= has_control_file(check, path);
    }
    return found_other;
}

/* As SelectConfigFiles() reads the command line. A start by PGDATA alone leaves no trace. */
static const char *
last_started_elsewhere(Check *check)
{
    const Cluster *cluster = check->cluster;
    const char *named, *configured, *config_file;

    settings_text(cluster->settings, CONFIG_DIRECTORY_OPTION, NULL, &named);
    settings_text(cluster->settings, "data_directory", NULL, &configured);
    settings_text(cluster->settings, "config_file", "", &config_file);

    if (configured && configured[0] == '/' && !is_data_directory(check, configured))
        return configured;
    if (!named)
        return config_file[0] == '/' && finds(check, access(config_file, F_OK)) &&
                       strcmp(config_file, cluster->config_file) != 0 && !configured
                   ? config_file
                   : NULL;
    if (named[0] != '/')
        return relative_path_leads_elsewhere(check, named) ? named : NULL;

    bool holds_only_configuration =
        configured && finds(check, access(named, F_OK)) && !has_control_file(check, named);
    return holds_only_configuration || is_data_directory(check, named) ? NULL : named;
}

/*
 * Each start writes postmaster.opts. If the file was born after it was last written, it was copied
 * with its times, and no server has started here since. That decides where it names no absolute
 * path. A change of owner or mode, or a rename, does not count.
 */
static bool
is_unstarted_copy(Check *check)
{
#ifdef STATX_BTIME
    const Cluster *cluster = check->cluster;
    const char *named, *configured;
    struct statx info;

    settings_text(cluster->settings, CONFIG_DIRECTORY_OPTION, "", &named);
    settings_text(cluster->settings, "data_directory", "", &configured);
    if (named[0] == '/' || configured[0] == '/' ||
        !finds(check, statx(cluster->storage.directory, "postmaster.opts", 0,
                            STATX_BTIME | STATX_MTIME, &info)) ||
        !(info.stx_mask & STATX_BTIME))
        return false;
    return info.stx_btime.tv_sec != info.stx_mtime.tv_sec
               ? info.stx_btime.tv_sec > info.stx_mtime.tv_sec
               : info.stx_btime.tv_nsec > info.stx_mtime.tv_nsec;
#else
    (void) check;
    return false;
#endif
}

/* A link that leads nowhere can harm nobody. "target" is left empty unless it leads outside. */
static Status
follow(const Cluster *cluster, const char *link, char target[PATH_MAX])
{
    char path[PATH_MAX];
    char inside[PATH_MAX];
    char real[PATH_MAX];
    struct stat info;

    target[0] = '\0';
    if (fstatat(cluster->storage.directory, link, &info, AT_SYMLINK_NOFOLLOW) != 0)
        return errno == ENOENT ? OK : fail_errno(ERR_READ, "could not stat file \"%s\"", link);
    if (!S_ISLNK(info.st_mode))
        return OK;
    snprintf(path, sizeof(path), "%s/%.*s", cluster->path, 2 * NAME_MAX, link);
    if (!realpath(cluster->path, inside) || !realpath(path, real))
        return leads_nowhere() ? OK : fail_errno(ERR_READ, "could not resolve link \"%s\"", link);

    size_t length = strlen(inside);
    if (strncmp(real, inside, length) != 0 || (real[length] != '/' && real[length] != '\0'))
        memcpy(target, real, strlen(real) + 1);
    return OK;
}

/* "used" starts with "link". An absolute link of a server in a container starts at its own root. */
static bool
neighbour_uses(Check *check, pid_t pid, const char *link, const char *used, const struct stat *ours)
{
    char path[2 * PATH_MAX];
    char target[PATH_MAX];
    struct stat theirs;

    snprintf(path, sizeof(path), "/proc/%d/cwd/%s", (int) pid, link);

    ssize_t length = readlink(path, target, sizeof(target));
    if (length > 0 && target[0] == '/')
        snprintf(path, sizeof(path), "/proc/%d/root%.*s%s", (int) pid, (int) length, target,
                 used + strlen(link));
    else
        snprintf(path, sizeof(path), "/proc/%d/cwd/%s", (int) pid, used);
    return finds(check, stat(path, &theirs)) && theirs.st_dev == ours->st_dev &&
           theirs.st_ino == ours->st_ino;
}

static Status
refusal(const char *link)
{
    return with_hint(
        fail(ERR_REFUSED, "link \"%s\" may lead to another cluster's files", link),
        "If this directory is a copy, copy what its links lead to as well, and point them there. "
        "Once all behind them is this cluster's alone, pass --allow-shared-links.");
}

/* An idle server may have no file open in a tablespace, but it always works in its directory. */
static Status
check_neighbours(Check *check, const char *link, const char *used, const char *target,
                 const struct stat *ours)
{
    if (!check->knows_neighbours)
    {
        Status status = processes_find_neighbours(check->cluster, &check->neighbours);
        int fault = error_system_fault(status);

        if (status != OK && !fault)
            return status;
        if (fault)
            check->look_errno = fault;
        error_free(status);
    }
    check->knows_neighbours = true;
    vec_foreach (pid, &check->neighbours)
    {
        char path[64];
        char directory[PATH_MAX];

        if (!neighbour_uses(check, *pid, link, used, ours))
            continue;
        snprintf(path, sizeof(path), "/proc/%d/cwd", (int) *pid);

        ssize_t length = readlink(path, directory, sizeof(directory));
        return with_detail(refusal(link),
                           "The link leads to \"%s\", which the server that runs in \"%.*s\" "
                           "(process %d) uses too.",
                           target, (int) Max(length, 0), directory, (int) *pid);
    }
    return OK;
}

static Status
require_answers(const Check *check, const char *link)
{
    if (check->look_errno == 0)
        return OK;
    errno = check->look_errno;
    return with_hint(
        fail_errno(ERR_READ,
                   "could not find out whether link \"%s\" leads to another cluster's files", link),
        SYSTEM_FAULT_HINT
        " If all behind the links is this cluster's alone, pass --allow-shared-links.");
}

/* "used" is the file, or the directory behind the link in which this cluster has its files. */
static Status
check_link(Check *check, const char *link, const char *used)
{
    char target[PATH_MAX];
    OpenFile file = {0};
    struct stat info;

    TRY(follow(check->cluster, link, target));
    if (!target[0])
        return OK;
    TRY(require_answers(check, link));
    if (check->elsewhere)
        return with_detail(refusal(link),
                           "The link leads to \"%s\", and the server was last started with \"%s\", "
                           "not in this directory.",
                           target, check->elsewhere);
    if (finds(check, fstatat(check->cluster->storage.directory, used, &info, 0)))
    {
        if (check->asks_for_openers && S_ISDIR(info.st_mode))
            lease_find_open_file(check->cluster, used, 1, READERS_AND_WRITERS, &file);
        else if (check->asks_for_openers)
            lease_probe_file(check->cluster, used, READERS_AND_WRITERS, &file);
        if (file.path[0])
            return with_detail(refusal(link),
                               "The link leads to \"%s\", and another process has \"%s\" open.",
                               target, file.path);
        check->look_errno = file.fault;
        TRY(check_neighbours(check, link, used, target, &info));
    }
    TRY(require_answers(check, link));
    if (!check->is_unstarted_copy)
        return OK;
    return with_detail(refusal(link),
                       "The link leads to \"%s\", and this directory was copied after the server "
                       "last started.",
                       target);
}

/* A database can have a million files, and this spares each a stat(). */
static int
may_be_or_hold_link(const struct dirent *entry)
{
    return entry->d_type != DT_REG && entry->d_name[0] != '.';
}

/* How a directory's entries are named, and so what lies below them. */
typedef enum Contents
{
    TABLESPACES,
    DATABASES,
    FILES_AND_DIRECTORIES,
    FILES
} Contents;

static Status check_below(Check *check, const char *directory, Contents contents);

/* Servers of several major versions may share a tablespace's location, as after pg_upgrade. */
static Status
check_tablespace(Check *check, const char *link)
{
    const Version *version = check->cluster->storage.layout.version;
    char used[PATH_MAX];

    snprintf(used, sizeof(used), "%.*s/PG_%u_%u", 2 * NAME_MAX, link, version ? version->major : 0,
             version ? version->catalog_version : 0);
    TRY(check_link(check, link, used));
    TRY(check_link(check, used, used));
    return check_below(check, used, DATABASES);
}

static Status
check_entry(Check *check, const char *directory, const char *name, Contents contents)
{
    char path[PATH_MAX];

    snprintf(path, sizeof(path), "%s/%s", directory, name);
    if (contents == TABLESPACES)
        return check_tablespace(check, path);
    if (contents == DATABASES && name[strspn(name, "0123456789")])
        return OK;
    TRY(check_link(check, path, path));
    return contents == FILES ? OK : check_below(check, path, FILES);
}

/* What cannot be listed is for the command to report, or to do without. */
static Status
check_below(Check *check, const char *directory, Contents contents)
{
    char path[2 * PATH_MAX];
    struct dirent **entries;
    Status status = OK;

    snprintf(path, sizeof(path), "%s/%s", check->cluster->path, directory);

    int count = scandir(path, &entries, may_be_or_hold_link, NULL);
    if (count < 0)
        return leads_nowhere() ? OK
                               : fail_errno(ERR_READ, "could not read directory \"%s\"", directory);
    for (int i = 0; i < count; i++)
    {
        if (status == OK)
            status = check_entry(check, directory, entries[i]->d_name, contents);
        free(entries[i]);
    }
    free(entries);
    return status;
}

/* The server makes links only at pg_wal and in pg_tblspc, but people move the rest by hand. */
static Status
check_all(Check *check)
{
    static const struct
    {
        const char *path;
        Contents contents;
    } written[] = {{WAL_DIRECTORY, FILES},
                   {"pg_tblspc", TABLESPACES},
                   {"base", DATABASES},
                   {"global", FILES},
                   {"pg_xact", FILES},
                   {"pg_commit_ts", FILES},
                   {"pg_multixact", FILES_AND_DIRECTORIES},
                   {"pg_replslot", FILES_AND_DIRECTORIES},
                   {"pg_logical", FILES_AND_DIRECTORIES}};

    for (size_t i = 0; i < lengthof(written); i++)
    {
        TRY(check_link(check, written[i].path, written[i].path));
        TRY(check_below(check, written[i].path, written[i].contents));
    }
    return check_link(check, "PG_VERSION", "PG_VERSION");
}

static Check
check_by_last_start(const Cluster *cluster)
{
    Check check = {.cluster = cluster};

    check.is_unstarted_copy = is_unstarted_copy(&check);
    check.elsewhere = last_started_elsewhere(&check);
    return check;
}

Status
shared_links_check(const Cluster *cluster, const LivenessReport *found)
{
    Check check = {.cluster = cluster};

    /* A run that began in this very directory was asked then. A copy of it is asked again. */
    if (!cluster->fenced || !found->run_directory[0])
        check = check_by_last_start(cluster);
    else if (!is_data_directory(&check, found->run_directory))
        check.elsewhere = found->run_directory;
    check.asks_for_openers = true;

    Status status = check_all(&check);
    vec_free(&check.neighbours);
    return status;
}

Status
shared_links_check_wal(const Cluster *cluster)
{
    Check check = check_by_last_start(cluster);
    Status status = check_link(&check, WAL_DIRECTORY, WAL_DIRECTORY);

    vec_free(&check.neighbours);
    return status;
}
