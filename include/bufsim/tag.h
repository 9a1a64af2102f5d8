/* What names a page in the simulated pool. */
#ifndef BUFSIM_TAG_H
#define BUFSIM_TAG_H

#include <stdbool.h>
#include <stdint.h>

#include "util/tid.h"

/* The forks, numbered as the server numbers them. */
enum
{
    SIM_MAIN,
    SIM_FSM,
    SIM_VM,
    SIM_INIT,
    SIM_FORKS
};

#define SIM_DEFAULT_TABLESPACE 1663
#define SIM_GLOBAL_TABLESPACE 1664

/* From 0. Reports add 1, as pg_buffercache does. */
typedef uint32_t BufferId;

#define NO_BUFFER UINT32_MAX

typedef struct RelationId
{
    uint32_t tablespace;
    uint32_t database;
    uint32_t filenode;
} RelationId;

typedef struct PageTag
{
    RelationId relation;
    uint32_t fork;
    BlockNumber block;
} PageTag;

static inline bool
same_relation(RelationId a, RelationId b)
{
    return a.filenode == b.filenode && a.database == b.database && a.tablespace == b.tablespace;
}

static inline bool
same_page(PageTag a, PageTag b)
{
    return a.block == b.block && a.fork == b.fork && same_relation(a.relation, b.relation);
}

static inline int
compare_numbers(uint64_t a, uint64_t b)
{
    return (a > b) - (a < b);
}

/* For qsort and bsearch, on anything that starts with a RelationId. */
static inline int
compare_relations(const void *left, const void *right)
{
    const RelationId *a = left;
    const RelationId *b = right;

    if (a->filenode != b->filenode)
        return compare_numbers(a->filenode, b->filenode);
    return a->database != b->database ? compare_numbers(a->database, b->database)
                                      : compare_numbers(a->tablespace, b->tablespace);
}

/* SplitMix64's finalizer. */
static inline uint64_t
scramble(uint64_t value)
{
    value = (value ^ value >> 30) * UINT64_C(0xBF58476D1CE4E5B9);
    value = (value ^ value >> 27) * UINT64_C(0x94D049BB133111EB);
    return value ^ value >> 31;
}

static inline uint64_t
relation_hash(RelationId relation)
{
    return scramble(((uint64_t) relation.database << 32 | relation.filenode) +
                    relation.tablespace * UINT64_C(0x9E3779B97F4A7C15));
}

static inline uint64_t
page_hash(PageTag tag)
{
    return scramble(relation_hash(tag.relation) + ((uint64_t) tag.fork << 32 | tag.block));
}

/* "main", "fsm", "vm" or "init". */
const char *sim_fork_name(uint32_t fork);

#endif
