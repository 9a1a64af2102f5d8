/* Where the journal goes. */
#ifndef CHANGE_JOURNAL_PLACE_H
#define CHANGE_JOURNAL_PLACE_H

#include <stdint.h>

#define JOURNAL_NAME "pg_reltool.journal"

/* The size that the journal takes from a file system with this much free. */
uint64_t journal_size_for(uint64_t free_bytes);

#endif
