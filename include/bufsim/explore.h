/*
 * The deterministic mode. An interleaving is a number, from which follow a tiny pool, operations
 * of every kind, and the order in which the strategy and three backends take their steps, all on
 * one thread. The whole pool is audited after each operation.
 */
#ifndef BUFSIM_EXPLORE_H
#define BUFSIM_EXPLORE_H

#include "bufsim/trial.h"

/* Lines that tell what happened, step by step. All zeros is an empty one. */
typedef struct Trace
{
    VEC(const char *) lines;
    Arena arena;
    Status status; /* why lines are missing */
} Trace;

void trace_free(Trace *trace);

/* Runs one interleaving. "trace" may be NULL. */
MUST_USE Status interleaving_run(DropMethod method, uint32_t interleaving, Trace *trace,
                                 TrialResult *result);

/* All zeros is an empty one. */
typedef struct Exploration
{
    uint64_t explored;
    Violations violations; /* of the last one */
    uint32_t last;
} Exploration;

/* Runs "count" interleavings that follow from the seed, or stops at the first that fails. */
MUST_USE Status explore(DropMethod method, uint64_t seed, uint64_t count, const Monitor *monitor,
                        Exploration *exploration);

#endif
