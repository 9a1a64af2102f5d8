/*
 * A library for LD_PRELOAD that withholds memory or descriptors. STARVE is "memory" or
 * "descriptors"; request number STARVE_AT fails, and with STARVE_PERSIST all later ones too. At
 * exit the number of requests is written to the file STARVE_COUNT.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../shim/shim.h"

static struct
{
    bool memory;
    bool descriptors;
    bool persists;
    long at;
    _Atomic long requests;
} starve;

__attribute__((constructor)) static void
configure(void)
{
    const char *what = getenv("STARVE");
    const char *at = getenv("STARVE_AT");

    starve.at = at ? strtol(at, NULL, 10) : 0;
    starve.persists = getenv("STARVE_PERSIST") != NULL;
    starve.memory = what && strcmp(what, "memory") == 0;
    starve.descriptors = what && strcmp(what, "descriptors") == 0;
}

__attribute__((destructor)) static void
report(void)
{
    const char *path = getenv("STARVE_COUNT");

    starve.memory = starve.descriptors = false;
    if (!path)
        return;

    int fd = REAL(open)(path, O_WRONLY | O_TRUNC | O_CLOEXEC);
    if (fd < 0 || dprintf(fd, "%ld", (long) starve.requests) < 0 || close(fd) != 0)
        abort();
}

static bool
is_denied(bool watched, int error)
{
    if (!watched)
        return false;

    long request = ++starve.requests;
    if (starve.at == 0 || request < starve.at || (request > starve.at && !starve.persists))
        return false;
    errno = error;
    return true;
}

static void *
shim_malloc(size_t size)
{
    return is_denied(starve.memory, ENOMEM) ? NULL : REAL(malloc)(size);
}
EXPORT(malloc);

static void *
shim_calloc(size_t count, size_t size)
{
    return is_denied(starve.memory, ENOMEM) ? NULL : REAL(calloc)(count, size);
}
EXPORT(calloc);

static void *
shim_realloc(void *old, size_t size)
{
    return is_denied(starve.memory, ENOMEM) ? NULL : REAL(realloc)(old, size);
}
EXPORT(realloc);

static void *
shim_aligned_alloc(size_t alignment, size_t size)
{
    return is_denied(starve.memory, ENOMEM) ? NULL : REAL(aligned_alloc)(alignment, size);
}
EXPORT(aligned_alloc);

static int
open_with(int directory, const char *name, int flags, va_list rest)
{
    mode_t mode = flags & O_CREAT ? va_arg(rest, mode_t) : 0;

    return is_denied(starve.descriptors, EMFILE) ? -1 : REAL(openat)(directory, name, flags, mode);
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
EXPORT_AS(openat, __openat64_2);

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
