/* Forks named by their files, as pg_relation_filepath() names them. */
#ifndef BUFSIM_PATH_H
#define BUFSIM_PATH_H

#include "bufsim/tag.h"
#include "util/error.h"

typedef struct ForkPath
{
    char text[64];
} ForkPath;

/* "base/5/16384_fsm". A tablespace's version directory is not known here, and is left out. */
ForkPath fork_path(RelationId relation, uint32_t fork);

/* Reads "PATH:BLOCK", with or without that directory. */
MUST_USE Status parse_page_path(const char *text, PageTag *tag);

#endif
