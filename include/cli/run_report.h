/* The reports of the commands that change a cluster. */
#ifndef CLI_RUN_REPORT_H
#define CLI_RUN_REPORT_H

#include <stdio.h>

#include "cli/command.h"
#include "cli/text.h"
#include "ops/result.h"

typedef struct RunReport
{
    const char *command;
    const RunResult *result;
    bool dry_run;
    bool verbose;
    double seconds;
} RunReport;

typedef void (*RunFunction)(const Request *request, RunResult *result);

/* Runs the command, reports in the format asked for, and returns the status of its outcome. */
ExitStatus run_and_report(const Command *command, RunFunction run, const Options *options);

/* Tells of the warnings and the error, and returns the status of the outcome. */
ExitStatus run_report_end(const RunResult *result);

/* For JSON. */
const char *outcome_name(Outcome outcome);

/* The relations and the totals. */
void run_report_text(const RunReport *report, FILE *out);

/* Skips, holders and next steps: on "out", or as messages on stderr if that is NULL. */
void run_report_notes(const RunReport *report, FILE *out);

void run_report_json(const RunReport *report, FILE *out);
void run_report_csv(const RunReport *report, FILE *out);

static inline QualifiedName
relation_label(const RelationName *name)
{
    return qualified_name(name->database, name->schema, name->name);
}

#endif
