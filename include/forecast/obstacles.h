/*
 * Every reason for which vacuum, truncate or compact leaves something undone and reports a skip.
 * obstacles.c has the code, the words and the next step of each, and docs/internals/skips.md says
 * where it is decided and why.
 *
 * An obstacle travels as an ordinary error, which carries its code.
 */
#ifndef FORECAST_OBSTACLES_H
#define FORECAST_OBSTACLES_H

#include "util/error.h"

typedef enum ObstacleId
{
    /* Known from the catalogs and the prepared transactions */
    OBSTACLE_TEMPORARY_TABLE,
    OBSTACLE_TABLE_METHOD,
    OBSTACLE_PREPARED_LOCK,

    /* Known from compact's plan */
    OBSTACLE_OLD_ROW_VERSIONS,
    OBSTACLE_DECODED_CATALOG,
    OBSTACLE_TOO_MANY_INDEXES,
    OBSTACLE_UNKNOWN_INDEX,
    OBSTACLE_UNKNOWN_INDEX_STAYS,

    /* Found in the files, by whatever reads them first */
    OBSTACLE_DAMAGE,
    OBSTACLE_LOST_PAGES,
    OBSTACLE_UNREADABLE,
    OBSTACLE_UNKNOWN_FORMAT,
    OBSTACLE_HARD_LINKS,

    /* Met in the table's turn */
    OBSTACLE_INDEX_NOT_REMAPPABLE,
    OBSTACLE_NO_ROOM_TO_GROW,
    OBSTACLE_NO_ROOM_TO_OVERWRITE,
    OBSTACLE_NO_ROOM_FOR_WAL,
    OBSTACLE_WAL_COSTS_SLOT,
    OBSTACLE_TIME_LIMIT,
    OBSTACLE_RUN_ENDED,

    /* The table was done, but for a part */
    OBSTACLE_DEAD_LINES_KEPT,
    OBSTACLE_DEAD_LINES_STAY,
    OBSTACLE_NO_ROOM_TO_REPACK,
    OBSTACLE_NO_ROOM_TO_REBUILD,
    OBSTACLE_NOT_REBUILT,

    /* Of a database, or of the cluster */
    OBSTACLE_PARTLY_DROPPED,
    OBSTACLE_CATALOGS,
    OBSTACLE_BUILD_OPTIONS,
    OBSTACLE_STATISTICS,
    OBSTACLE_WRAPAROUND,

    OBSTACLE_COUNT
} ObstacleId;

typedef struct Obstacle
{
    const char *code; /* programs rely on it */

    /* With a %s for each particular. NULL where only the code that meets it can say what it met. */
    const char *words;
    const char *next_step; /* unless the error has a hint of its own */
    ErrorKind kind;        /* of an error made from the words */
} Obstacle;

#define MAX_PARTICULARS 3

/* The names and figures that go into an obstacle's words, in their order. */
typedef struct Particulars
{
    const char *texts[MAX_PARTICULARS];
} Particulars;

/* The error for an obstacle that has words. Give exactly its particulars, or NULL for none. */
#define obstacle_error(id, ...) obstacle_error_with(id, (Particulars){{__VA_ARGS__}})
MUST_USE NEVER_NULL Status obstacle_error_with(ObstacleId id, Particulars particulars);

/* Takes over an error, and makes it that obstacle, which has no words. Its texts and kind stay. */
MUST_USE NEVER_NULL Status obstacle_from(ObstacleId id, Status error);

/*
 * Which obstacle the reason for a skip is: the one with its code, or else the one for its kind.
 * Without a code it must be one for which error_is_local() holds.
 */
ObstacleId obstacle_of(Status why);

/* For any error, also one that is no reason for a skip. */
bool obstacle_is(Status error, ObstacleId id);

const char *obstacle_code(Status why);
const char *obstacle_next_step(Status why);

#endif
