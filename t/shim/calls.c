/* The functions that stand in front of the C library's. */
#include "shim.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#define SECTOR 512
#define DIRECT_UNIT 4096
#define AT_POSITION (-1)

static int
fail_with(int error)
{
    errno = error;
    return -1;
}

static bool
fails_on_fd(const char *kind, int fd, int64_t offset, int64_t length)
{
    Path path;

    if (!fault_watches(kind))
        return false;
    path_of_fd(&path, fd);
    return fault_check(kind, &path, offset, length) == VERDICT_FAIL;
}

bool
fails_on_name(const char *kind, int dir_fd, const char *name)
{
    Path path;

    if (!fault_watches(kind))
        return false;
    path_at(&path, dir_fd, name, false);
    return fault_check(kind, &path, 0, 0) == VERDICT_FAIL;
}

static Quota *
quota_of_fd(int fd)
{
    Path path;

    if (!quota_any())
        return NULL;
    path_of_fd(&path, fd);
    return quota_of(&path);
}

static Quota *
quota_of_name(int dir_fd, const char *name, bool follow)
{
    Path path;

    if (!quota_any())
        return NULL;
    path_at(&path, dir_fd, name, follow);
    return quota_of(&path);
}

/* How far towards "end" the file may grow. */
static int64_t
room_up_to(int fd, int64_t end)
{
    Quota *quota = quota_of_fd(fd);
    struct stat status;

    return quota && REAL(fstat)(fd, &status) == 0 ? quota_grow(quota, status.st_size, end) : end;
}

static int64_t
position_of(int fd)
{
    struct stat status;

    if ((fcntl(fd, F_GETFL) & O_APPEND) && REAL(fstat)(fd, &status) == 0)
        return status.st_size;
    return lseek(fd, 0, SEEK_CUR);
}

/* Whole sectors, as a disk would leave them; a write within one sector is all or nothing. */
static int64_t
torn_length(int64_t offset, int64_t length)
{
    int64_t end = (offset + length / 2) / SECTOR * SECTOR;

    return end > offset ? end - offset : 0;
}

/* Half, rounded up. The kernel cuts a direct transfer short only at the end of a block. */
static int64_t
short_length(int fd, int64_t length)
{
    int64_t unit = fcntl(fd, F_GETFL) & O_DIRECT ? DIRECT_UNIT : 1;
    int64_t half = ((length + 1) / 2 + unit - 1) / unit * unit;

    return half < length ? half : length;
}

static int64_t
total_length(const struct iovec *parts, int count)
{
    int64_t length = 0;

    for (int i = 0; i < count; i++)
        length += (int64_t) parts[i].iov_len;
    return length;
}

/* Returns how many parts the first "length" bytes take. */
static int
keep_prefix(const struct iovec *parts, int count, size_t length, struct iovec kept[IOV_MAX])
{
    int n = 0;

    for (; n < count && n < IOV_MAX && length > 0; n++)
    {
        kept[n] = parts[n];
        if (kept[n].iov_len > length)
            kept[n].iov_len = length;
        length -= kept[n].iov_len;
    }
    return n;
}

static ssize_t
write_prefix(int fd, const struct iovec *parts, int count, off_t offset, size_t length)
{
    struct iovec kept[IOV_MAX];
    int n = keep_prefix(parts, count, length, kept);
    bool records = record_begin();
    ssize_t written =
        offset == AT_POSITION ? REAL(writev)(fd, kept, n) : REAL(pwritev)(fd, kept, n, offset);

    if (records && written > 0)
        record_write(fd, offset == AT_POSITION ? position_of(fd) - written : offset, kept,
                     (size_t) written);
    record_end(0);
    return written;
}

static ssize_t
shim_pwritev(int fd, const struct iovec *parts, int count, off_t offset)
{
    int saved_errno = errno;
    int64_t length = total_length(parts, count);
    int64_t start;
    Verdict verdict;
    ssize_t written;
    Path path;

    /* Servers write to pipes in signal handlers, so those take the shortest way. */
    path_of_fd(&path, fd);
    if (path.text[0] == '\0' || length == 0)
        return offset == AT_POSITION ? REAL(writev)(fd, parts, count)
                                     : REAL(pwritev)(fd, parts, count, offset);

    start = offset == AT_POSITION ? position_of(fd) : offset;
    verdict = fault_check("write", &path, start, length);
    if (verdict == VERDICT_FAIL)
        return -1;
    if (verdict == VERDICT_SHORT)
        length = short_length(fd, length);
    length = room_up_to(fd, start + length) - start;
    if (length <= 0 && verdict != VERDICT_TEAR)
        return fail_with(ENOSPC);
    if (verdict == VERDICT_TEAR)
    {
        length = torn_length(start, length);
        fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) & ~O_DIRECT);
    }
    errno = saved_errno;
    written = write_prefix(fd, parts, count, offset, (size_t) length);
    if (verdict == VERDICT_TEAR)
        fault_die();
    return written;
}
EXPORT_64(pwritev);

