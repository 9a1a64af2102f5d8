/*
 * The Monitor of a command: shows its progress on stderr, and asks it to stop after a signal or
 * at the time limit. A stage named NULL ends the last one and clears the line, for a report.
 */
#ifndef CLI_PROGRESS_H
#define CLI_PROGRESS_H

#include <pthread.h>
#include <stdatomic.h>

#include "util/monitor.h"

typedef enum ProgressStyle
{
    PROGRESS_HIDDEN,
    PROGRESS_LINES,
    PROGRESS_REDRAWN
} ProgressStyle;

typedef struct Progress
{
    Monitor monitor;
    ProgressStyle style;
    double stop_at; /* 0 for never */
    _Atomic uint64_t done;
    _Atomic double show_at;

    pthread_mutex_t lock; /* for the rest, and for stderr */
    char stage[64];       /* empty between stages */
    char phase[320];
    uint64_t total;
    double stage_began;
    bool line_is_open;
} Progress;

/* The time limit, in microseconds or 0, counts from now. "progress" must not move afterwards. */
void progress_begin(Progress *progress, ProgressStyle style, uint64_t time_limit);
void progress_end(Progress *progress);

#endif
