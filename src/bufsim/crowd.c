#include "bufsim/crowd.h"

#include <errno.h>

#include "bufsim/backend.h"
#include "util/units.h"

#define LEAST_ACTIONS 32

/* A round cannot wait for a thread that has no core, or a busy machine would take for ever. */
#define MOST_WAIT_SECONDS 200e-6

typedef struct Member
{
    alignas(CACHE_LINE) Backend backend;
    Crowd *crowd;
    pthread_t thread;
    uint64_t actions;
} Member;

struct Crowd
{
    pthread_mutex_t lock;
    pthread_cond_t changed;
    uint64_t round;
    unsigned busy;
    bool stopping;
    atomic_uint at_work;
    atomic_bool round_ending;
    Member *members;
    unsigned nmembers;
};

static void
work_one_round(Member *member)
{
    member->crowd->at_work++;
    for (uint64_t done = 0; done < LEAST_ACTIONS || !member->crowd->round_ending; done++)
    {
        backend_step(&member->backend);
        backend_finish(&member->backend);
        member->actions++;
    }
}

static void *
member_main(void *argument)
{
    Member *member = argument;
    Crowd *crowd = member->crowd;

    pthread_mutex_lock(&crowd->lock);
    for (uint64_t round = 0;; round++)
    {
        while (crowd->round == round && !crowd->stopping)
            pthread_cond_wait(&crowd->changed, &crowd->lock);
        if (crowd->stopping)
            break;
        pthread_mutex_unlock(&crowd->lock);
        work_one_round(member);
        pthread_mutex_lock(&crowd->lock);
        if (--crowd->busy == 0)
            pthread_cond_broadcast(&crowd->changed);
    }
    pthread_mutex_unlock(&crowd->lock);
    return NULL;
}

static Status
start_members(Crowd *crowd, Pool *pool, unsigned nthreads, uint64_t seed)
{
    Dice dice = {seed};

    TRY(GOT(crowd->members = table_alloc(nthreads + 1, sizeof(Member), 0)));
    for (; crowd->nmembers < nthreads; crowd->nmembers++)
    {
        Member *member = &crowd->members[crowd->nmembers];

        member->backend = (Backend){.pool = pool, .dice = {dice_next(&dice)}};
        member->crowd = crowd;
        errno = pthread_create(&member->thread, NULL, member_main, member);
        if (errno != 0)
            return with_hint(fail_errno(ERR_NO_MEMORY, "could not start a thread"),
                             "Try fewer --jobs.");
    }
    return OK;
}

Status
crowd_start(Pool *pool, unsigned nthreads, uint64_t seed, Crowd **result)
{
    Crowd *crowd;

    *result = NULL;
    TRY(ALLOC(crowd, 1));
    crowd->lock = (pthread_mutex_t) PTHREAD_MUTEX_INITIALIZER;
    crowd->changed = (pthread_cond_t) PTHREAD_COND_INITIALIZER;

    Status status = start_members(crowd, pool, nthreads, seed);
    if (status == OK)
        *result = crowd;
    else
        crowd_stop(crowd);
    return status;
}

void
crowd_begin_round(Crowd *crowd)
{
    pthread_mutex_lock(&crowd->lock);
    crowd->round++;
    crowd->busy = crowd->nmembers;
    crowd->at_work = 0;
    crowd->round_ending = false;
    pthread_cond_broadcast(&crowd->changed);
    pthread_mutex_unlock(&crowd->lock);

    /* A lookup is over sooner than a thread wakes up. */
    double give_up_at = monotonic_seconds() + MOST_WAIT_SECONDS;
    while (crowd->at_work < crowd->nmembers && monotonic_seconds() < give_up_at)
        continue;
}

void
crowd_end_round(Crowd *crowd)
{
    crowd->round_ending = true;
    pthread_mutex_lock(&crowd->lock);
    while (crowd->busy > 0)
        pthread_cond_wait(&crowd->changed, &crowd->lock);
    pthread_mutex_unlock(&crowd->lock);
}

uint64_t
crowd_stop(Crowd *crowd)
{
    uint64_t actions = 0;

    if (!crowd)
        return 0;
    pthread_mutex_lock(&crowd->lock);
    crowd->stopping = true;
    pthread_cond_broadcast(&crowd->changed);
    pthread_mutex_unlock(&crowd->lock);
    for (unsigned i = 0; i < crowd->nmembers; i++)
    {
        pthread_join(crowd->members[i].thread, NULL);
        actions += crowd->members[i].actions;
    }
    pthread_cond_destroy(&crowd->changed);
    pthread_mutex_destroy(&crowd->lock);
    free(crowd->members);
    free(crowd);
    return actions;
}
