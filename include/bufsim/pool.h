/*
 * A buffer pool without page contents, built like the server's.
 *
 * Any thread may call the functions below pool_open(). None holds a lock when it returns, so the
 * order of these calls is all there is to an interleaving. Locks are taken in the order: mapping
 * partition, then a header or a list. A buffer that holds no page is on the free list, or pinned by
 * the one backend that claimed it.
 */
#ifndef BUFSIM_POOL_H
#define BUFSIM_POOL_H

#include "bufsim/lists.h"

#define LEAST_BUFFERS 16
#define MOST_BUFFERS (INT32_MAX / 2)

typedef enum PoolEvent
{
    EVENT_LOAD,
    EVENT_DIRTY,
    EVENT_WRITE,
    EVENT_EVICT
} PoolEvent;

/* Called under the header's lock. Nothing is told of pool_discard(): that is what is on trial. */
typedef void (*PoolObserver)(void *context, PoolEvent event, BufferId buffer, PageTag tag);

typedef struct Pool
{
    Mapping mapping;
    Header *headers;
    uint32_t nbuffers;
    Lists *lists; /* or NULL */
    PoolObserver observer;
    void *observer_context;

    alignas(CACHE_LINE) _Atomic uint64_t clock_hand;
    pthread_mutex_t free_lock;
    BufferId first_free;
    uint32_t nfree;
} Pool;

MUST_USE Status pool_create(uint32_t nbuffers, bool with_lists, Pool **pool);
void pool_free(Pool *pool);

/* Before pool_open(): puts a new page into an empty buffer, with a usage count, dirty or spared. */
void pool_preload(Pool *pool, BufferId buffer, PageTag tag, uint32_t state);

/* Puts the buffers that are still empty on the free list. */
void pool_open(Pool *pool);

/* Where the page is at this moment, or NO_BUFFER. */
BufferId pool_find(Pool *pool, PageTag tag);

/* The same, but pinned, and counted as used. */
BufferId pool_pin_page(Pool *pool, PageTag tag);

/* Pins the buffer if it holds a page. */
bool pool_pin_buffer(Pool *pool, BufferId buffer);
void pool_unpin(Pool *pool, BufferId buffer);

/* Pins a free buffer, or the clock sweep's victim. NO_BUFFER if a short sweep found none. */
BufferId pool_claim(Pool *pool);

/* These need a pin. */
void pool_mark_dirty(Pool *pool, BufferId buffer);
void pool_flush(Pool *pool, BufferId buffer);

/* Empties a claimed buffer. If another has pinned or dirtied it, unpins it and returns false. */
bool pool_evict(Pool *pool, BufferId buffer);

/* Puts a page into an emptied buffer. If another has loaded it, frees the buffer: false. */
bool pool_install(Pool *pool, BufferId buffer, PageTag tag);

typedef enum DiscardResult
{
    DISCARDED,
    DISCARD_PINNED,
    DISCARD_CHANGED /* it holds that page no longer */
} DiscardResult;

/* Frees the buffer without writing its page. */
DiscardResult pool_discard(Pool *pool, BufferId buffer, PageTag tag);

#endif
