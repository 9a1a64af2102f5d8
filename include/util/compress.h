/*
 * Compression in self-contained frames: lz4 frames or gzip members. Any number of them in a row
 * make a file that the lz4 and gzip programs accept. One thread at a time for each codec.
 */
#ifndef UTIL_COMPRESS_H
#define UTIL_COMPRESS_H

#include "util/memory.h"

typedef enum CodecKind
{
    CODEC_NONE, /* a frame is its bytes, and does not say where it ends */
    CODEC_LZ4,
    CODEC_GZIP
} CodecKind;

typedef struct Codec Codec;

MUST_USE Status codec_create(CodecKind kind, Codec **codec);
void codec_free(Codec *codec);

/* By the first bytes of a frame. */
CodecKind codec_detect(const uint8_t *data, size_t length);

/* No frame of this many raw bytes is longer, whatever the codec. */
#define FRAME_BOUND(raw) ((raw) + (raw) / 256 + 256)

/* Replaces what "frame" holds. At most 1 GB goes into one frame. */
MUST_USE Status codec_compress(Codec *codec, const uint8_t *raw, size_t length, Bytes *frame);

/*
 * Expands the frame at the start of "data", and says how long it was. It is ERR_DAMAGE if the frame
 * is broken or cut short, or holds more than "capacity" bytes. CODEC_NONE takes all the data.
 */
MUST_USE Status codec_expand(Codec *codec, const uint8_t *data, size_t length, uint8_t *raw,
                             size_t capacity, size_t *consumed, size_t *produced);

#endif
