/* The check command's options and exit status. */
#include "cli/command.h"
#include "cli/message.h"
#include "run.h"
#include "util/units.h"

static Status
print_report(const CheckRun *run, const Options *options)
{
    const Problems *problems = &run->check.problems;

    vec_foreach (warning, &run->warnings)
        message(LEVEL_WARNING, "%s", *warning);
    if (run->stopped_by != OK)
        message(LEVEL_WARNING, "the check is not complete: %s", run->stopped_by->message);
    if (options->format == FORMAT_JSON)
        return check_print_json(run);
    if (options->format == FORMAT_TEXT)
        return options->given[OPT_QUIET] ? OK : check_print_text(run, options->given[OPT_VERBOSE]);
    if (run->first_step)
        message(LEVEL_WARNING, "%s", run->first_step);
    if (problems->omitted > 0)
        message(LEVEL_WARNING, "%s more findings are not listed",
                count_text(problems->omitted).text);
    return check_print_csv(run);
}

static ExitStatus
run_check(const Options *options)
{
    CheckRun run = {0};
    Status error = check_run(&options->request, &run);
    ExitStatus status =
        run.check.problems.found.count > 0 || run.stopped_by != OK ? STATUS_PARTIAL : STATUS_DONE;

    monitor_stage(options->request.monitor, NULL, 0);
    if (error == OK)
        error = print_report(&run, options);
    if (error != OK)
        status = command_refuse(check_command.name, options, error);
    check_run_free(&run);
    return status;
}

const Command check_command = {
    .name = "check",
    .summary = "look for damage, and say how to mend it",
    .description = "Verifies files, pages, tables, indexes and catalogs with no server, and gives\n"
                   "a remedy for each finding. It changes nothing, and works on a cluster that is\n"
                   "stopped, crashed, running or read-only, a standby or a backup. It exits with\n"
                   "0 if it found no damage, 2 if it did or could not finish, and 1 if nothing\n"
                   "could be checked.\n",
    .target = TARGET_READ,
    .options = {SELECTION_OPTIONS, OPT_MEMORY, OPT_JOBS, PROGRESS_OPTIONS},
    .examples = {{"Check a whole cluster:", "/srv/pgdata"},
                 {"Check a table, its TOAST table and its indexes:",
                  "-t app.public.events /srv/pgdata"},
                 {"List every finding in a backup:", "--format=csv /srv/backups/monday"}},
    .run = run_check};
