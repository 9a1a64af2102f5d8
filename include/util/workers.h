/* Runs numbered tasks on several threads. */
#ifndef UTIL_WORKERS_H
#define UTIL_WORKERS_H

#include "util/error.h"

#define MAX_WORKERS 64

/* "worker" is below the number of workers, and no two threads have the same one at once. */
typedef Status (*TaskFunction)(void *argument, unsigned worker, size_t task);

/*
 * Runs tasks 0 to ntasks - 1, started in that order, and returns when all have ended. The caller
 * is worker 0; if no thread can be started it does everything. After a failure no further task
 * starts. Of several errors, one that is not local wins, and then that of the lowest task.
 */
MUST_USE Status run_tasks(unsigned nworkers, size_t ntasks, TaskFunction function, void *argument);

/* The cores that this process may use, at least 1. */
unsigned usable_cores(void);

#endif
