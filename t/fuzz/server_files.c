/* The server's small binary files, and the end of its WAL. */
#include <unistd.h>

#include "cluster/wal_end.h"
#include "cluster/wal_reader.h"
#include "format/relmap.h"
#include "format/slot.h"
#include "format/twophase.h"
#include "format/wal_records.h"
#include "format/wal_refs.h"
#include "fuzz.h"
#include "util/crc32c.h"

#define KEEP_CRC 1
#define SET_VERSION 2

static bool
parse_control(const Input *input, Control *control)
{
    uint8_t bytes[CONTROL_SIZE] = {0};

    memcpy(bytes, input->bytes, Min(input->length, CONTROL_SIZE));
    if (input->flags & SET_VERSION)
    {
        put_u32(bytes + CONTROL_VERSION, input->version->control_version);
        put_u32(bytes + CONTROL_CATALOG_VERSION, input->version->catalog_version);
    }

    const Version *version = version_by_catalog(get_u32(bytes + CONTROL_CATALOG_VERSION));
    if (version && !(input->flags & KEEP_CRC))
        put_u32(bytes + version->control_crc_at, crc32c(0, bytes, version->control_crc_at));
    return accepted(control_parse(bytes, control));
}

bool
fuzz_control(Input *input)
{
    uint8_t once[CONTROL_SIZE];
    uint8_t twice[CONTROL_SIZE];
    Control control;
    Control again;

    if (!parse_control(input, &control))
        return false;
    PROMISE(cluster_state_name(control.state) != NULL);
    control_encode(&control, once);
    MUST(control_parse(once, &again));
    PROMISE(again.checkpoint.next_xid == control.checkpoint.next_xid);
    control_encode(&again, twice);
    PROMISE(memcmp(once, twice, CONTROL_SIZE) == 0);
    return true;
}

bool
fuzz_relmap(Input *input)
{
    size_t crc_at = 8 + (size_t) input->version->relmap_capacity * 8;
    RelMap map;

    if (input->length >= crc_at + 4 && !(input->flags & KEEP_CRC))
        put_u32(input->bytes + crc_at, crc32c(0, input->bytes, crc_at));
    if (!accepted(relmap_parse(input->version, input->bytes, input->length, &map)))
        return false;
    PROMISE(map.count <= MAX_MAPPINGS);
    PROMISE(map.count == 0 ||
            relmap_filenode(&map, map.mappings[0].relation) == map.mappings[0].filenode);
    return true;
}

bool
fuzz_slot(Input *input)
{
    size_t size = (size_t) SLOT_HEADER_SIZE + input->version->slot_data_size;
    Slot slot;

    if (input->length >= size && !(input->flags & KEEP_CRC))
    {
        put_u32(input->bytes + 12, input->version->slot_data_size);
        put_u32(input->bytes + 4, crc32c(0, input->bytes + 8, size - 8));
    }
    if (!accepted(slot_parse(input->version, input->bytes, input->length, &slot)))
        return false;
    PROMISE(strnlen(slot.name, NAME_SIZE) < NAME_SIZE);
    return true;
}

bool
fuzz_twophase(Input *input)
{
    size_t length = input->length;
    TwoPhase state;

    if (length >= 12 && !(input->flags & KEEP_CRC))
    {
        put_u32(input->bytes + TWOPHASE_TOTAL_LENGTH, (uint32_t) length);
        put_u32(input->bytes + length - 4, crc32c(0, input->bytes, length - 4));
    }

    bool is_ok = accepted(twophase_parse(input->version, input->bytes, length, &state));
    PROMISE(strnlen(state.gid, GID_SIZE) < GID_SIZE);
    PROMISE(state.subxids.count + state.locks.count <= length / sizeof(Xid));
    twophase_free(&state);
    return is_ok;
}

static void
seal_checkpoint(uint8_t *record)
{
    WalRecordHeader header = wal_record_header_parse(record);
    size_t body = WAL_CHECKPOINT_RECORD_SIZE - WAL_RECORD_HEADER_SIZE;

    wal_record_header_encode(&header, crc32c(0, record + WAL_RECORD_HEADER_SIZE, body), record);
}

/* The input is pg_control, the start of the checkpoint's WAL page, and the WAL from there on. */
/* The input ends where its allocation does, so a read past the record is seen. */
static void
read_any_record(const Cluster *cluster, const Input *input)
{
    uint32_t length = WAL_RECORD_HEADER_SIZE + input->choice;
    WalReader reader;
    WalRefs refs;
    bool found;

    if (wal_record_refs(input->version, input->bytes + input->length - length, length, &refs))
        PROMISE(refs.count <= WAL_MAX_REFS);
    MUST(wal_reader_open(cluster, wal_format(&cluster->control), &reader));
    if (accepted(wal_reader_read(&reader, cluster->control.checkpoint_at, &found)) && found)
        wal_record_refs(input->version, reader.record.items, (uint32_t) reader.record.count, &refs);
    wal_reader_close(&reader);
}

bool
fuzz_wal(Input *input)
{
    static uint8_t pages[2 * WAL_MAX_PAGE_SIZE];
    Cluster cluster = scratch_cluster();
    char path[WAL_PATH_SIZE];
    TimeLineId timeline;
    WalSegment segment;
    WalEnd end;

    if (input->length != (size_t) 3 * CONTROL_SIZE || !parse_control(input, &cluster.control))
        return false;

    WalFormat format = wal_format(&cluster.control);
    Lsn start = cluster.control.checkpoint_at;
    size_t within = start % format.page_size;
    memset(pages, 0, (size_t) 2 * format.page_size);
    memcpy(pages, input->bytes + CONTROL_SIZE, WAL_LONG_HEADER_SIZE);
    memcpy(pages + within, input->bytes + (size_t) 2 * CONTROL_SIZE, CONTROL_SIZE);
    seal_checkpoint(pages + within);

    wal_segment_path(&format, start / format.segment_size, path);
    PROMISE(wal_parse_name(strchr(path, '/') + 1, format.segment_size, &timeline, &segment));
    PROMISE(timeline == format.timeline && segment == start / format.segment_size);
    scratch_file(path, format.segment_size, (start - within) % format.segment_size, pages,
                 (size_t) 2 * format.page_size);

    read_any_record(&cluster, input);

    bool is_ok = accepted(wal_end_find(&cluster, &end));
    PROMISE(!is_ok || (end.last_record == start && end.next > start && end.next % 8 == 0));
    PROMISE(unlinkat(cluster.storage.directory, path, 0) == 0);
    return is_ok;
}
