/* The file system that a directory lies on. */
#ifndef STORAGE_DISK_H
#define STORAGE_DISK_H

#include <stdint.h>
#include <sys/types.h>

#include "util/error.h"

typedef struct Disk
{
    dev_t device;
    uint64_t free_bytes; /* for a user other than root */
    uint32_t type;       /* as statfs() gives it */
    bool in_memory;
} Disk;

/* "at" and "directory" are as for openat(). */
MUST_USE Status disk_measure(int at, const char *directory, Disk *disk);

#endif
