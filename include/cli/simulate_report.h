/* The reports of simulate, on stdout. */
#ifndef CLI_SIMULATE_REPORT_H
#define CLI_SIMULATE_REPORT_H

#include "cli/command.h"

void simulate_report_text(const Options *options, const SimulateResult *result);
void simulate_report_json(const Options *options, const SimulateResult *result);
void simulate_report_csv(const SimulateResult *result);

/* What a standby does with these cuts: "lookup", "scan", "mixed", or "none" without any. */
static inline const char *
standby_strategy(const DropCounts *counts)
{
    if (counts->by_scan > 0)
        return counts->by_lookup > 0 ? "mixed" : "scan";
    return counts->by_lookup > 0 ? "lookup" : "none";
}

#endif
