/* Whether a file that the catalogs do not name is certain never to be needed. */
#ifndef COMMAND_RECLAIM_ORPHANS_H
#define COMMAND_RECLAIM_ORPHANS_H

#include "survey/survey.h"
#include "wal/read/replay.h"

/* Fill in the first three, and leave the rest zeros. */
typedef struct OrphanJudge
{
    const Survey *survey;
    const Monitor *monitor;
    Arena *arena;

    bool has_replay;
    Replay replay;
    const Directory *directory; /* the last that was judged */
    const char *directory_doubt;
} OrphanJudge;

/* For a file in CATEGORY_ORPHANS: why it must stay, as a phrase that lasts as the arena does; or
 * NULL. */
MUST_USE Status orphan_doubt(OrphanJudge *judge, const File *file, const char **doubt);
void orphan_judge_free(OrphanJudge *judge);

#endif
