/* CRC-32C (Castagnoli), as the server uses it. zlib's crc32 is another polynomial. */
#ifndef UTIL_CRC32C_H
#define UTIL_CRC32C_H

#include <stddef.h>
#include <stdint.h>

/* The CRC of the bytes that gave "crc", followed by these. Start from 0. */
uint32_t crc32c(uint32_t crc, const void *data, size_t length);

/* The same without special instructions, for processors that lack them. */
uint32_t crc32c_portable(uint32_t crc, const void *data, size_t length);

#endif
