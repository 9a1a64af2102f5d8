/* The mapping table, from a page to its buffer: a chained hash table in locked partitions. */
#ifndef BUFSIM_MAPPING_H
#define BUFSIM_MAPPING_H

#include <pthread.h>

#include "bufsim/header.h"
#include "util/error.h"

#define PARTITIONS 128

typedef struct Partition
{
    alignas(CACHE_LINE) pthread_rwlock_t lock;
} Partition;

typedef struct MappingEntry
{
    PageTag tag;
    BufferId next;
} MappingEntry;

typedef struct Mapping
{
    Partition partitions[PARTITIONS];
    BufferId *buckets;
    uint32_t nbuckets;     /* a power of two, so that each bucket lies in one partition */
    MappingEntry *entries; /* by buffer, since a buffer leaves the table before it enters again */
} Mapping;

/* Both start from all zeros. */
MUST_USE Status mapping_create(Mapping *mapping, uint32_t nbuffers);
void mapping_free(Mapping *mapping);

/* "hash" is page_hash(tag). These need the partition's lock: shared to find, else exclusive. */
BufferId mapping_find(const Mapping *mapping, PageTag tag, uint64_t hash);
void mapping_insert(Mapping *mapping, PageTag tag, uint64_t hash, BufferId buffer);
void mapping_delete(Mapping *mapping, PageTag tag, uint64_t hash);

static inline pthread_rwlock_t *
partition_lock(Partition partitions[PARTITIONS], uint64_t hash)
{
    return &partitions[hash % PARTITIONS].lock;
}

void partitions_init(Partition partitions[PARTITIONS]);

/* The least power of two that is at least "count" and at least PARTITIONS. */
uint32_t bucket_count(uint32_t count);

/* Filled with "byte", aligned to a cache line, in huge pages if large; or NULL. For free(). */
void *table_alloc(size_t count, size_t size, int byte);

#endif
