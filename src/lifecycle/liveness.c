/*
 * Whether a server is using the data directory.
 *
 * The server's own test is in CreateLockFile(): the PID in postmaster.pid, and then the shared
 * memory that the file names. It takes "no such process" for proof of death, which is wrong from
 * another container, where neither can be seen. A rescue is often run from just there. So this also
 * looks at the socket, at /proc and at the files that are open, and has a third answer, "unknown",
 * for the user to resolve. Each probe can only raise the verdict.
 */
#include "lifecycle/liveness.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>

#include "format/wal.h"
#include "lease.h"
#include "processes.h"
#include "storage/file.h"

/* A server that has made its PID file opens its WAL within this time, or has died. */
#define STARTUP_SECONDS 600

/* The kernel stamps a segment by a clock that may be one tick behind the server's. */
#define CLOCK_SLACK_SECONDS 1

enum
{
    LINE_PID,
    LINE_DATA_DIRECTORY,
    LINE_START_TIME,
    LINE_PORT,
    LINE_SOCKET_DIRECTORY,
    LINE_LISTEN_ADDRESS,
    LINE_SHARED_MEMORY,
    LINE_STATUS,
    LINE_COUNT
};

/* A missing line is empty. */
typedef struct LockFile
{
    char text[PID_FILE_LIMIT];
    const char *lines[LINE_COUNT];
} LockFile;

static PRINTF_LIKE(3, 4) void conclude(LivenessReport *report, Liveness liveness,
                                       const char *format, ...)
{
    va_list args;

    if (liveness <= report->liveness)
        return;
    report->liveness = liveness;
    va_start(args, format);
    vsnprintf(report->evidence, sizeof(report->evidence), format, args);
    va_end(args);
}

static Status
read_text(int at, const char *path, char text[PID_FILE_LIMIT])
{
    size_t got = 0;
    int fd;

    text[0] = '\0';
    TRY(file_open(at, path, &fd, NULL));
    Status status = file_read_some(fd, path, text, PID_FILE_LIMIT - 1, 0, &got);
    file_close(fd);
    text[status == OK ? got : 0] = '\0';
    return status;
}

static void
split_lines(LockFile *file)
{
    char *rest = file->text;

    for (size_t i = 0; i < LINE_COUNT; i++)
        file->lines[i] = rest ? strsep(&rest, "\n") : "";
}

Status
liveness_read_pid_file(const Cluster *cluster, LivenessReport *report)
{
    Status status = read_text(cluster->storage.directory, PID_PATH, report->pid_file);

    report->has_pid_file = !error_is_missing(status);
    if (report->has_pid_file)
        return status;
    error_free(status);
    return OK;
}

/* A server works in its data directory, which tells it from a process that got its PID later. */
static void
probe_process(const Cluster *cluster, const LockFile *file, LivenessReport *report)
{
    long long pid = strtoll(file->lines[LINE_PID], NULL, 10);
    struct stat ours;
    struct stat theirs;
    char path[64];

    if (pid < -INT_MAX || pid > INT_MAX || pid == 0 || llabs(pid) == getpid())
        return;
    pid = llabs(pid);
    if (kill((pid_t) pid, 0) != 0 && (errno == ESRCH || geteuid() == cluster->owner))
        return;

    snprintf(path, sizeof(path), "/proc/%lld/cwd", pid);
    if (stat(path, &theirs) != 0)
    {
        if (errno == ENOENT && access("/proc/self/stat", F_OK) == 0)
            return;
    }
    else if (fstat(cluster->storage.directory, &ours) == 0 &&
             (ours.st_dev != theirs.st_dev || ours.st_ino != theirs.st_ino))
    {
        conclude(report, SERVER_UNKNOWN,
                 "Process %lld, which \"%s\" names, exists, but works in another directory.", pid,
                 PID_PATH);
        return;
    }
    conclude(report, SERVER_RUNNING, "Process %lld, which \"%s\" names, is alive.", pid, PID_PATH);
}

/*
 * Backends can outlive their postmaster. Returns whether all are provably gone, by the rule of
 * PGSharedMemoryIsInUse(): a killed server leaves its segment behind, with nobody attached.
 */
static bool
probe_shared_memory(const LockFile *file, LivenessReport *report)
{
    char *after_key;
    char *after_id;
    unsigned long key = strtoul(file->lines[LINE_SHARED_MEMORY], &after_key, 10);
    unsigned long id = strtoul(after_key, &after_id, 10);
    long long pid = strtoll(file->lines[LINE_PID], NULL, 10);
    struct shmid_ds info;

    if (after_id == after_key || id > INT_MAX || shmget((key_t) key, 0, 0) != (int) id ||
        shmctl((int) id, IPC_STAT, &info) != 0)
        return false;
    if (info.shm_nattch > 0)
    {
        conclude(report, SERVER_RUNNING, "Its shared memory (ID %lu) is still in use.", id);
        return false;
    }

    /*
     * Another IPC namespace gives the same key and ID to a later server on the same directory. The
     * creator's PID is 0 if it cannot be seen from here, and the file's is negative for a single
     * user.
     */
    return (info.shm_cpid == pid || -info.shm_cpid == pid || info.shm_cpid == 0) &&
           info.shm_ctime + CLOCK_SLACK_SECONDS >= strtoll(file->lines[LINE_START_TIME], NULL, 10);
}

