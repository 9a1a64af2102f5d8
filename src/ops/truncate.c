/* The truncate command. run.c has the phases of the whole run, table_truncate.c those of each
 * table. */
#include "ops/commands.h"
#include "ops/run.h"

const TableCommand truncate_tables = {
    .name = "truncate", .stage = "truncating", .work = truncate_table};

void
truncate_run(const Request *request, RunResult *result)
{
    run_command(&truncate_tables, request, result);
}
