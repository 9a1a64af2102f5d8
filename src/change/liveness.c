#include "change/liveness.h"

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

#include "storage/disk.h"
#include "storage/file.h"

/* A server that has made its PID file opens its WAL within this time, or has died. */
#define STARTUP_SECONDS 600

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

/* Backends can outlive their postmaster. */
static void
probe_shared_memory(const LockFile *file, LivenessReport *report)
{
    char *after_key;
    char *after_id;
    unsigned long key = strtoul(file->lines[LINE_SHARED_MEMORY], &after_key, 10);
    unsigned long id = strtoul(after_key, &after_id, 10);
    struct shmid_ds info;

    if (after_id != after_key && id <= INT_MAX && shmget((key_t) key, 0, 0) == (int) id &&
        shmctl((int) id, IPC_STAT, &info) == 0 && info.shm_nattch > 0)
        conclude(report, SERVER_RUNNING, "Its shared memory (ID %lu) is still in use.", id);
}

/* Containers may share the socket's directory. Its lock file says whose the socket is now. */
static void
probe_socket(const LockFile *file, LivenessReport *report)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    char lock_path[sizeof(address.sun_path) + 8];
    LockFile lock;
    int length = snprintf(address.sun_path, sizeof(address.sun_path), "%s/.s.PGSQL.%s",
                          file->lines[LINE_SOCKET_DIRECTORY], file->lines[LINE_PORT]);

    if (file->lines[LINE_SOCKET_DIRECTORY][0] != '/' || (size_t) length >= sizeof(address.sun_path))
        return;
    snprintf(lock_path, sizeof(lock_path), "%s.lock", address.sun_path);
    error_free(read_text(AT_FDCWD, lock_path, lock.text));
    split_lines(&lock);
    if (!lock.text[0] ||
        strcmp(lock.lines[LINE_DATA_DIRECTORY], file->lines[LINE_DATA_DIRECTORY]) != 0)
        return;

    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return;
    if (connect(fd, (const struct sockaddr *) &address, sizeof(address)) == 0 || errno == EAGAIN)
        conclude(report, SERVER_RUNNING, "It listens on \"%s\".", address.sun_path);
    close(fd);
}

/* Whether processes of another kernel could be using the file system. */
static bool
may_be_shared(const Cluster *cluster, const char *directory)
{
    static const uint32_t shared[] = {
        0x6969,     /* NFS */
        0x517B,     /* SMB */
        0xFF534D42, /* CIFS */
        0xFE534D42, /* SMB2 */
        0x00C36400, /* Ceph */
        0x65735546, /* FUSE and virtiofs */
        0x01021997, /* 9P */
        0x01161970, /* GFS2 */
        0x7461636F, /* OCFS2 */
        0x0BD00BD0, /* Lustre */
        0x47504653, /* GPFS */
        0x5346414F, /* AFS */
    };
    Disk disk;
    Status status = disk_measure(cluster->storage.directory, directory, &disk);

    if (status != OK)
    {
        error_free(status);
        return true;
    }
    for (size_t i = 0; i < lengthof(shared); i++)
    {
        if (disk.type == shared[i])
            return true;
    }
    return false;
}

typedef struct LeaseProbe
{
    const char *directory;
    LivenessReport *report;
    bool worked;
} LeaseProbe;

/* The kernel grants a read lease only on a file that nobody has open for writing. */
static Status
probe_lease(void *context, int directory, const char *name)
{
    LeaseProbe *probe = context;
    int fd;
    Status status = file_open(directory, name, &fd, NULL);

    if (status != OK)
    {
        error_free(status);
        return OK;
    }
    /* Breaking a lease signals its holder, and the usual SIGIO would end this process. */
    if (fcntl(fd, F_SETSIG, SIGURG) == 0 && fcntl(fd, F_SETLEASE, F_RDLCK) == 0)
        probe->worked = true;
    else if (errno == EAGAIN)
        conclude(probe->report, SERVER_RUNNING, "Another process has \"%s/%s\" open for writing.",
                 probe->directory, name);
    file_close(fd);
    return OK;
}

/* Returns whether a writer would have been seen. */
static bool
probe_open_files(const Cluster *cluster, const char *directory, LivenessReport *report)
{
    LeaseProbe probe = {.directory = directory, .report = report};

    if (may_be_shared(cluster, directory))
        return false;

    Status status = directory_each(cluster->storage.directory, directory, probe_lease, &probe);
    probe.worked &= status == OK;
    error_free(status);
    return probe.worked;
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

    if (may_be_shared(cluster, ".") && (uname(&system) != 0 || strcmp(system.nodename, host) != 0))
        conclude(report, SERVER_UNKNOWN,
                 "File \"%s\" is from a pg_reltool on host \"%s\", and the storage may be shared.",
                 PID_PATH, host);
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
        judge_own_file(cluster, address + strlen(PID_MARK), report);
    if (of_server)
    {
        probe_process(cluster, &file, report);
        probe_shared_memory(&file, report);
        probe_socket(&file, report);
    }

    bool sees_writers = probe_open_files(cluster, "global", report);
    probe_open_files(cluster, "pg_wal", report);
    if (of_server && !sees_writers)
        conclude(report, SERVER_UNKNOWN,
                 "File \"%s\" exists, and on this file system a server on another host or in "
                 "another container cannot be seen.",
                 PID_PATH);
    if (of_server && may_be_starting(&file))
        conclude(report, SERVER_UNKNOWN,
                 "File \"%s\" is from a server that had not finished starting.", PID_PATH);
    return OK;
}
