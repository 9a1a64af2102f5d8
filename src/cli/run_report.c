#include "cli/run_report.h"

#include "cli/message.h"
#include "util/units.h"

static void
tell_of_error(const RunResult *result)
{
    if (result->error != OK)
        message_error(result->outcome == OUTCOME_PARTIAL && result->error->kind == ERR_STOPPED
                          ? LEVEL_WARNING
                          : LEVEL_ERROR,
                      result->error);
    if (result->outcome == OUTCOME_UNFINISHED &&
        !(result->error && result->error->hint && strstr(result->error->hint, PROGRAM_NAME " ")))
        message(LEVEL_HINT,
                "The server cannot start until \"" PROGRAM_NAME " resume\" has finished the run.");
}

static void
print_report(const RunReport *report, const Options *options)
{
    bool refused = report->result->outcome == OUTCOME_REFUSED;
    bool as_text = options->format == FORMAT_TEXT && !options->given[OPT_QUIET] && !refused;

    if (as_text)
    {
        run_report_text(report, stdout);
        run_report_notes(report, stdout);
    }
    else if (options->format == FORMAT_JSON)
        run_report_json(report, stdout);
    else if (options->format == FORMAT_CSV && !refused)
        run_report_csv(report, stdout);

    /* What the user must act on is not to be lost with the report. */
    if (fflush(stdout) != 0 || ferror(stdout) || !as_text)
        run_report_notes(report, NULL);
}

const char *
outcome_name(Outcome outcome)
{
    static const char *const names[] = {[OUTCOME_DONE] = "done",
                                        [OUTCOME_REFUSED] = "refused",
                                        [OUTCOME_PARTIAL] = "partial",
                                        [OUTCOME_UNFINISHED] = "unfinished",
                                        [OUTCOME_STILL_DOWN] = "still_down"};

    return names[outcome];
}

ExitStatus
run_report_end(const RunResult *result)
{
    static const ExitStatus statuses[] = {[OUTCOME_DONE] = STATUS_DONE,
                                          [OUTCOME_REFUSED] = STATUS_REFUSED,
                                          [OUTCOME_PARTIAL] = STATUS_PARTIAL,
                                          [OUTCOME_UNFINISHED] = STATUS_UNFINISHED,
                                          [OUTCOME_STILL_DOWN] = STATUS_STILL_DOWN};

    vec_foreach (warning, &result->warnings)
        message(LEVEL_WARNING, "%s", *warning);
    tell_of_error(result);
    return statuses[result->outcome];
}

ExitStatus
run_and_report(const Command *command, RunFunction run, const Options *options)
{
    RunResult result = {0};
    double began = monotonic_seconds();

    run(&options->request, &result);
    monitor_stage(options->request.monitor, NULL, 0);

    RunReport report = {.command = command->name,
                        .result = &result,
                        .dry_run = options->request.change.dry_run,
                        .verbose = options->given[OPT_VERBOSE],
                        .seconds = monotonic_seconds() - began};

    print_report(&report, options);

    ExitStatus status = run_report_end(&result);
    run_result_free(&result);
    return status;
}