/* Containers may share the socket's directory. Its lock file says whose the socket is now. */
static bool
find_socket(const LockFile *file, struct sockaddr_un *address, LockFile *lock)
{
    char lock_path[sizeof(address->sun_path) + 8];
    int length = snprintf(address->sun_path, sizeof(address->sun_path), "%s/.s.PGSQL.%s",
                          file->lines[LINE_SOCKET_DIRECTORY], file->lines[LINE_PORT]);

    if (file->lines[LINE_SOCKET_DIRECTORY][0] != '/' ||
        (size_t) length >= sizeof(address->sun_path))
        return false;
    snprintf(lock_path, sizeof(lock_path), "%s.lock", address->sun_path);
    error_free(read_text(AT_FDCWD, lock_path, lock->text));
    split_lines(lock);
    return lock->text[0] &&
           strcmp(lock->lines[LINE_DATA_DIRECTORY], file->lines[LINE_DATA_DIRECTORY]) == 0;
}

static void
probe_socket(const LockFile *file, LivenessReport *report)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    LockFile lock;

    if (!find_socket(file, &address, &lock))
        return;

    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return;
    if (connect(fd, (const struct sockaddr *) &address, sizeof(address)) == 0 || errno == EAGAIN)
        conclude(report, SERVER_RUNNING, "It listens on \"%s\".", address.sun_path);
    close(fd);
}

/*
 * A bind mount shows the same inode, and never gets here. An overlay or a network mount shows the
 * same file on another device, and so looks just like a snapshot. Only a copy has a later ctime.
 */
static bool
is_separate_file(const Cluster *cluster, const struct stat *ours, const struct stat *theirs)
{
    if (ours->st_dev == theirs->st_dev)
        return ours->st_ino != theirs->st_ino;
    return !storage_may_be_shared(cluster, ".") &&
           (ours->st_ctim.tv_sec != theirs->st_ctim.tv_sec ||
            ours->st_ctim.tv_nsec != theirs->st_ctim.tv_nsec);
}

/* Whether the server that wrote "lock" lives, and has a PID file like it in another directory. */
static bool
probe_writer_elsewhere(const Cluster *cluster, const LockFile *lock, LivenessReport *report)
{
    long long pid = llabs((long long) (int) strtoll(lock->lines[LINE_PID], NULL, 10));
    struct stat here, there, ours, theirs;
    char directory[64];
    char path[sizeof(directory) + sizeof(PID_PATH)];
    LockFile other;

    snprintf(directory, sizeof(directory), "/proc/%lld/cwd", pid);
    snprintf(path, sizeof(path), "%s/" PID_PATH, directory);
    if (fstat(cluster->storage.directory, &here) != 0 || stat(directory, &there) != 0 ||
        (here.st_dev == there.st_dev && here.st_ino == there.st_ino) ||
        fstatat(cluster->storage.directory, PID_PATH, &ours, 0) != 0 || stat(path, &theirs) != 0)
        return false;
    error_free(read_text(AT_FDCWD, path, other.text));
    split_lines(&other);
    for (size_t line = LINE_PID; line <= LINE_START_TIME; line++)
        if (!lock->lines[line][0] || strcmp(other.lines[line], lock->lines[line]) != 0)
            return false;

    snprintf(report->original, sizeof(report->original), "%s", other.lines[LINE_DATA_DIRECTORY]);
    conclude(report, is_separate_file(cluster, &ours, &theirs) ? SERVER_UNKNOWN : SERVER_RUNNING,
             "File \"%s\" leads to process %lld, which works in that directory.", PID_PATH, pid);
    return true;
}

/*
 * A copy of a running cluster has the original's PID file. The process, memory and socket that it
 * names are alive, but say nothing of the copy. After a restart of the original, the socket still
 * is.
 */
static bool
probe_original(const Cluster *cluster, const LockFile *file, LivenessReport *report)
{
    struct sockaddr_un address;
    LockFile lock;

    return probe_writer_elsewhere(cluster, file, report) ||
           (find_socket(file, &address, &lock) && probe_writer_elsewhere(cluster, &lock, report));
}

/* Returns whether a writer would have been seen. */
static bool
probe_writers(const Cluster *cluster, const char *directory, LivenessReport *report)
{
    OpenFile file;

    lease_find_open_file(cluster, directory, 0, WRITERS, &file);
    if (file.path[0])
        conclude(report, SERVER_RUNNING, "Another process has \"%s\" open for writing.", file.path);
    if (file.fault != 0)
        conclude(report, SERVER_UNKNOWN,
                 "Whether a process has a file in \"%s\" open is not known: %s.", directory,
                 strerror(file.fault));
    return file.would_show;
}

