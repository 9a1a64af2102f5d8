/* The syntax of the server's configuration files, of its command line, and of their values. */
#ifndef FORMAT_CONFIG_H
#define FORMAT_CONFIG_H

#include "util/memory.h"

typedef struct ConfigEntry
{
    const char *name;
    const char *value; /* without quotes and escapes */
} ConfigEntry;

typedef VEC(ConfigEntry) ConfigEntries;

/*
 * Appends the entries of a file, include directives too, with their strings in the arena. A
 * malformed line is passed over; *bad_line is the first of them, from 1, or 0 if there is none.
 */
MUST_USE Status config_parse_file(const char *text, size_t length, Arena *arena,
                                  ConfigEntries *entries, size_t *bad_line);

/* The name under which config_parse_options() gives the argument of -D. No setting has it. */
#define CONFIG_DIRECTORY_OPTION "-D"

/* Likewise for the settings on the command line that postmaster.opts records. */
MUST_USE Status config_parse_options(const char *text, size_t length, Arena *arena,
                                     ConfigEntries *entries);

/* These return false, and leave *value alone, for a text that the server would reject. */
bool config_parse_bool(const char *text, bool *value);

/*
 * A bare number, and the result, count "bytes" bytes or "microseconds" microseconds. At most one
 * of them is not 0; if both are, no unit is allowed.
 */
bool config_parse_integer(const char *text, int64_t bytes, int64_t microseconds, int64_t *value);

#endif