static ssize_t
shim_writev(int fd, const struct iovec *parts, int count)
{
    return shim_pwritev(fd, parts, count, AT_POSITION);
}
EXPORT(writev);

static ssize_t
shim_pwrite(int fd, const void *bytes, size_t length, off_t offset)
{
    return shim_pwritev(fd, &(struct iovec){(void *) bytes, length}, 1, offset);
}
EXPORT_64(pwrite);

static ssize_t
shim_write(int fd, const void *bytes, size_t length)
{
    return shim_pwrite(fd, bytes, length, AT_POSITION);
}
EXPORT(write);

/* The C library's own writes cannot be caught, so a stream meets the quota here. */
static size_t
shim_fwrite(const void *items, size_t size, size_t count, FILE *stream)
{
    if (quota_of_fd(fileno(stream)))
    {
        int64_t end = ftello(stream) + (int64_t) (size * count);

        if (room_up_to(fileno(stream), end) < end)
        {
            errno = ENOSPC;
            return 0;
        }
    }
    return REAL(fwrite)(items, size, count, stream);
}
EXPORT(fwrite);

/* Returns false if the read is to fail, and may shorten it. */
static bool
may_read(int fd, off_t offset, size_t *length)
{
    Verdict verdict;
    Path path;

    if (!fault_watches("read"))
        return true;
    path_of_fd(&path, fd);
    verdict = fault_check("read", &path, offset, (int64_t) *length);
    if (verdict == VERDICT_SHORT)
        *length = (size_t) short_length(fd, (int64_t) *length);
    return verdict != VERDICT_FAIL;
}

static ssize_t
shim_pread(int fd, void *bytes, size_t length, off_t offset)
{
    return may_read(fd, offset, &length) ? REAL(pread)(fd, bytes, length, offset) : -1;
}
EXPORT_64(pread);

static ssize_t
shim_preadv(int fd, const struct iovec *parts, int count, off_t offset)
{
    size_t length = (size_t) total_length(parts, count);
    struct iovec kept[IOV_MAX];

    if (!may_read(fd, offset, &length))
        return -1;
    return REAL(preadv)(fd, kept, keep_prefix(parts, count, length, kept), offset);
}
EXPORT_64(preadv);

static ssize_t
shim_read(int fd, void *bytes, size_t length)
{
    return may_read(fd, AT_POSITION, &length) ? REAL(read)(fd, bytes, length) : -1;
}
EXPORT(read);

static struct dirent *
shim_readdir(DIR *directory)
{
    return fails_on_fd("list", dirfd(directory), 0, 0) ? NULL : REAL(readdir)(directory);
}
EXPORT_64(readdir);

static int
sync_with(int (*real_sync)(int), const char *event, int fd)
{
    if (fails_on_fd("sync", fd, 0, 0))
        return -1;
    if (record_begin())
        record_on_fd(event, fd, 0, 0);
    return record_end(getenv("SHIM_NO_SYNC") ? 0 : real_sync(fd));
}

static int
shim_fsync(int fd)
{
    return sync_with(REAL(fsync), "sync", fd);
}
EXPORT(fsync);

static int
shim_fdatasync(int fd)
{
    return sync_with(REAL(fdatasync), "sync", fd);
}
EXPORT(fdatasync);

static int
shim_syncfs(int fd)
{
    return sync_with(REAL(syncfs), "syncfs", fd);
}
EXPORT(syncfs);

/*
 * It makes nothing durable, so it is not recorded. But one that waits is told of a lost write in
 * place of the next sync, so its failure weighs as much as that one's.
 */
static int
shim_sync_file_range(int fd, off_t offset, off_t length, unsigned flags)
{
    if (fails_on_fd(flags & ~(unsigned) SYNC_FILE_RANGE_WRITE ? "sync" : "hint", fd, offset,
                    length))
        return -1;
    return getenv("SHIM_NO_SYNC") ? 0 : REAL(sync_file_range)(fd, offset, length, flags);
}
EXPORT(sync_file_range);

