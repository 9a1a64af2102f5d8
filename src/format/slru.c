#include "format/slru.h"

#include <stdio.h>

void
slru_path(Slru slru, uint32_t page, char path[SLRU_PATH_SIZE])
{
    static const char *const directories[SLRU_COUNT] = {
        [SLRU_XACT] = "pg_xact",
        [SLRU_COMMIT_TS] = "pg_commit_ts",
        [SLRU_MULTI_OFFSETS] = "pg_multixact/offsets",
        [SLRU_MULTI_MEMBERS] = "pg_multixact/members",
    };

    snprintf(path, SLRU_PATH_SIZE, "%s/%04X", directories[slru], page / SLRU_SEGMENT_PAGES);
}
