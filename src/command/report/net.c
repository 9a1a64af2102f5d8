/*
 * A run's net gain is measured: all files when the lock was taken, against all files now. That
 * holds whatever the server's binary has done in between. A dry run's is put together from its
 * counts.
 */
#include "net.h"

#include "cluster/footprint.h"
#include "cluster/slots.h"
#include "storage/file.h"
#include "util/units.h"
#include "wal/read/end.h"
#include "wal/read/followers.h"
#include "wal/write/space.h"

/* A dry rescue does not know where its WAL would start. */
static Lsn
start_of_wal(const Cluster *cluster, const RunResult *result)
{
    return result->wal_start != 0 ? result->wal_start : cluster->control.checkpoint_at;
}

/* A run fills the spare segments first, and makes the others whole. */
static int64_t
foresee_wal_growth(const Cluster *cluster, const RunResult *result)
{
    WalFormat format = wal_format(&cluster->control);
    Lsn start = start_of_wal(cluster, result);
    Lsn end = wal_finishing_limit(&format, start + result->wal_bytes);
    int64_t growth = 0;

    if (result->wal_bytes == 0)
        return 0;
    if (result->wal_is_reused)
        end = Min(end, (start / format.segment_size + 1 + result->wal_most_new_segments) *
                           format.segment_size);
    for (WalSegment segment = start / format.segment_size;
         segment <= (end - 1) / format.segment_size; segment++)
    {
        char path[WAL_PATH_SIZE];
        bool exists = false;

        wal_segment_path(&format, segment, path);
        error_free(file_exists(cluster->storage.directory, path, &exists));
        growth += exists ? 0 : format.segment_size;
    }
    return growth;
}

static int64_t
setting(const Cluster *cluster, const char *name, SettingUnit unit, int64_t fallback)
{
    int64_t value;

    settings_integer(cluster->settings, name, unit, fallback, &value);
    return Min(Max(value, 0), INT32_MAX);
}

static int64_t
segments_in(const Cluster *cluster, const char *name, int64_t fallback)
{
    return setting(cluster, name, UNIT_MB, fallback) * (int64_t) MEGABYTE /
           cluster->control.wal_segment_size;
}

static bool
slots_hold_wal(const Cluster *cluster)
{
    Slots slots = {0};
    bool any = false;

    error_free(slots_read(cluster, &slots));
    vec_foreach (slot, &slots)
        any |= slot->persistent && slot_holds_wal(slot);
    vec_free(&slots);
    return any;
}

/*
 * A checkpoint leaves the segments of KeepLogSeg() behind its own, and recycles those before them
 * as far as XLOGfileslop() says. With little written since the start, that is min_wal_size.
 * PreallocXlogFiles() makes the next segment once the WAL ends in the last quarter of one.
 */
static void
foresee_wal_return(const Cluster *cluster, int64_t wal_bytes, Lsn end, NetGain *net)
{
    uint32_t size = cluster->control.wal_segment_size;
    int64_t in_use = end % size >= (Lsn) size / 4 * 3 ? 2 : 1;
    bool by_segments = cluster->control.layout.version->keeps_wal_by_segments;
    int64_t kept = by_segments ? setting(cluster, "wal_keep_segments", UNIT_NONE, 0)
                               : segments_in(cluster, "wal_keep_size", 0);
    int64_t spare =
        Min(segments_in(cluster, "min_wal_size", 80), segments_in(cluster, "max_wal_size", 1024));
    bool recycles;

    settings_bool(cluster->settings, "wal_recycle", true, &recycles);

    int64_t staying = (kept + Max(recycles ? spare : 0, in_use)) * size;

    net->wal_returned = Min(net->wal_growth, Max(wal_bytes - staying, 0));
    net->keep_setting = kept == 0 ? NULL : by_segments ? "wal_keep_segments" : "wal_keep_size";
    net->recycles = recycles;
    net->awaits_archiver = cluster_archiving(cluster) != ARCHIVING_OFF;
    net->awaits_slots = slots_hold_wal(cluster);
    net->checkpoint_seconds = setting(cluster, "checkpoint_timeout", UNIT_SECONDS, 300);
}

static void
warn_of_omission(RunResult *result, const char *cause)
{
    error_free(result_add_text(result, &result->warnings,
                               "the net gain leaves out the maps and the WAL: %s", cause));
}

static void
conclude(const Cluster *cluster, const Footprint *before, RunResult *result)
{
    NetGain *net = &result->net;
    Footprint now = before->is_measured ? footprint_measure(cluster) : (Footprint){0};
    Lsn wal_end = cluster->control.checkpoint_at;

    if (before->lacked_memory || now.lacked_memory)
        warn_of_omission(result, "there was no memory to measure the files");
    else if (now.is_measured)
    {
        /* What can never be read, as a lost+found, is missing from both sums. */
        if (now.nproblems != before->nproblems)
            error_free(result_add_text(result, &result->warnings,
                                       "the net gain may be wrong, since some files could be "
                                       "measured only before or after the run"));
        net->bytes = before->bytes - now.bytes;
        net->map_growth = now.map_bytes - before->map_bytes;
        net->wal_growth = now.wal_bytes - before->wal_bytes;
    }
    else
    {
        net->wal_growth = foresee_wal_growth(cluster, result);
        net->bytes = result_gain(result) + net->other_gain - net->map_growth - net->wal_growth;
        now.wal_bytes = footprint_of_wal(cluster) + net->wal_growth;
        wal_end = start_of_wal(cluster, result) + result->wal_bytes;
    }
    if (net->wal_growth > 0)
        foresee_wal_return(cluster, now.wal_bytes, wal_end, net);
}

void
net_conclude(const Request *request, RunResult *result)
{
    const Footprint *before = request->change.footprint;
    Cluster *cluster = NULL;

    if (!before || result->outcome == OUTCOME_REFUSED || result->spares_cluster)
    {
        result->net = (NetGain){0};
        return;
    }

    Status status = cluster_open(request->data_directory, &cluster);

    result->net.bytes = result_gain(result);
    if (status == OK && cluster->control_error == OK)
        conclude(cluster, before, result);
    else
        warn_of_omission(result, (status != OK ? status : cluster->control_error)->message);
    error_free(status);
    cluster_close(cluster);
}
