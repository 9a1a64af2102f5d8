/*
 * An Error and its texts lie in one allocation, and never change: a new detail or hint makes a new
 * Error. So one free() ends it, and running out of memory halfway leaves nothing half made.
 */
#include "util/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/assert.h"
#include "util/memory.h"

static const Error out_of_memory = {
    .kind = ERR_NO_MEMORY, .os_error = ENOMEM, .message = "out of memory"};

/* Frees "old" only afterwards, since the new texts may point into it. */
static Status
rebuild(Status old, Error fields)
{
    const char **texts[] = {&fields.message, &fields.detail, &fields.hint,
                            &fields.damage.place.path, &fields.damage.cause.path};
    size_t size = sizeof(Error);

    for (size_t i = 0; i < lengthof(texts); i++)
        size += *texts[i] ? strlen(*texts[i]) + 1 : 0;

    Error *error = fields.message ? malloc(size) : NULL;
    if (error)
    {
        char *next = (char *) (error + 1);

        for (size_t i = 0; i < lengthof(texts); i++)
        {
            if (!*texts[i])
                continue;
            size_t length = strlen(*texts[i]) + 1;
            *texts[i] = memcpy(next, *texts[i], length);
            next += length;
        }
        *error = fields;
    }
    error_free(old);
    return error ? error : &out_of_memory;
}

/* Sets "text" to the formatted arguments, or to NULL without memory. */
#define FORMAT_ARGUMENTS(text, format)                                                             \
    do                                                                                             \
    {                                                                                              \
        va_list args;                                                                              \
        va_start(args, format);                                                                    \
        if (vasprintf(&(text), format, args) < 0)                                                  \
            (text) = NULL;                                                                         \
        va_end(args);                                                                              \
    } while (0)

static Status
with_prefix(Status error, const char *prefix)
{
    Error fields = *error;
    char *message;

    if (!prefix || asprintf(&message, "%s: %s", prefix, error->message) < 0)
        return error;
    fields.message = message;
    error = rebuild(error, fields);
    free(message);
    return error;
}

Status
fail(ErrorKind kind, const char *format, ...)
{
    char *text;

    FORMAT_ARGUMENTS(text, format);
    Status error = rebuild(OK, (Error){.kind = kind, .message = text});
    free(text);
    return error;
}

Status
fail_errno(ErrorKind kind, const char *format, ...)
{
    int os_error = errno;
    char *text;

    FORMAT_ARGUMENTS(text, format);
    Error reason = {.kind = os_error == ENOMEM ? ERR_NO_MEMORY : kind,
                    .os_error = os_error,
                    .message = strerror(os_error)};
    Status error = with_prefix(rebuild(OK, reason), text);
    free(text);
    return error;
}

Status
fail_no_memory(void)
{
    return &out_of_memory;
}

Status
fail_damage(DamageCode code, const char *format, ...)
{
    char *text;

    FORMAT_ARGUMENTS(text, format);
    Status error = rebuild(OK, (Error){.kind = ERR_DAMAGE, .message = text, .damage.code = code});
    free(text);
    return error;
}

Status
fail_item(DamageCode code, OffsetNumber offset, const char *format, ...)
{
    char *text;

    FORMAT_ARGUMENTS(text, format);
    Status error = rebuild(
        OK,
        (Error){.kind = ERR_DAMAGE, .message = text, .damage = {.code = code, .offset = offset}});
    free(text);
    return error;
}

Status
with_detail(Status error, const char *format, ...)
{
    Assert(error != OK);

    Error fields = *error;
    char *text;

    FORMAT_ARGUMENTS(text, format);
    fields.detail = text;
    error = rebuild(error, fields);
    free(text);
    return error;
}

Status
with_hint(Status error, const char *format, ...)
{
    Assert(error != OK);

    Error fields = *error;
    char *text;

    FORMAT_ARGUMENTS(text, format);
    fields.hint = text;
    error = rebuild(error, fields);
    free(text);
    return error;
}

