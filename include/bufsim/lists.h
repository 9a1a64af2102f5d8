/*
 * A list of buffers for each relation, which the server does not have. The heads are in a hash
 * table with locked partitions, and the links are in the headers. Each function takes its locks.
 */
#ifndef BUFSIM_LISTS_H
#define BUFSIM_LISTS_H

#include "bufsim/mapping.h"
#include "util/memory.h"

#define NO_HEAD UINT32_MAX

typedef struct ListHead
{
    RelationId relation;
    BufferId first; /* an empty list gives up its head */
    uint32_t next;  /* in the bucket, or among the spare heads */
} ListHead;

typedef struct Lists
{
    Partition partitions[PARTITIONS];
    Header *headers;
    uint32_t *buckets;
    uint32_t nbuckets;
    ListHead *heads; /* one for each buffer, so that they never run out */

    pthread_mutex_t spare_lock;
    uint32_t first_spare;
    uint32_t heads_used;
} Lists;

typedef VEC(BufferId) BufferIds;

MUST_USE Status lists_create(Header *headers, uint32_t nbuffers, Lists **lists);
void lists_free(Lists *lists);

void lists_add(Lists *lists, RelationId relation, BufferId buffer);
void lists_remove(Lists *lists, RelationId relation, BufferId buffer);

/* These append the buffers that are listed now; by the time they are used, some may not be. */
MUST_USE Status lists_gather_relation(Lists *lists, RelationId relation, BufferIds *buffers);
MUST_USE Status lists_gather_database(Lists *lists, uint32_t database, BufferIds *buffers);

#endif
