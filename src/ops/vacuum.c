/* The vacuum command. run.c has the phases of the whole run, table_vacuum.c those of each table. */
#include "ops/commands.h"
#include "ops/run.h"

const TableCommand vacuum_tables = {
    .name = "vacuum", .stage = "vacuuming", .work = vacuum_table, .cleans = true};

void
vacuum_run(const Request *request, RunResult *result)
{
    run_command(&vacuum_tables, request, result);
}
