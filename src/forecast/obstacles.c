/*
 * The one list of the reasons for a skip. To add one, give it a row here and in
 * docs/internals/skips.md; t/source/obstacles.t checks that nothing skips by another way.
 *
 * The folders beneath this one cannot name an obstacle. Their errors are classed by kind, or by a
 * code that they set with with_code().
 */
#include "forecast/obstacles.h"

#include <string.h>

#include "util/assert.h"

#define UNKNOWN_INDEX "index \"%s\" has the unknown access method \"%s\""
#define DEAD_LINES UNKNOWN_INDEX ", so the table was pruned but keeps %s dead line pointers"

static const Obstacle obstacles[OBSTACLE_COUNT] = {
    [OBSTACLE_TEMPORARY_TABLE] =
        {"temporary_table",
         "it is a leftover temporary table, and holds back its database's oldest XID",
         "Drop it on the server, or wait for autovacuum to do so.", ERR_UNSUPPORTED},
    [OBSTACLE_TABLE_METHOD] = {"table_method", "its table access method \"%s\" is not supported",
                               "Run VACUUM on it in the server. Its oldest XID stays until then.",
                               ERR_UNSUPPORTED},
    [OBSTACLE_PREPARED_LOCK] = {"prepared_lock", "prepared transaction \"%s\" holds a lock on it",
                                "End that with COMMIT PREPARED or ROLLBACK PREPARED.",
                                ERR_UNSUPPORTED},

    [OBSTACLE_OLD_ROW_VERSIONS] =
        {"old_row_versions", "%s \"%s\" still needs its old row versions",
         "Use \"pg_reltool vacuum\" on it, or remove the cause on the server and compact it then.",
         ERR_UNSUPPORTED},
    [OBSTACLE_DECODED_CATALOG] = {"decoded_catalog",
                                  "replication slot \"%s\" needs the catalogs' rows where they are",
                                  "Use \"pg_reltool vacuum\" on it, or drop the slot.",
                                  ERR_UNSUPPORTED},
    [OBSTACLE_TOO_MANY_INDEXES] =
        {"too_many_indexes",
         "an older release began this run, with room in its journal for %s indexes of a table",
         "Run \"pg_reltool compact\" again.", ERR_UNSUPPORTED},
    [OBSTACLE_UNKNOWN_INDEX] =
        {"unknown_index", UNKNOWN_INDEX,
         "Pass --reindex; or --invalidate-indexes, and rebuild the index afterwards.",
         ERR_UNSUPPORTED},
    [OBSTACLE_UNKNOWN_INDEX_STAYS] = {"unknown_index_stays", UNKNOWN_INDEX,
                                      "Run VACUUM FULL in the server.", ERR_UNSUPPORTED},

    [OBSTACLE_DAMAGE] =
        {.code = "damage",
         .next_step = "Run \"pg_reltool check\" for all the damage and its remedies: REINDEX "
                      "for an index, a backup or pg_surgery for a table."},
    [OBSTACLE_LOST_PAGES] =
        {.code = "lost_pages",
         .next_step = "Copy the table's files, then restore it from a backup. \"pg_reltool "
                      "check\" lists what is lost."},
    [OBSTACLE_UNREADABLE] = {.code = "unreadable",
                             .next_step =
                                 "Check the file's permissions and its disk, and run the command "
                                 "again."},
    [OBSTACLE_UNKNOWN_FORMAT] =
        {.code = "unknown_format",
         .next_step = "Rebuild the index with REINDEX, or run VACUUM in the server."},
    [OBSTACLE_HARD_LINKS] =
        {.code = "hard_links",
         .next_step = "If nothing needs the file's other names, pass --allow-hard-links."},

    [OBSTACLE_INDEX_NOT_REMAPPABLE] = {.code = "index_not_remappable",
                                       .next_step = "Rebuild the index with REINDEX, or use "
                                                    "--invalidate-indexes."},
    [OBSTACLE_NO_ROOM_TO_GROW] =
        {"no_room_to_grow",
         "a GIN index must grow before the rows can move, which needs %s on the file system of "
         "\"%s\", and %s are free",
         "Free that much space, or use --reindex; or --invalidate-indexes, and rebuild the index "
         "afterwards.",
         ERR_UNSUPPORTED},
    [OBSTACLE_NO_ROOM_TO_OVERWRITE] =
        {"no_room_to_overwrite",
         "compacting it needs %s on the file system of \"%s\", where each overwritten block needs "
         "a new one, and %s are free",
         "Free that much space, or delete the snapshots or reflinked copies that share its blocks. "
         "\"pg_reltool truncate\" needs no such room.",
         ERR_UNSUPPORTED},
    [OBSTACLE_NO_ROOM_FOR_WAL] =
        {"no_room_for_wal", "its WAL may take %s, and there would be room for %s",
         "Free some space, or use --wal=archive, which needs room for a few "
         "segments only, or --wal=skip, after which standbys must "
         "be rebuilt and a new base backup taken.",
         ERR_UNSUPPORTED},
    [OBSTACLE_WAL_COSTS_SLOT] = {.code = "wal_costs_slot",
                                 .next_step = "Raise max_slot_wal_keep_size, or drop the slot."},
    [OBSTACLE_TIME_LIMIT] =
        {"time_limit", "it might not be done within the time limit",
         "Allow more time, or use \"pg_reltool vacuum\", which can stop anywhere.",
         ERR_UNSUPPORTED},
    [OBSTACLE_RUN_ENDED] = {"run_ended", "the run ended before it was done%s%s",
                            "Run the command again, or resume it if the cluster is fenced.",
                            ERR_STOPPED},

    [OBSTACLE_DEAD_LINES_KEPT] =
        {"dead_lines_kept", DEAD_LINES,
         "Run VACUUM in the server, or pass --invalidate-indexes and rebuild the index.",
         ERR_UNSUPPORTED},
    [OBSTACLE_DEAD_LINES_STAY] = {"dead_lines_stay", DEAD_LINES, "Run VACUUM in the server.",
                                  ERR_UNSUPPORTED},
    [OBSTACLE_NO_ROOM_TO_REPACK] =
        {"no_room_to_repack", "there was no room to repack it; it is valid, and as large as before",
         "Run the command again once there is room for the repacked index.", ERR_WRITE},
    [OBSTACLE_NO_ROOM_TO_REBUILD] =
        {"no_room_to_rebuild", "the server had no room for its work on it, and %s: %s",
         "Make that room. Then run the command again, or its statement in the server.", ERR_WRITE},
    [OBSTACLE_NOT_REBUILT] = {"not_rebuilt", "the server's work on it is not done, and %s: %s",
                              "Mend any error that the server gave. Then run the command again, or "
                              "the statement from the next steps in the server.",
                              ERR_WRITE},

    [OBSTACLE_PARTLY_DROPPED] = {.code = "partly_dropped",
                                 .next_step = "Finish that with DROP DATABASE."},
    [OBSTACLE_CATALOGS] =
        {.code = "catalogs",
         .next_step = "Run VACUUM on that database in the server. If that fails too, restore "
                      "it from a backup."},
    [OBSTACLE_BUILD_OPTIONS] = {.code = "build_options",
                                .next_step = "The B-trees are valid. To shrink them, run REINDEX."},
    [OBSTACLE_STATISTICS] =
        {.code = "statistics",
         .next_step = "Run VACUUM on that database in the server, which brings the catalog "
                      "up to date."},
    [OBSTACLE_WRAPAROUND] = {"wraparound",
                             "the oldest XID is still too old for the server to accept writes",
                             "Freeze every table of every database, and remove what the report "
                             "names as skipped or as holding it back.",
                             ERR_REFUSED},
};

