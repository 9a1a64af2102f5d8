/* The commands for a full disk: reclaim, rescue and unspool. */
#ifndef OPS_RECLAIM_H
#define OPS_RECLAIM_H

#include "change/guard.h"
#include "change/recovery.h"
#include "ops/request.h"
#include "ops/result.h"
#include "plan/reclaim.h"

/* What the fence and the undo file of a reclaim say, also within a rescue. */
#define RECLAIM_COMMAND "reclaim"

/* It borrows its strings. */
typedef struct ReclaimRequest
{
    ReclaimOptions files;
    RecoveryOptions recovery;
    const char *archive_command; /* for unspool; NULL for the cluster's */

    /* Is told of each step as it is taken, in a sentence. May be NULL. */
    void (*tell)(const char *step);
} ReclaimRequest;

/* What another option would free. */
typedef struct Offer
{
    const char *option;
    uint64_t bytes;
} Offer;

/* All zeros is an empty one. Every string lives in run.arena or for ever. */
typedef struct ReclaimResult
{
    RunResult run;
    ReclaimItems files; /* all that went, and what the last look at the cluster kept */
    VEC(Offer) offers;  /* the largest first */
    Texts steps;
    const char *restore_command; /* if WAL was spooled */
    uint64_t missing_bytes;      /* that rescue could not free */

    /* From that last look. */
    bool keeps_wal;
    bool leaves_new_wal;
    bool has_spare_segment;
} ReclaimResult;

/* Each fills in an empty result, whatever happens. */
typedef void ReclaimFunction(const Request *request, const ReclaimRequest *reclaim,
                             ReclaimResult *result);
ReclaimFunction reclaim_run, rescue_run, unspool_run;

void reclaim_result_free(ReclaimResult *result);

/* The rest is for use within ops/ only. */

/* One fenced pass over the cluster, added to the result. It sets the outcome, but for skips. */
MUST_USE Status reclaim_pass(const Request *request, const ReclaimOptions *options,
                             ReclaimResult *result);

/* After the last pass: the offers, what was withheld, and the outcome with this error. */
void reclaim_conclude(ReclaimResult *result, Status error);

/* Ends an interrupted reclaim. Every file that it had removed was safe to remove by itself. */
MUST_USE Status reclaim_lift(const Cluster *cluster, Guard *guard, bool no_sync);

/* Adds a text unless it is there. It lives in the result's arena; NULL is a lack of memory. */
MUST_USE Status reclaim_note(Texts *texts, const char *text);

#define RECLAIM_NOTE(result, list, ...)                                                            \
    reclaim_note(&(result)->run.list, arena_printf(&(result)->run.arena, __VA_ARGS__))

MUST_USE Status reclaim_offer(ReclaimResult *result, const char *option, uint64_t bytes);

/* reclaim_advice.c: the warnings and next steps for what a pass took from this cluster. */
MUST_USE Status reclaim_advise(const Survey *survey, const Request *request,
                               const ReclaimOptions *options, const char *spool,
                               const ReclaimItems *items, ReclaimResult *result);

/* rescue_shrink.c: adds what it did to the result, and sets *freed. Fails if it is left fenced. */
MUST_USE Status rescue_truncate(const Request *request, ReclaimResult *result, uint64_t *freed);
MUST_USE Status rescue_compact(const Request *request, uint64_t wanted, ReclaimResult *result,
                               uint64_t *freed, uint64_t *gain_without_wal);

#endif
