/* What belongs to the whole process: signals and the standard streams. */
#ifndef CLI_PROCESS_H
#define CLI_PROCESS_H

#include "util/error.h"

/*
 * Call first. Afterwards a closed pipe or a file size limit is an error from write() rather than
 * a fatal signal, and no file can be opened in the place of a closed standard stream.
 */
MUST_USE Status process_prepare(void);

/*
 * Turns SIGINT, SIGTERM and SIGHUP into a reason to stop, unless they were being ignored. With
 * "second_kills", the same signal sent again ends the process.
 */
void process_catch_signals(bool second_kills);

/* "interrupted by SIGINT", or NULL. */
const char *process_stop_reason(void);

/* Flushes stdout. ERR_WRITE if anything that was printed there has been lost. */
MUST_USE Status process_flush_output(void);

#endif