Status
with_kind(Status error, ErrorKind kind)
{
    Assert(error != OK);

    Error fields = *error;

    if (error->kind == ERR_NO_MEMORY)
        return error;
    fields.kind = kind;
    return rebuild(error, fields);
}

Status
with_code(Status error, const char *code)
{
    Assert(error != OK);

    Error fields = *error;

    if (error->kind == ERR_NO_MEMORY)
        return error;
    fields.code = code;
    return rebuild(error, fields);
}

Status
in_context(Status status, const char *format, ...)
{
    char *text;

    if (status == OK)
        return OK;
    FORMAT_ARGUMENTS(text, format);
    status = with_prefix(status, text);
    free(text);
    return status;
}

static Status
with_damage(Status error, Damage damage)
{
    Error fields = *error;

    fields.damage = damage;
    return rebuild(error, fields);
}

Status
with_place(Status status, const char *path, BlockNumber block)
{
    if (status == OK)
        return OK;

    Damage damage = status->damage;

    /* Code that reads a file may know its name, and only the caller which block was meant. */
    if (damage.place.path &&
        (damage.place.block != INVALID_BLOCK || strcmp(damage.place.path, path) != 0))
        return status;
    damage.place = (FilePlace){path, block};
    return with_damage(status, damage);
}

Status
with_offset(Status status, OffsetNumber offset)
{
    if (status == OK || status->damage.offset != 0 || status->damage.place.path)
        return status;

    Damage damage = status->damage;
    damage.offset = offset;
    return with_damage(status, damage);
}

Status
with_column(Status status, unsigned column)
{
    if (status == OK)
        return OK;

    Damage damage = status->damage;
    damage.column = column;
    return with_damage(status, damage);
}

Status
with_clue(Status status, Clue clue)
{
    if (status == OK)
        return OK;

    Damage damage = status->damage;
    damage.clue = clue;
    return with_damage(status, damage);
}

Status
with_target(Status status, Tid target)
{
    if (status == OK)
        return OK;

    Damage damage = status->damage;
    damage.target = target;
    return with_damage(status, damage);
}

Status
as_reported(Status status)
{
    if (status == OK)
        return OK;

    Damage damage = status->damage;
    damage.reported = true;
    return with_damage(status, damage);
}

Status
with_cause(Status status, const char *path, BlockNumber block)
{
    return status == OK
               ? OK
               : with_damage(status, (Damage){.code = status->damage.code, .cause = {path, block}});
}

const char *
damage_code_name(DamageCode code)
{
#define AS_NAME(code, name) [code] = (name),
    static const char *const names[] = {DAMAGE_CODES(AS_NAME)};
#undef AS_NAME

    Assert(code < DAMAGE_CODE_COUNT);
    return names[code];
}

Status
first_error(Status first, Status second)
{
    if (first == OK)
        return second;
    error_free(second);
    return first;
}

Status
error_copy(Status error)
{
    return rebuild(OK, *error);
}

void
error_free(Status status)
{
    if (status != &out_of_memory)
        free((void *) status);
}

bool
error_is_disk_full(Status status)
{
    return status != OK && (status->os_error == ENOSPC || status->os_error == EDQUOT);
}

bool
is_system_fault(int os_error)
{
    return os_error == EIO || os_error == EUCLEAN || os_error == EBADMSG || os_error == ESTALE ||
           os_error == ENOTCONN || os_error == ETIMEDOUT || os_error == EMFILE ||
           os_error == ENFILE || os_error == ENOMEM;
}

int
error_system_fault(Status status)
{
    return status != OK && is_system_fault(status->os_error) ? status->os_error : 0;
}

Status
error_keep_system_fault(Status status)
{
    if (error_system_fault(status) || (status != OK && status->kind == ERR_NO_MEMORY))
        return status;
    error_free(status);
    return OK;
}

bool
error_is_local(Status status)
{
    return status != OK && (status->kind == ERR_DAMAGE || status->kind == ERR_UNSUPPORTED ||
                            status->kind == ERR_READ);
}

Status
error_forgive_local(Status status)
{
    if (!error_is_local(status))
        return status;
    error_free(status);
    return OK;
}
