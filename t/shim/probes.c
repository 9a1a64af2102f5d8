/* The look-ups that are neither a stat() nor an open(). */
#include "shim.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

static int
shim_faccessat(int dir_fd, const char *name, int mode, int flags)
{
    return fails_on_name("probe", dir_fd, name) ? -1 : REAL(faccessat)(dir_fd, name, mode, flags);
}
EXPORT(faccessat);

static int
shim_access(const char *name, int mode)
{
    return shim_faccessat(AT_FDCWD, name, mode, 0);
}
EXPORT(access);

static int
shim_statx(int dir_fd, const char *name, int flags, unsigned mask, struct statx *status)
{
    return fails_on_name("probe", dir_fd, name) ? -1
                                                : REAL(statx)(dir_fd, name, flags, mask, status);
}
EXPORT(statx);

static char *
shim_realpath(const char *name, char *resolved)
{
    return fails_on_name("probe", AT_FDCWD, name) ? NULL : REAL(realpath)(name, resolved);
}
EXPORT(realpath);
