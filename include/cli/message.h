/* Messages on stderr, in PostgreSQL's form. Any bytes are made safe for a terminal. */
#ifndef CLI_MESSAGE_H
#define CLI_MESSAGE_H

#include <stdarg.h>

#include "util/error.h"

typedef enum Level
{
    LEVEL_ERROR,
    LEVEL_WARNING,
    LEVEL_DETAIL,
    LEVEL_HINT
} Level;

/* "pg_reltool: warning: ...", and a newline. */
PRINTF_LIKE(2, 3) void message(Level level, const char *format, ...);
PRINTF_LIKE(2, 0) void vmessage(Level level, const char *format, va_list args);

/* With its detail and hint. The error stays the caller's. */
void message_error(Level level, Status error);

/* Whether PG_COLOR asks for colours on this file descriptor. */
bool colors_wanted(int fd);

#endif