static int
shim_ftruncate(int fd, off_t length)
{
    if (fails_on_fd("truncate", fd, length, 0))
        return -1;
    if (room_up_to(fd, length) < length)
        return fail_with(ENOSPC);

    bool records = record_begin();
    int result = REAL(ftruncate)(fd, length);
    if (records && result == 0)
        record_on_fd("truncate", fd, length, 0);
    return record_end(result);
}
EXPORT_64(ftruncate);

static int
shim_truncate(const char *name, off_t length)
{
    int fd = REAL(open)(name, O_WRONLY | O_NONBLOCK | O_CLOEXEC);
    int result;
    int error;

    if (fd < 0)
        return -1;
    result = shim_ftruncate(fd, length);
    error = errno;
    REAL(close)(fd);
    return result == 0 ? 0 : fail_with(error);
}
EXPORT_64(truncate);

static int
shim_fallocate(int fd, int mode, off_t offset, off_t length)
{
    if (fails_on_fd("allocate", fd, offset, length))
        return -1;
    if (!(mode & FALLOC_FL_PUNCH_HOLE) && room_up_to(fd, offset + length) < offset + length)
        return fail_with(ENOSPC);

    bool records = record_begin();
    int result = REAL(fallocate)(fd, mode, offset, length);
    if (records && result == 0)
        record_fallocate(fd, mode, offset, length);
    return record_end(result);
}
EXPORT_64(fallocate);

static int
shim_posix_fallocate(int fd, off_t offset, off_t length)
{
    if (fails_on_fd("allocate", fd, offset, length))
        return errno;
    if (room_up_to(fd, offset + length) < offset + length)
        return ENOSPC;

    bool records = record_begin();
    int error = REAL(posix_fallocate)(fd, offset, length);
    if (records && error == 0)
        record_fallocate(fd, 0, offset, length);
    return record_end(error);
}
EXPORT_64(posix_fallocate);

static int
shim_renameat2(int from_fd, const char *from, int to_fd, const char *to, unsigned flags)
{
    if (fails_on_name("rename", to_fd, to))
        return -1;
    if (quota_of_name(from_fd, from, false) != quota_of_name(to_fd, to, false))
        return fail_with(EXDEV);

    bool records = record_begin();
    int result = REAL(renameat2)(from_fd, from, to_fd, to, flags);
    if (records && result == 0)
    {
        Path old_path, new_path;

        path_at(&old_path, from_fd, from, false);
        path_at(&new_path, to_fd, to, false);
        record_event(flags & RENAME_EXCHANGE ? "exchange" : "rename", &old_path, &new_path, 0, 0);
    }
    return record_end(result);
}
EXPORT(renameat2);

static int
shim_renameat(int from_fd, const char *from, int to_fd, const char *to)
{
    return shim_renameat2(from_fd, from, to_fd, to, 0);
}
EXPORT(renameat);

static int
shim_rename(const char *from, const char *to)
{
    return shim_renameat(AT_FDCWD, from, AT_FDCWD, to);
}
EXPORT(rename);

static int
shim_unlinkat(int dir_fd, const char *name, int flags)
{
    if (fails_on_name("unlink", dir_fd, name))
        return -1;

    bool records = record_begin();
    int result = REAL(unlinkat)(dir_fd, name, flags);
    if (records && result == 0)
        record_on_name("unlink", dir_fd, name);
    return record_end(result);
}
EXPORT(unlinkat);

static int
shim_unlink(const char *name)
{
    return shim_unlinkat(AT_FDCWD, name, 0);
}
EXPORT(unlink);

static int
shim_rmdir(const char *name)
{
    return shim_unlinkat(AT_FDCWD, name, AT_REMOVEDIR);
}
EXPORT(rmdir);

static int
shim_mkdirat(int dir_fd, const char *name, mode_t mode)
{
    Quota *quota = quota_of_name(dir_fd, name, false);

    if (fails_on_name("mkdir", dir_fd, name))
        return -1;
    if (quota && REAL(faccessat)(dir_fd, name, F_OK, 0) != 0 && quota_free(quota) == 0)
        return fail_with(ENOSPC);

    bool records = record_begin();
    int result = REAL(mkdirat)(dir_fd, name, mode);
    if (records && result == 0)
        record_on_name("mkdir", dir_fd, name);
    return record_end(result);
}
EXPORT(mkdirat);

