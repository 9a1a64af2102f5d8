/* Tells apart the places in a program from which a call is made. */
#ifndef RELTOOL_SHIM_PLACE_H
#define RELTOOL_SHIM_PLACE_H

#include <execinfo.h>
#include <stdint.h>
#include <sys/auxv.h>

#define PLACE_MAX_FRAMES 100
#define PLACE_MAX_PROGRAM_BYTES ((uintptr_t) 1 << 28)

/*
 * A hash of all callers within the program, which is the same in every run of it. The first call in
 * a process allocates memory.
 */
static inline uint64_t
place_of_call(void)
{
    void *frames[PLACE_MAX_FRAMES];
    int count = backtrace(frames, PLACE_MAX_FRAMES);
    uintptr_t start = getauxval(AT_PHDR);
    uint64_t hash = 0;

    for (int i = 0; i < count; i++)
    {
        uintptr_t offset = (uintptr_t) frames[i] - start;

        if (offset < PLACE_MAX_PROGRAM_BYTES)
            hash = (hash ^ hash >> 32 ^ offset) * UINT64_C(0x9E3779B97F4A7C15);
    }
    return hash;
}

#endif
