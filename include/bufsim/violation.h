/* Broken invariants. */
#ifndef BUFSIM_VIOLATION_H
#define BUFSIM_VIOLATION_H

#include <stddef.h>

#include "bufsim/tag.h"

#define VIOLATIONS_KEPT 5

typedef enum ViolationKind
{
    VIOLATION_PAGE_REMAINS,
    VIOLATION_PAGE_LOST,
    VIOLATION_DROPPED_PAGE_WRITTEN,
    VIOLATION_CHANGE_LOST,
    VIOLATION_UNKNOWN_PAGE,
    VIOLATION_MAPPING,
    VIOLATION_LISTS,
    VIOLATION_FREE_LIST,
    VIOLATION_PIN
} ViolationKind;

typedef struct Violation
{
    ViolationKind kind;
    BufferId buffer;
    bool local;
    PageTag tag;
    size_t operation; /* from 1; 0 before the first */
} Violation;

/* All zeros is none. */
typedef struct Violations
{
    uint64_t count;
    Violation first[VIOLATIONS_KEPT];
} Violations;

/* Such as "page-lost". */
const char *violation_name(ViolationKind kind);

/* What is wrong, to follow "buffer 12 ", with the page left for the caller to name. */
const char *violation_text(ViolationKind kind);

#endif
