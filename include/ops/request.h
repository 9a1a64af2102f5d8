/* What the user asked for. It borrows its strings. */
#ifndef OPS_REQUEST_H
#define OPS_REQUEST_H

#include "catalog/selection.h"
#include "change/options.h"
#include "util/monitor.h"

typedef struct Request
{
    const char *data_directory;
    Selection selection;
    ChangeOptions change;
    size_t memory;
    unsigned jobs;
    const Monitor *monitor;

    /* vacuum */
    bool freeze;
    bool disable_page_skipping;
    bool no_truncate;
    bool no_process_toast;
    bool no_process_main;
    bool invalidate_indexes;
} Request;

#endif