static int
shim_mkdir(const char *name, mode_t mode)
{
    return shim_mkdirat(AT_FDCWD, name, mode);
}
EXPORT(mkdir);

static int
shim_symlinkat(const char *target, int dir_fd, const char *name)
{
    if (fails_on_name("symlink", dir_fd, name))
        return -1;

    bool records = record_begin();
    int result = REAL(symlinkat)(target, dir_fd, name);
    if (records && result == 0)
    {
        Path path, text;

        path_at(&path, dir_fd, name, false);
        snprintf(text.text, sizeof text.text, "%s", target);
        record_event("symlink", &path, &text, 0, 0);
    }
    return record_end(result);
}
EXPORT(symlinkat);

static int
open_with(int dir_fd, const char *name, int flags, va_list rest)
{
    mode_t mode = (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;

    if (fails_on_name(flags & (O_WRONLY | O_RDWR | O_CREAT | O_TRUNC) ? "open" : "look", dir_fd,
                      name))
        return -1;
    if (!(flags & (O_CREAT | O_TRUNC)))
        return REAL(openat)(dir_fd, name, flags, mode);

    bool records = record_begin();
    bool is_new = records && REAL(faccessat)(dir_fd, name, F_OK, 0) != 0;
    int fd = REAL(openat)(dir_fd, name, flags, mode);
    if (records && fd >= 0 && (is_new || flags & O_TRUNC))
        record_on_fd(is_new ? "create" : "truncate", fd, 0, 0);
    return record_end(fd);
}

static int
shim_openat(int dir_fd, const char *name, int flags, ...)
{
    va_list rest;
    int fd;

    va_start(rest, flags);
    fd = open_with(dir_fd, name, flags, rest);
    va_end(rest);
    return fd;
}
EXPORT_64(openat);

/* What _FORTIFY_SOURCE turns an open without a mode into. */
EXPORT_AS(openat, __openat_2);
EXPORT_AS(openat, __openat64_2);

static int
shim_open(const char *name, int flags, ...)
{
    va_list rest;
    int fd;

    va_start(rest, flags);
    fd = open_with(AT_FDCWD, name, flags, rest);
    va_end(rest);
    return fd;
}
EXPORT_64(open);
EXPORT_AS(open, __open_2);
EXPORT_AS(open, __open64_2);

static FILE *
shim_fopen(const char *name, const char *mode)
{
    bool writes = mode[0] != 'r' || mode[1] == '+' || (mode[1] != '\0' && mode[2] == '+');

    return writes && fails_on_name("open", AT_FDCWD, name) ? NULL : REAL(fopen)(name, mode);
}
EXPORT_64(fopen);

/* As on Linux, the descriptor is gone even when this fails. */
static int
shim_close(int fd)
{
    bool fails = fault_watches("close") && (fcntl(fd, F_GETFL) & O_ACCMODE) != O_RDONLY &&
                 fails_on_fd("close", fd, 0, 0);
    int error = errno;
    int result = REAL(close)(fd);

    return fails ? fail_with(error) : result;
}
EXPORT(close);

/* Each quota's tree has a device number of its own. */
static int
shim_fstatat(int dir_fd, const char *name, struct stat *status, int flags)
{
    int result =
        fails_on_name("stat", dir_fd, name) ? -1 : REAL(fstatat)(dir_fd, name, status, flags);
    bool follow = result == 0 && (!(flags & AT_SYMLINK_NOFOLLOW) || S_ISDIR(status->st_mode));
    const Quota *quota = result == 0 ? quota_of_name(dir_fd, name, follow) : NULL;

    if (quota)
        status->st_dev = quota_device(quota);
    return result;
}
EXPORT_64(fstatat);

static int
shim_stat(const char *name, struct stat *status)
{
    return shim_fstatat(AT_FDCWD, name, status, 0);
}
EXPORT_64(stat);

static int
shim_lstat(const char *name, struct stat *status)
{
    return shim_fstatat(AT_FDCWD, name, status, AT_SYMLINK_NOFOLLOW);
}
EXPORT_64(lstat);

static int
shim_fstat(int fd, struct stat *status)
{
    int result = fails_on_fd("stat", fd, 0, 0) ? -1 : REAL(fstat)(fd, status);
    const Quota *quota = result == 0 ? quota_of_fd(fd) : NULL;

    if (quota)
        status->st_dev = quota_device(quota);
    return result;
}
EXPORT_64(fstat);
