#include "util/workers.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "util/memory.h"

/* Page logic keeps pages on the stack, and musl's default is only 128 kB. */
#define WORKER_STACK_SIZE ((size_t) 2 * 1024 * 1024)

typedef struct Queue
{
    TaskFunction function;
    void *argument;
    size_t ntasks;
    atomic_size_t next;
    atomic_bool failed;
} Queue;

typedef struct Worker
{
    Queue *queue;
    unsigned number;
    pthread_t thread;
    Status status;
    size_t task;
} Worker;

static void *
work(void *argument)
{
    Worker *worker = argument;
    Queue *queue = worker->queue;

    while (!atomic_load(&queue->failed) &&
           (worker->task = atomic_fetch_add(&queue->next, 1)) < queue->ntasks)
    {
        worker->status = queue->function(queue->argument, worker->number, worker->task);
        if (worker->status != OK)
            atomic_store(&queue->failed, true);
    }
    return NULL;
}

static bool
outranks(const Worker *a, const Worker *b)
{
    if (a->status == OK || b->status == OK)
        return a->status != OK;
    if (error_is_local(a->status) != error_is_local(b->status))
        return error_is_local(b->status);
    return a->task < b->task;
}

Status
run_tasks(unsigned nworkers, size_t ntasks, TaskFunction function, void *argument)
{
    Queue queue = {.function = function, .argument = argument, .ntasks = ntasks};
    Worker workers[MAX_WORKERS];
    size_t wanted = Min(Min(nworkers, MAX_WORKERS), ntasks);
    unsigned started = 1;
    pthread_attr_t attributes;

    workers[0] = (Worker){.queue = &queue};
    if (wanted > 1 && pthread_attr_init(&attributes) == 0)
    {
        (void) pthread_attr_setstacksize(&attributes, WORKER_STACK_SIZE);
        for (; started < wanted; started++)
        {
            workers[started] = (Worker){.queue = &queue, .number = started};
            if (pthread_create(&workers[started].thread, &attributes, work, &workers[started]))
                break;
        }
        pthread_attr_destroy(&attributes);
    }
    work(&workers[0]);

    Worker *worst = &workers[0];
    for (unsigned i = 1; i < started; i++)
    {
        pthread_join(workers[i].thread, NULL);
        if (outranks(&workers[i], worst))
        {
            error_free(worst->status);
            worst = &workers[i];
        }
        else
            error_free(workers[i].status);
    }
    return worst->status;
}

unsigned
usable_cores(void)
{
    cpu_set_t set;

    if (sched_getaffinity(0, sizeof(set), &set) != 0)
        return 1;
    return (unsigned) Max(CPU_COUNT(&set), 1);
}
