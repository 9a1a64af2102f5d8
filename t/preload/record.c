/*
 * A library for LD_PRELOAD that appends every change to a file or directory, and every sync, to the
 * file RECORD_LOG. t/lib/Reltool/PowerCut.pm rebuilds from that what a disk could hold.
 *
 * An event is "KIND\tOFFSET\tLENGTH\tPATH\tNEW PATH\n", and for a write its bytes. Calls are made
 * one at a time, so the log has their true order. A sync is only recorded, not made.
 */
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../shim/shim.h"

static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
static int log_fd = -1;

__attribute__((constructor)) static void
open_log(void)
{
    const char *path = getenv("RECORD_LOG");

    if (!path || (log_fd = REAL(open)(path, O_WRONLY | O_APPEND | O_CLOEXEC)) < 0)
        abort();
}

/* Of a descriptor; with a name, of that name in the directory. */
static Path
locate(int fd, const char *name)
{
    char link[32] = "/proc/self/cwd";
    Path path = {""};
    ssize_t length = 0;

    if (fd != AT_FDCWD)
        snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
    if ((!name || name[0] != '/') && (length = readlink(link, path.text, PATH_MAX - 1)) < 0)
        abort();
    if (name)
        snprintf(path.text + length, PATH_MAX - (size_t) length, "%s%s", length ? "/" : "", name);
    return path;
}

static void
record(const char *kind, off_t offset, off_t length, Path path, const char *new_path)
{
    if (dprintf(log_fd, "%s\t%lld\t%lld\t%s\t%s\n", kind, (long long) offset, (long long) length,
                path.text, new_path) < 0)
        abort();
}

static void
begin(void)
{
    pthread_mutex_lock(&turn);
}

static int
end(int result)
{
    pthread_mutex_unlock(&turn);
    return result;
}

static ssize_t
shim_pwrite(int fd, const void *bytes, size_t length, off_t offset)
{
    begin();
    ssize_t written = REAL(pwrite)(fd, bytes, length, offset);
    if (written > 0)
    {
        record("write", offset, written, locate(fd, NULL), "");
        if (write(log_fd, bytes, (size_t) written) != written)
            abort();
    }
    end(0);
    return written;
}
EXPORT_64(pwrite);

static int
shim_ftruncate(int fd, off_t length)
{
    begin();
    int result = REAL(ftruncate)(fd, length);
    if (result == 0)
        record("truncate", length, 0, locate(fd, NULL), "");
    return end(result);
}
EXPORT_64(ftruncate);

static int
shim_fallocate(int fd, int mode, off_t offset, off_t length)
{
    begin();
    int result = REAL(fallocate)(fd, mode, offset, length);
    if (result == 0)
        record("allocate", offset, length, locate(fd, NULL), "");
    return end(result);
}
EXPORT_64(fallocate);

static int
shim_fsync(int fd)
{
    begin();
    record("sync", 0, 0, locate(fd, NULL), "");
    return end(0);
}
EXPORT(fsync);
EXPORT_AS(fsync, fdatasync);

static int
shim_renameat(int from_fd, const char *from, int to_fd, const char *to)
{
    Path new_path = locate(to_fd, to);

    begin();
    int result = REAL(renameat)(from_fd, from, to_fd, to);
    if (result == 0)
        record("rename", 0, 0, locate(from_fd, from), new_path.text);
    return end(result);
}
EXPORT(renameat);

static int
shim_unlinkat(int fd, const char *name, int flags)
{
    begin();
    int result = REAL(unlinkat)(fd, name, flags);
    if (result == 0)
        record("unlink", 0, 0, locate(fd, name), "");
    return end(result);
}
EXPORT(unlinkat);

static int
shim_unlink(const char *name)
{
    return shim_unlinkat(AT_FDCWD, name, 0);
}
EXPORT(unlink);

static int
open_with(int directory, const char *name, int flags, va_list rest)
{
    if (!(flags & O_CREAT))
        return REAL(openat)(directory, name, flags);

    mode_t mode = va_arg(rest, mode_t);
    begin();
    bool is_new = faccessat(directory, name, F_OK, 0) != 0;
    int fd = REAL(openat)(directory, name, flags, mode);
    if (fd >= 0 && is_new)
        record("create", 0, 0, locate(fd, NULL), "");
    return end(fd);
}

static int
shim_openat(int directory, const char *name, int flags, ...)
{
    va_list rest;

    va_start(rest, flags);
    int fd = open_with(directory, name, flags, rest);
    va_end(rest);
    return fd;
}
EXPORT_64(openat);

static int
shim_open(const char *name, int flags, ...)
{
    va_list rest;

    va_start(rest, flags);
    int fd = open_with(AT_FDCWD, name, flags, rest);
    va_end(rest);
    return fd;
}
EXPORT_64(open);
