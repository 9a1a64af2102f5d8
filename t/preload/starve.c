/*
 * A library for LD_PRELOAD that withholds memory and threads. Request number STARVE_AT fails, and
 * with STARVE_PERSIST all later ones too. At exit the number of requests is written to the file
 * STARVE_COUNT, and the place of each is appended to the file STARVE_PLACES. It stands apart from
 * t/shim, so that other tests keep their allocator to themselves.
 */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../shim/place.h"
#include "../shim/shim.h"

static struct
{
    bool is_on;
    bool persists;
    long at;
    const char *places;
    _Atomic long requests;
} starve;

static _Thread_local bool is_spared __attribute__((tls_model("initial-exec")));

__attribute__((constructor)) static void
configure(void)
{
    const char *at = getenv("STARVE_AT");

    starve.at = at ? strtol(at, NULL, 10) : 0;
    starve.persists = getenv("STARVE_PERSIST") != NULL;
    starve.places = getenv("STARVE_PLACES");
    starve.is_on = is_chosen_program();
}

__attribute__((destructor)) static void
report(void)
{
    const char *path = getenv("STARVE_COUNT");

    if (!starve.is_on || !path)
        return;
    starve.is_on = false;

    int fd = REAL(open)(path, O_WRONLY | O_TRUNC | O_CLOEXEC);
    if (fd < 0 || dprintf(fd, "%ld", (long) starve.requests) < 0 || close(fd) != 0)
        abort();
}

/* The file is not kept open, since the program may close descriptors that it does not know. */
static void
log_place(void)
{
    is_spared = true;

    int fd = REAL(open)(starve.places, O_WRONLY | O_APPEND | O_CLOEXEC);
    if (fd < 0 || dprintf(fd, "%" PRIx64 "\n", place_of_call()) < 0 || close(fd) != 0)
        abort();
    is_spared = false;
}

static bool
is_denied(void)
{
    if (!starve.is_on || is_spared)
        return false;

    long request = ++starve.requests;
    if (starve.places)
        log_place();
    if (starve.at == 0 || request < starve.at || (request > starve.at && !starve.persists))
        return false;
    errno = ENOMEM;
    return true;
}

static void *
shim_malloc(size_t size)
{
    return is_denied() ? NULL : REAL(malloc)(size);
}
EXPORT(malloc);

static void *
shim_calloc(size_t count, size_t size)
{
    return is_denied() ? NULL : REAL(calloc)(count, size);
}
EXPORT(calloc);

static void *
shim_realloc(void *old, size_t size)
{
    return is_denied() ? NULL : REAL(realloc)(old, size);
}
EXPORT(realloc);

static void *
shim_aligned_alloc(size_t alignment, size_t size)
{
    return is_denied() ? NULL : REAL(aligned_alloc)(alignment, size);
}
EXPORT(aligned_alloc);

static int
shim_posix_memalign(void **memory, size_t alignment, size_t size)
{
    return is_denied() ? ENOMEM : REAL(posix_memalign)(memory, alignment, size);
}
EXPORT(posix_memalign);

static int
shim_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*start)(void *),
                    void *argument)
{
    return is_denied() ? EAGAIN : REAL(pthread_create)(thread, attributes, start, argument);
}
EXPORT(pthread_create);

/* A sanitizer calls this as it sets up each thread, and gives up if it lacks memory there. */
static int
shim_pthread_getattr_np(pthread_t thread, pthread_attr_t *attributes)
{
    is_spared = true;

    int result = REAL(pthread_getattr_np)(thread, attributes);

    is_spared = false;
    return result;
}
EXPORT(pthread_getattr_np);

/* glibc 2.36 crashes if it lacks memory while it reads nsswitch.conf. */
static struct passwd *
shim_getpwuid(uid_t user)
{
    is_spared = true;

    struct passwd *entry = REAL(getpwuid)(user);

    is_spared = false;
    return entry;
}
EXPORT(getpwuid);
