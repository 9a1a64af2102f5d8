/* The patterns that choose relations, as the user typed them. */
#ifndef CATALOG_SELECTION_H
#define CATALOG_SELECTION_H

#include "util/memory.h"

typedef enum PatternKind
{
    PATTERN_DATABASE,
    PATTERN_SCHEMA,
    PATTERN_TABLE
} PatternKind;

typedef struct Pattern
{
    PatternKind kind;
    bool exclude;
    const char *text;
} Pattern;

/* An empty one takes everything. */
typedef VEC(Pattern) Selection;

#endif
