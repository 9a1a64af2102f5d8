#include "storage/disk.h"

#include <sys/vfs.h>

#include "storage/file.h"

#define TMPFS_TYPE 0x01021994
#define RAMFS_TYPE 0x858458F6

Status
disk_measure(int at, const char *directory, Disk *disk)
{
    struct statfs system;
    struct stat info;
    Status status = OK;
    int fd;

    *disk = (Disk){0};
    TRY(directory_open(at, directory, &fd));
    if (fstatfs(fd, &system) != 0 || fstat(fd, &info) != 0)
        status = fail_errno(ERR_READ, "could not measure free space in \"%s\"", directory);
    else
        *disk = (Disk){.device = info.st_dev,
                       .free_bytes = (uint64_t) system.f_bavail * (uint64_t) system.f_bsize,
                       .type = (uint32_t) system.f_type,
                       .in_memory = (uint32_t) system.f_type == TMPFS_TYPE ||
                                    (uint32_t) system.f_type == RAMFS_TYPE};
    file_close(fd);
    return status;
}
