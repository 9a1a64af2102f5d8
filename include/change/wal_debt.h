/*
 * Changing a table first and logging it afterwards, for when its WAL fits only into the space that
 * cutting it frees.
 *
 * The changed pages are found again by their LSN, and logged in block order: indexes, heap, maps,
 * cut. Replay may stop anywhere in that, so each page must be valid whichever others of its index
 * have been logged. While a debt is owed, the run cannot finish except with --wal=skip.
 */
#ifndef CHANGE_WAL_DEBT_H
#define CHANGE_WAL_DEBT_H

#include "change/change.h"
#include "change/journal_format.h"

/* Notes the table in the journal. It is then entered with wal_deferred. No worker may be at work.
 */
MUST_USE Status wal_debt_incur(Change *change, const WalDebt *debt);

/* Logs the table, if one is owed. */
MUST_USE Status wal_debt_settle(Change *change);

#endif
