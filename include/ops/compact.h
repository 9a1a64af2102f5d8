/* The compact command's part in a run. For use within ops/ only. */
#ifndef OPS_COMPACT_H
#define OPS_COMPACT_H

#include "change/job.h"
#include "ops/run.h"

extern const TableCommand compact_tables;

/* Does a task that has its plan. Trouble with that table alone stays in the task. */
MUST_USE Status compact_table(const Run *run, Change *change, Task *task);

/* Finishes the job that a resumed run was in. The run needs no catalog yet. */
MUST_USE Status compact_resume(const Run *run, const JobNote *note);

#endif