/* Replay may go on for any length of time without a file open for writing. */
static void
probe_replay(const Cluster *cluster, LivenessReport *report)
{
    ClusterState state = cluster->control.state;
    OpenFile file;

    if (state != STATE_IN_CRASH_RECOVERY && state != STATE_IN_ARCHIVE_RECOVERY)
        return;
    lease_find_open_file(cluster, WAL_DIRECTORY, 0, READERS_AND_WRITERS, &file);
    if (file.path[0])
        conclude(report, SERVER_RUNNING,
                 "The cluster is in recovery, and another process has \"%s\" open.", file.path);
}

/* Until it has read pg_control and opened its WAL, a server has only its PID file to show. */
static bool
may_be_starting(const LockFile *file)
{
    const char *status = file->lines[LINE_STATUS];
    long long started = strtoll(file->lines[LINE_START_TIME], NULL, 10);

    if (!file->text[0])
        return true;
    return (!status[0] || strncmp(status, "starting", 8) == 0) &&
           started > (long long) time(NULL) - STARTUP_SECONDS;
}

static void
judge_own_file(const Cluster *cluster, const char *host, LivenessReport *report)
{
    struct utsname system;

    if (storage_may_be_shared(cluster, ".") &&
        (uname(&system) != 0 || strcmp(system.nodename, host) != 0))
        conclude(report, SERVER_UNKNOWN,
                 "File \"%s\" is from a pg_reltool on host \"%s\", and the storage may be shared.",
                 PID_PATH, host);
}

/* What cannot be seen is not thereby dead: the server is in doubt until something proves it so. */
static void
judge_server_file(const Cluster *cluster, const LockFile *file, bool sees_writers,
                  LivenessReport *report)
{
    long long pid = strtoll(file->lines[LINE_PID], NULL, 10);
    bool left_its_memory = false;

    if (!probe_original(cluster, file, report))
    {
        probe_process(cluster, file, report);
        left_its_memory = probe_shared_memory(file, report);
        probe_socket(file, report);
    }
    if (report->liveness == SERVER_RUNNING)
        return;

    ServerSearch search = processes_find_server(cluster, pid > 0 ? pid : 0);
    if (search.found != 0)
    {
        report->original[0] = '\0';
        conclude(report, SERVER_RUNNING, "Its process %d works in that directory.",
                 (int) search.found);
    }
    if (!sees_writers)
        conclude(report, SERVER_UNKNOWN,
                 "File \"%s\" exists, and on this file system a server on another host or in "
                 "another container cannot be seen.",
                 PID_PATH);
    if (left_its_memory)
        return;
    if (may_be_starting(file))
        conclude(report, SERVER_UNKNOWN,
                 "File \"%s\" is from a server that had not finished starting.", PID_PATH);
    probe_replay(cluster, report);
    if (!search.complete)
        conclude(report, SERVER_UNKNOWN,
                 "File \"%s\" exists, and a server in another container cannot be seen from here.",
                 PID_PATH);
}

Status
liveness_probe(const Cluster *cluster, LivenessReport *report)
{
    LockFile file;

    memset(report, 0, sizeof(*report));
    TRY(liveness_read_pid_file(cluster, report));
    memcpy(file.text, report->pid_file, sizeof(file.text));
    split_lines(&file);

    /* A run on a full disk, or one cut short, leaves the file without text, but behind a fence. */
    const char *address = file.lines[LINE_LISTEN_ADDRESS];
    bool marked = strncmp(address, PID_MARK, strlen(PID_MARK)) == 0;
    bool of_server = report->has_pid_file && !marked &&
                     !(cluster->fenced && !address[0] && !file.lines[LINE_START_TIME][0]);
    if (marked)
    {
        judge_own_file(cluster, address + strlen(PID_MARK), report);
        snprintf(report->run_directory, sizeof(report->run_directory), "%s",
                 file.lines[LINE_DATA_DIRECTORY]);
    }

    /* What names the server is better evidence than an open file, so it comes first. */
    LivenessReport writers = {0};
    bool sees_writers = probe_writers(cluster, "global", &writers);
    if (of_server)
        judge_server_file(cluster, &file, sees_writers || writers.liveness == SERVER_RUNNING,
                          report);
    conclude(report, writers.liveness, "%s", writers.evidence);

    Liveness without_wal = report->liveness;
    probe_writers(cluster, WAL_DIRECTORY, report);
    report->only_by_wal = (!of_server || report->original[0]) && report->liveness != without_wal;
    return OK;
}

Status
liveness_glance(const Cluster *cluster, LivenessReport *report)
{
    LockFile file;

    memset(report, 0, sizeof(*report));
    TRY(liveness_read_pid_file(cluster, report));
    if (!report->has_pid_file)
        return OK;
    memcpy(file.text, report->pid_file, sizeof(file.text));
    split_lines(&file);
    probe_process(cluster, &file, report);
    if (!probe_shared_memory(&file, report))
        conclude(report, SERVER_UNKNOWN, "There is a \"%s\".", PID_PATH);
    return OK;
}
