/*
 * Stands in for libFuzzer in the test suite, with any compiler: blind ROUNDS FILE... runs each
 * file, then so many mutants of them. The input being run is kept in the file "input".
 */
#include <fcntl.h>

#include "../unit/tap.h"
#include "fuzz.h"
#include "storage/file.h"

#define CAPACITY (2 * FUZZ_MAX_INPUT)

static Rng rng;

size_t
LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size)
{
    uint32_t at = rng_below(&rng, (uint32_t) size);
    uint32_t from = rng_below(&rng, (uint32_t) size);

    switch (rng_below(&rng, 8))
    {
        case 0:
            return at + 1;
        case 1:
            if (at + size - from > max_size)
                return size;
            memmove(data + at, data + from, size - from);
            return at + size - from;
        case 2:
        case 3:
            data[at] = (uint8_t) rng_next(&rng);
            return size;
        default:
            data[at] ^= (uint8_t) (1U << rng_below(&rng, 8));
            return size;
    }
}

static void
run(const char *path, unsigned mutations)
{
    static uint8_t data[CAPACITY];
    Bytes file = {0};

    MUST(file_read_whole(AT_FDCWD, path, CAPACITY, &file, NULL));
    size_t size = file.count;
    memcpy(data, file.items, size);
    vec_free(&file);
    while (mutations-- > 0)
        size = LLVMFuzzerCustomMutator(data, size, CAPACITY, (unsigned) rng_next(&rng));
    scratch_file("input", size, 0, data, size);
    LLVMFuzzerTestOneInput(data, size);
}

int
main(int argc, char **argv)
{
    LLVMFuzzerInitialize(&argc, &argv);
    PROMISE(argc > 2);
    rng = rng_seeded(1);
    for (int i = 2; i < argc; i++)
        run(argv[i], 0);
    for (unsigned long left = strtoul(argv[1], NULL, 10); left > 0; left--)
        run(argv[2 + rng_below(&rng, (uint32_t) argc - 2)], 1 + rng_below(&rng, 3));
    return 0;
}
