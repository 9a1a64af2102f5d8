/*
 * Errors as values.
 *
 * A function that can fail returns a Status: OK, or an Error that the caller now owns and must
 * return, or pass to error_free(). Making an error never fails: without memory it becomes the
 * shared out-of-memory error, which every function here accepts.
 *
 * The texts follow PostgreSQL's style: the message is a lower-case phrase, and detail and hint
 * are whole sentences. They may hold any bytes of a name; cli/ makes them safe to print.
 */
#ifndef UTIL_ERROR_H
#define UTIL_ERROR_H

#include <stdbool.h>
#include <stddef.h>

#include "util/damage.h"

#define PRINTF_LIKE(format_at, args_at) __attribute__((format(printf, format_at, args_at)))
#define MUST_USE __attribute__((warn_unused_result))
#define NEVER_NULL __attribute__((returns_nonnull))

typedef enum ErrorKind
{
    ERR_USAGE,       /* the user's options or files are wrong */
    ERR_REFUSED,     /* it cannot be proven safe to go on */
    ERR_DAMAGE,      /* bytes on disk contradict their format or each other */
    ERR_UNSUPPORTED, /* sound, but not something this program knows */
    ERR_READ,        /* an open, stat or read failed */
    ERR_WRITE,       /* a write, sync, truncate, rename or unlink failed */
    ERR_NO_MEMORY,
    ERR_STOPPED /* a signal or the time limit asked for an early end */
} ErrorKind;

typedef struct Error
{
    ErrorKind kind;
    int os_error; /* errno, or 0 */
    const char *message;
    const char *detail; /* or NULL */
    const char *hint;   /* or NULL */
    const char *code;   /* a word that says more than the kind, and lives for ever; or NULL */
    Damage damage;      /* the code of an ERR_DAMAGE, and the place of any error */
} Error;

typedef const Error *Status;

#define OK ((Status) NULL)

#define TRY(call)                                                                                  \
    do                                                                                             \
    {                                                                                              \
        Status try_status = (call);                                                                \
        if (try_status != OK)                                                                      \
            return try_status;                                                                     \
    } while (0)

MUST_USE NEVER_NULL PRINTF_LIKE(2, 3) Status fail(ErrorKind kind, const char *format, ...);

/* Appends ": " and the text of the current errno. ENOMEM becomes ERR_NO_MEMORY. */
MUST_USE NEVER_NULL PRINTF_LIKE(2, 3) Status fail_errno(ErrorKind kind, const char *format, ...);

MUST_USE NEVER_NULL Status fail_no_memory(void);

/* An ERR_DAMAGE with its code; and one that lies in an item of a page. */
MUST_USE NEVER_NULL PRINTF_LIKE(2, 3) Status fail_damage(DamageCode code, const char *format, ...);
MUST_USE NEVER_NULL PRINTF_LIKE(3, 4) Status
    fail_item(DamageCode code, OffsetNumber offset, const char *format, ...);

/* Each takes over an error, which must not be OK, and returns it changed. */
MUST_USE NEVER_NULL PRINTF_LIKE(2, 3) Status with_detail(Status error, const char *format, ...);
MUST_USE NEVER_NULL PRINTF_LIKE(2, 3) Status with_hint(Status error, const char *format, ...);
MUST_USE NEVER_NULL Status with_kind(Status error, ErrorKind kind);
MUST_USE NEVER_NULL Status with_code(Status error, const char *code);

/* Puts "context: " before the message. OK stays OK. */
MUST_USE PRINTF_LIKE(2, 3) Status in_context(Status status, const char *format, ...);

/*
 * Each adds to an error's Damage on its way up, and leaves the message alone. OK stays OK. The
 * first to say where it lies knew best, so a file or an offset that is there already stays.
 */
MUST_USE Status with_place(Status status, const char *path, BlockNumber block);
MUST_USE Status with_offset(Status status, OffsetNumber offset);
MUST_USE Status with_column(Status status, unsigned column);
MUST_USE Status with_target(Status status, Tid target);
MUST_USE Status with_clue(Status status, Clue clue);
MUST_USE Status as_reported(Status status);

/* Blames another file than the one being checked. The place is left for the callers to say. */
MUST_USE Status with_cause(Status status, const char *path, BlockNumber block);

/* The first that is an error; the other is freed. For clean-up after a failure. */
MUST_USE Status first_error(Status first, Status second);

MUST_USE NEVER_NULL Status error_copy(Status error);
void error_free(Status status);

/* ENOSPC or EDQUOT. */
bool error_is_disk_full(Status status);

/*
 * Whether a call has failed because of the disk, the network or this process. Such an errno tells
 * nothing about the path, so a look-up that gets it has no answer.
 */
bool is_system_fault(int os_error);

/* The errno of an error that has such a cause; otherwise 0, also for OK. */
int error_system_fault(Status status);

#define SYSTEM_FAULT_HINT "If a file system has failed, repair or unmount it."

/* Returns such an error, and a lack of memory. Frees any other, and returns OK. */
Status error_keep_system_fault(Status status);

/* Whether the trouble lies in what was being read, so that work on other things can go on. */
bool error_is_local(Status status);

/* Frees such an error and returns OK. Any other status is returned as it is. */
Status error_forgive_local(Status status);

#endif