/* The words go to printf(), and the compiler cannot check them there. */
static bool
particulars_fit(const char *words, const Particulars *particulars)
{
    size_t count = 0;

    for (; (words = strchr(words, '%')) != NULL; words++)
        if (words[1] != 's' || count == MAX_PARTICULARS || !particulars->texts[count++])
            return false;
    return count == MAX_PARTICULARS || !particulars->texts[count];
}

Status
obstacle_error_with(ObstacleId id, Particulars particulars)
{
    const Obstacle *obstacle = &obstacles[id];
    const char *const *texts = particulars.texts;

    Assert(obstacle->words && particulars_fit(obstacle->words, &particulars));

    Status error = fail(obstacle->kind, obstacle->words, texts[0], texts[1], texts[2]);
    return with_code(with_hint(error, "%s", obstacle->next_step), obstacle->code);
}

Status
obstacle_from(ObstacleId id, Status error)
{
    Assert(!obstacles[id].words);
    return with_code(error, obstacles[id].code);
}

bool
obstacle_is(Status error, ObstacleId id)
{
    return error->code && strcmp(error->code, obstacles[id].code) == 0;
}

ObstacleId
obstacle_of(Status why)
{
    for (ObstacleId id = 0; id < OBSTACLE_COUNT; id++)
        if (obstacle_is(why, id))
            return id;

    /* Making the error may have run out of memory, and lost the code. */
    if (why->kind == ERR_NO_MEMORY)
        return OBSTACLE_RUN_ENDED;
    Assert(error_is_local(why));
    return why->kind == ERR_DAMAGE ? OBSTACLE_DAMAGE
           : why->kind == ERR_READ ? OBSTACLE_UNREADABLE
                                   : OBSTACLE_UNKNOWN_FORMAT;
}

const char *
obstacle_code(Status why)
{
    return obstacles[obstacle_of(why)].code;
}

const char *
obstacle_next_step(Status why)
{
    return why->hint ? why->hint : obstacles[obstacle_of(why)].next_step;
}
