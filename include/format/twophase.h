/* The state file of a prepared transaction, in pg_twophase. */
#ifndef FORMAT_TWOPHASE_H
#define FORMAT_TWOPHASE_H

#include "format/version.h"
#include "util/memory.h"

/* The server's own limit. */
#define MAX_TWOPHASE_SIZE 0x3FFFFFFF

#define GID_SIZE 200

/* Offsets in the header, as far as all versions agree. */
enum
{
    TWOPHASE_TOTAL_LENGTH = 4,
    TWOPHASE_XID = 8,
    TWOPHASE_DATABASE = 12,
    TWOPHASE_PREPARED_AT = 16,
    TWOPHASE_SUBXID_COUNT = 28,
    TWOPHASE_COMMIT_RELATIONS = 32,
    TWOPHASE_ABORT_RELATIONS = 36,
    TWOPHASE_MORE_COUNTS = 40 /* two of statistics if the version has them, then invalidations */
};

typedef enum TwoPhaseRecord
{
    TWOPHASE_END,
    TWOPHASE_LOCK,
    TWOPHASE_STATISTICS,
    TWOPHASE_MULTIXACT,
    TWOPHASE_PREDICATE_LOCK
} TwoPhaseRecord;

typedef struct RelationLock
{
    Oid database; /* 0 for a shared relation */
    Oid relation;
    bool blocks_vacuum; /* SHARE UPDATE EXCLUSIVE or stronger */
} RelationLock;

typedef struct TwoPhase
{
    Xid xid;
    Oid database;
    int64_t prepared_at; /* Unix time */
    char gid[GID_SIZE];
    MultiXactId oldest_multi; /* the oldest that it may be a member of, or INVALID_MULTI */
    VEC(Xid) subxids;
    VEC(RelationLock) locks; /* predicate locks too */
} TwoPhase;

/* Release "state" with twophase_free(), also after an error. */
MUST_USE Status twophase_parse(const Version *version, const uint8_t *bytes, size_t length,
                               TwoPhase *state);
void twophase_free(TwoPhase *state);

#endif
