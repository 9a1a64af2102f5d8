/*
 * Appends every change to a file or directory, and every sync, to the file SHIM_RECORD.
 * t/lib/Reltool/PowerCut.pm rebuilds from that what a disk could hold.
 *
 * An event is "KIND\tDEVICE\tOFFSET\tLENGTH\tPATH\tNEW PATH\n", and for a write its bytes. For a
 * symbolic link, NEW PATH is its text.
 */
#include "shim.h"

#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
static int log_fd = -1;

__attribute__((constructor)) static void
record_configure(void)
{
    const char *path = getenv("SHIM_RECORD");

    if (path && is_chosen_program() &&
        (log_fd = REAL(open)(path, O_WRONLY | O_APPEND | O_CLOEXEC)) < 0)
        abort();
}

bool
record_begin(void)
{
    quota_note_change();
    if (log_fd >= 0)
        pthread_mutex_lock(&turn);
    return log_fd >= 0;
}

int
record_end(int result)
{
    quota_note_change();
    if (log_fd >= 0)
        pthread_mutex_unlock(&turn);
    return result;
}

void
record_event(const char *kind, const Path *path, const Path *new_path, int64_t offset,
             int64_t length)
{
    const Quota *quota = quota_of(path);

    if (path->text[0] != '\0' &&
        dprintf(log_fd, "%s\t%" PRIu64 "\t%" PRId64 "\t%" PRId64 "\t%s\t%s\n", kind,
                (uint64_t) (quota ? quota_device(quota) : 0), offset, length, path->text,
                new_path ? new_path->text : "") < 0)
        abort();
}

void
record_on_fd(const char *kind, int fd, int64_t offset, int64_t length)
{
    Path path;

    path_of_fd(&path, fd);
    record_event(kind, &path, NULL, offset, length);
}

void
record_on_name(const char *kind, int dir_fd, const char *name)
{
    Path path;

    path_at(&path, dir_fd, name, false);
    record_event(kind, &path, NULL, 0, 0);
}

/* O_DIRECT passes the kernel's cache, but not the disk's, so it promises nothing. */
void
record_write(int fd, int64_t offset, const struct iovec *parts, size_t length)
{
    record_on_fd(fcntl(fd, F_GETFL) & O_DSYNC ? "synced_write" : "write", fd, offset,
                 (int64_t) length);
    for (; length > 0; parts++)
    {
        size_t step = parts->iov_len < length ? parts->iov_len : length;

        if (REAL(write)(log_fd, parts->iov_base, step) != (ssize_t) step)
            abort();
        length -= step;
    }
}

void
record_fallocate(int fd, int mode, int64_t offset, int64_t length)
{
    struct stat status;

    if (mode & ~(FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE) ||
        REAL(fstat)(fd, &status) != 0)
        abort();
    if (mode & FALLOC_FL_KEEP_SIZE && length > status.st_size - offset)
        length = status.st_size - offset;
    if (length > 0 && mode != FALLOC_FL_KEEP_SIZE)
        record_on_fd(mode == 0 ? "allocate" : "zero", fd, offset, length);
}

/* A child's changes are not recorded. So the program stops, until its test has looked at them. */
static pid_t
shim_waitpid(pid_t pid, int *status, int options)
{
    pid_t ended = REAL(waitpid)(pid, status, options);

    quota_note_change();
    if (ended > 0 && log_fd >= 0 && getenv("SHIM_STOP_AFTER_CHILD"))
        raise(SIGSTOP);
    return ended;
}
EXPORT(waitpid);
