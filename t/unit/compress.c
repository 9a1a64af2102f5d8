/* Frames of each codec come back whole, and no broken one passes or overruns its buffer. */
#include "util/compress.h"

#include "tap.h"

#define LARGEST ((size_t) 1 << 20)

static uint8_t raw[LARGEST];
static uint8_t back[LARGEST];

static void
must(Status status)
{
    if (status != OK)
        tap_abort(status->message);
}

static bool
is_refused(Codec *codec, const uint8_t *data, size_t length, size_t capacity)
{
    size_t consumed;
    size_t produced;
    Status status = codec_expand(codec, data, length, back, capacity, &consumed, &produced);
    bool refused = status != OK && status->kind == ERR_DAMAGE;

    error_free(status);
    return refused;
}

static bool
comes_back(Codec *codec, const Bytes *frame, size_t frame_length, size_t raw_length)
{
    size_t consumed;
    size_t produced;
    Status status =
        codec_expand(codec, frame->items, frame->count, back, raw_length, &consumed, &produced);
    bool same = status == OK && consumed == frame_length && produced == raw_length &&
                memcmp(raw, back, raw_length) == 0;

    error_free(status);
    return same;
}

static void
test_round_trips(Codec *codec, CodecKind kind, const char *name, Rng *rng)
{
    static const size_t lengths[] = {1, 100, 65536, 262145, LARGEST};
    Bytes frame = {0};

    for (size_t i = 0; i < 2 * lengthof(lengths); i++)
    {
        size_t length = lengths[i / 2];

        memset(raw, 'x', length);
        rng_fill(rng, raw + 1, i % 2 ? length - 1 : 0);
        must(codec_compress(codec, raw, length, &frame));

        size_t frame_length = frame.count;
        if (kind != CODEC_NONE)
            must(bytes_append(&frame, "the next frame", 14));
        ok(frame_length <= FRAME_BOUND(length) && codec_detect(frame.items, frame.count) == kind &&
               comes_back(codec, &frame, frame_length, length),
           "%s: %zu %s bytes come back", name, length, i % 2 ? "random" : "equal");
        ok(is_refused(codec, frame.items, frame.count, length - 1), "%s: but not into less room",
           name);
    }
    vec_free(&frame);
}

static void
test_damage(Codec *codec, const char *name, Rng *rng)
{
    const size_t length = 2000;
    unsigned passed_short = 0;
    unsigned passed_wrong = 0;
    Bytes frame = {0};

    for (size_t i = 0; i < length; i++)
        raw[i] = (uint8_t) rng_below(rng, 4);
    must(codec_compress(codec, raw, length, &frame));
    for (size_t at = 0; at < frame.count; at++)
    {
        passed_short += !is_refused(codec, frame.items, at, LARGEST);
        frame.items[at] ^= 0x10;
        passed_wrong += !is_refused(codec, frame.items, frame.count, LARGEST) &&
                        !comes_back(codec, &frame, frame.count, length);
        frame.items[at] ^= 0x10;
    }
    is_int(passed_short, 0, "%s: no frame that is cut short passes", name);
    is_int(passed_wrong, 0, "%s: no flipped bit yields other bytes", name);
    ok(comes_back(codec, &frame, frame.count, length), "%s: the codec works after failures", name);
    vec_free(&frame);
}

int
main(void)
{
    static const char *const names[] = {"none", "lz4", "gzip"};
    Rng rng = rng_seeded(1);

    for (CodecKind kind = CODEC_NONE; kind <= CODEC_GZIP; kind++)
    {
        Codec *codec;

        must(codec_create(kind, &codec));
        test_round_trips(codec, kind, names[kind], &rng);
        if (kind != CODEC_NONE)
            test_damage(codec, names[kind], &rng);
        codec_free(codec);
    }
    return tap_done();
}
