/*
 * A library for LD_PRELOAD that makes file calls fail, makes the disk seem full, or records
 * changes. Environment variables steer it, and t/lib/Reltool/Shim.pm sets them. It needs a 64-bit
 * Linux.
 */
#ifndef RELTOOL_SHIM_H
#define RELTOOL_SHIM_H

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>
#include <sys/uio.h>

/* The function of that name which the shim hides. */
#define REAL(name)                                                                                 \
    (__extension__({                                                                               \
        static __typeof__(&(name)) _Atomic next;                                                   \
        if (!next)                                                                                 \
            next = (__typeof__(&(name))) dlsym(RTLD_NEXT, #name);                                  \
        (__typeof__(&(name))) next;                                                                \
    }))

/* Exports shim_NAME under the C library's name, whatever its headers have renamed that to. */
#define EXPORT_AS(name, symbol)                                                                    \
    extern __typeof__(shim_##name) export_##symbol __asm__(#symbol)                                \
        __attribute__((alias("shim_" #name), visibility("default")))
#define EXPORT(name) EXPORT_AS(name, name)
#define EXPORT_64(name)                                                                            \
    EXPORT_AS(name, name);                                                                         \
    EXPORT_AS(name, name##64)

#define QUOTA_BLOCK 4096

/* Children inherit the library. SHIM_PROGRAM keeps all but the quotas from them. */
static inline bool
is_chosen_program(void)
{
    const char *program = getenv("SHIM_PROGRAM");

    return !program || strcmp(program, program_invocation_short_name) == 0;
}

/* getpid() may be told to lie. */
pid_t true_pid(void);

/* An absolute path without links in its directories; empty if there is none. */
typedef struct Path
{
    char text[PATH_MAX];
} Path;

/* Of a regular file or directory. The standard streams have none, so they are left alone. */
void path_of_fd(Path *path, int fd);
void path_at(Path *path, int dir_fd, const char *name, bool follow);

typedef enum Verdict
{
    VERDICT_PASS,
    VERDICT_FAIL,  /* return an error; errno is set */
    VERDICT_SHORT, /* transfer half */
    VERDICT_TEAR   /* write half, then call fault_die() */
} Verdict;

/* Whether calls of this kind are counted. */
bool fault_watches(const char *kind);

/* Counts and logs a call, and decides its fate. May not return. */
Verdict fault_check(const char *kind, const Path *path, int64_t offset, int64_t length);
void fault_die(void);

/* Counts a call on a name, if its kind is watched. Sets errno if it is to fail. */
bool fails_on_name(const char *kind, int dir_fd, const char *name);

/* A directory tree that acts as a file system of its own. */
typedef struct Quota Quota;

bool quota_any(void);

/* The innermost tree that holds the path, or NULL. */
Quota *quota_of(const Path *path);

/* Reserves room for a file to grow from "size" towards "end". Returns how far it may. */
int64_t quota_grow(Quota *quota, int64_t size, int64_t end);

/* Files may have changed. */
void quota_note_change(void);

int64_t quota_limit(const Quota *quota);
int64_t quota_free(Quota *quota);
dev_t quota_device(const Quota *quota);

/*
 * A call that changes files stands between these two, so that the record has the true order of all
 * threads. Events may be recorded only if the first returns true. The second returns its argument.
 */
bool record_begin(void);
int record_end(int result);

void record_event(const char *kind, const Path *path, const Path *new_path, int64_t offset,
                  int64_t length);
void record_on_fd(const char *kind, int fd, int64_t offset, int64_t length);
void record_on_name(const char *kind, int dir_fd, const char *name);
void record_write(int fd, int64_t offset, const struct iovec *parts, size_t length);
void record_fallocate(int fd, int mode, int64_t offset, int64_t length);

#endif
