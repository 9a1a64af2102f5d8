/* Text for a shell or for SQL. Results live in the arena, and are NULL if memory ran out. */
#ifndef UTIL_SHELL_H
#define UTIL_SHELL_H

#include "util/memory.h"

/* Puts "escaped" for each "mark", and marks around it all if "enclose". Passes on a NULL. */
const char *escape_marks(Arena *arena, const char *text, char mark, const char *escaped,
                         bool enclose);

/* Whether a shell takes it as it is, within quotes or without. */
bool shell_is_plain(const char *text);

/* The text itself if it is plain. */
const char *shell_word(Arena *arena, const char *text);

#endif
