/*
 * Asks the kernel, by trying to take a lease, whether a file is open. That sees a server in any
 * container, which neither its PID nor /proc does.
 */
#include "lease.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/vfs.h>

#include "storage/disk.h"
#include "storage/file.h"

static bool
is_shared_type(uint32_t type)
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

    for (size_t i = 0; i < lengthof(shared); i++)
    {
        if (type == shared[i])
            return true;
    }
    return false;
}

bool
storage_may_be_shared(const Cluster *cluster, const char *directory)
{
    Disk disk;
    Status status = disk_measure(cluster->storage.directory, directory, &disk);
    bool may = status != OK || is_shared_type(disk.type);

    error_free(status);
    return may;
}

typedef struct Probe
{
    const char *directory;
    unsigned depth;
    Openers openers;
    OpenFile *found;
} Probe;

static void
note_failure(OpenFile *found, Status status)
{
    int fault = error_system_fault(status);

    if (fault)
        found->fault = fault;
    error_free(status);
}

static Status probe_entry(void *context, int directory, const char *name);

static void
probe_below(const Probe *probe, int directory, const char *name)
{
    char path[PATH_MAX];
    Probe below = {path, probe->depth - 1, probe->openers, probe->found};

    snprintf(path, sizeof(path), "%s/%s", probe->directory, name);
    note_failure(probe->found, directory_each(directory, name, probe_entry, &below));
}

/*
 * The kernel grants a read lease only on a file that nobody has open for writing, and a write lease
 * only on one that nobody else has open at all.
 */
static Status
probe_entry(void *context, int directory, const char *name)
{
    const Probe *probe = context;
    OpenFile *found = probe->found;
    int fd;

    if (found->path[0])
        return OK;

    Status status = file_open(directory, name, &fd, NULL);
    if (status != OK)
    {
        note_failure(found, status);
        if (probe->depth > 0)
            probe_below(probe, directory, name);
        return OK;
    }
    /* Breaking a lease signals its holder, and the usual SIGIO would end this process. */
    if (fcntl(fd, F_SETSIG, SIGURG) == 0 &&
        fcntl(fd, F_SETLEASE, probe->openers == WRITERS ? F_RDLCK : F_WRLCK) == 0)
        found->would_show = true;
    else if (errno == EAGAIN)
        snprintf(found->path, sizeof(found->path), "%s/%s", probe->directory, name);
    file_close(fd);
    return OK;
}

void
lease_find_open_file(const Cluster *cluster, const char *directory, unsigned depth, Openers openers,
                     OpenFile *found)
{
    Probe probe = {directory, depth, openers, found};
    Disk disk;
    Status status = disk_measure(cluster->storage.directory, directory, &disk);

    *found = (OpenFile){0};
    if (status == OK && !is_shared_type(disk.type))
        status = directory_each(cluster->storage.directory, directory, probe_entry, &probe);
    found->would_show &= status == OK;
    note_failure(found, status);
}

void
lease_probe_file(const Cluster *cluster, const char *path, Openers openers, OpenFile *found)
{
    struct statfs system;
    int fd = openat(cluster->storage.directory, path, O_PATH | O_CLOEXEC);
    bool is_measured = fd >= 0 && fstatfs(fd, &system) == 0;

    *found = (OpenFile){.fault = !is_measured && is_system_fault(errno) ? errno : 0};
    file_close(fd);
    if (is_measured && !is_shared_type((uint32_t) system.f_type))
        error_free(probe_entry(&(Probe){".", 0, openers, found}, cluster->storage.directory, path));
    if (found->path[0])
        snprintf(found->path, sizeof(found->path), "%s", path);
}
