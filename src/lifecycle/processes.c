/*
 * Looks through /proc for a server of this data directory, and says whether the search could have
 * missed one. Finding none proves something only if it could not. The same search lists the servers
 * of other directories.
 */
#include "processes.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "storage/file.h"

/* The kernel's PROC_PID_INIT_INO. All processes have a PID in that namespace. */
#define FIRST_PID_NAMESPACE 0xEFFFFFFCu

#define STATUS_LIMIT 16384

typedef struct Search
{
    const Cluster *cluster;
    long long pid;
    struct stat directory;
    ServerSearch result;
    Pids *neighbours; /* or NULL */
    VEC(struct stat) their_directories;
} Search;

/* A process may end at any moment. */
static bool
has_gone(int error)
{
    return error == ENOENT || error == ESRCH;
}

/* Of the line of /proc/PID/status that has this label; -1 if there is none. */
static long long
last_number(const char *text, const char *label)
{
    const char *line = strstr(text, label);

    if (!line)
        return -1;

    const char *end = strchrnul(line + 1, '\n');
    while (end > line && end[-1] != '\t')
        end--;
    return strtoll(end, NULL, 10);
}

/* The name tells a server from a shell that somebody left in the directory. */
static bool
could_be_server(const Search *search, const char *text)
{
    char name[32] = "";

    sscanf(text, "Name:\t%31[^\n]", name);
    return strstr(name, "postgres") || strstr(name, "postmaster") ||
           last_number(text, "\nNSpid:") == search->pid;
}

/* The search for a server goes on after any error, since it has "complete" to tell of that. */
static Status
doubt(const Search *search, Status status)
{
    if (search->neighbours)
        return error_keep_system_fault(status);
    error_free(status);
    return OK;
}

static Status
note_neighbour(Search *search, int proc, const char *name, const struct stat *place)
{
    char path[NAME_MAX + sizeof("/cwd/" CONTROL_PATH)];

    vec_foreach (known, &search->their_directories)
        if (known->st_dev == place->st_dev && known->st_ino == place->st_ino)
            return OK;
    snprintf(path, sizeof(path), "%s/cwd/" CONTROL_PATH, name);
    if (faccessat(proc, path, F_OK, 0) != 0)
        return doubt(search, fail_errno(ERR_READ, "could not stat file \"/proc/%s\"", path));
    TRY(vec_push(&search->their_directories, *place));
    return vec_push(search->neighbours, (pid_t) strtol(name, NULL, 10));
}

/* A server works in its data directory (ChangeToDataDir), as its owner (checkDataDir). */
static Status
look_at(void *context, int proc, const char *name)
{
    Search *search = context;
    char path[NAME_MAX + sizeof("/status")];
    char text[STATUS_LIMIT];
    struct stat place;
    size_t got = 0;
    int fd;

    if (name[strspn(name, "0123456789")] || strtol(name, NULL, 10) == getpid())
        return OK;
    snprintf(path, sizeof(path), "%s/status", name);

    Status status = file_open(proc, path, &fd, NULL);
    if (status == OK)
    {
        status = file_read_some(fd, path, text, sizeof(text) - 1, 0, &got);
        file_close(fd);
    }
    text[status == OK ? got : 0] = '\0';
    search->result.complete &= status == OK || has_gone(status->os_error);
    TRY(doubt(search, status));
    if (last_number(text, "\nUid:") != search->cluster->owner || !could_be_server(search, text))
        return OK;

    snprintf(path, sizeof(path), "%s/cwd", name);
    if (fstatat(proc, path, &place, 0) != 0)
    {
        search->result.complete &= has_gone(errno);
        return doubt(search, fail_errno(ERR_READ, "could not stat file \"/proc/%s\"", path));
    }
    if (place.st_dev == search->directory.st_dev && place.st_ino == search->directory.st_ino)
        search->result.found = (pid_t) strtol(name, NULL, 10);
    else if (search->neighbours)
        return note_neighbour(search, proc, name, &place);
    return OK;
}

/* With "hidepid", /proc leaves out what cannot be traced, and so the first process too. */
static bool
lists_all_processes(void)
{
    struct stat info;

    return stat("/proc/self/ns/pid", &info) == 0 && info.st_ino == FIRST_PID_NAMESPACE &&
           access("/proc/1/status", R_OK) == 0;
}

ServerSearch
processes_find_server(const Cluster *cluster, long long pid)
{
    Search search = {.cluster = cluster, .pid = pid, .result.complete = lists_all_processes()};

    if (fstat(cluster->storage.directory, &search.directory) != 0)
        return (ServerSearch){0};

    Status status = directory_each(AT_FDCWD, "/proc", look_at, &search);
    search.result.complete &= status == OK;
    error_free(status);
    return search.result;
}

Status
processes_find_neighbours(const Cluster *cluster, Pids *neighbours)
{
    Search search = {.cluster = cluster, .neighbours = neighbours};

    if (fstat(cluster->storage.directory, &search.directory) != 0)
        return fail_errno(ERR_READ, "could not stat directory \"%s\"", cluster->path);

    Status status = directory_each(AT_FDCWD, "/proc", look_at, &search);
    vec_free(&search.their_directories);

    /* Without /proc, none can be seen. */
    return error_keep_system_fault(status);
}
