/* Finding and reading forks, with segments of four blocks so that every layout is cheap to make. */
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "storage/file.h"
#include "storage/fork.h"

#include "tap.h"

#define BLOCK 1024
#define FULL (4 * BLOCK)
#define ABSENT (-1)
#define SEGMENTS 4

static const RelLocator locator = {GLOBAL_TABLESPACE, INVALID_OID, 7};

/* Each block is filled with its number plus one, or else with zeros. */
static void
make_segments(const Storage *storage, ForkNumber fork, const int sizes[SEGMENTS], bool zeros)
{
    for (uint32_t number = 0; number < SEGMENTS; number++)
    {
        char path[REL_PATH_SIZE];
        uint8_t bytes[2 * FULL];
        int fd;

        segment_path(&storage->layout, locator, fork, number, path);
        unlinkat(storage->directory, path, 0);
        if (sizes[number] == ABSENT)
            continue;
        for (size_t i = 0; i < sizeof(bytes); i++)
            bytes[i] = zeros ? 0 : (uint8_t) (number * 4 + i / BLOCK + 1);
        fd = openat(storage->directory, path, O_WRONLY | O_CREAT, 0600);
        if (fd < 0 || write(fd, bytes, (size_t) sizes[number]) != sizes[number] || close(fd) != 0)
            tap_abort(path);
    }
}

static void
is_error(Status status, const char *message)
{
    is_str(status != OK ? status->message : "no error", message, "%s", message);
    error_free(status);
}

static void
test_layouts(const Storage *storage)
{
    static const struct
    {
        int sizes[SEGMENTS];
        bool zeros;
        BlockNumber nblocks;
        const char *message;
    } cases[] = {
        {{0, ABSENT, ABSENT, ABSENT}, false, 0, NULL},
        {{FULL, ABSENT, ABSENT, ABSENT}, false, 4, NULL},
        {{FULL, FULL, BLOCK, ABSENT}, false, 9, NULL},
        {{BLOCK, 0, 0, ABSENT}, false, 1, NULL},
        {{FULL, BLOCK + 512, ABSENT, ABSENT}, true, 5, NULL},
        {{FULL, BLOCK + 512, ABSENT, ABSENT},
         false,
         0,
         "file \"global/7.1\", block 5: file ends after 512 bytes of the block"},
        {{ABSENT, FULL, ABSENT, ABSENT}, false, 0, "file \"global/7\" is missing"},
        {{BLOCK, 0, BLOCK, ABSENT},
         false,
         0,
         "file \"global/7\", block 1: segment is too short, but \"global/7.2\" has data"},
        {{FULL, ABSENT, ABSENT, BLOCK},
         false,
         0,
         "file \"global/7.1\", block 4: segment is missing, but \"global/7.3\" has data"},
        {{FULL + BLOCK, ABSENT, ABSENT, ABSENT},
         false,
         0,
         "file \"global/7\" is longer than a segment can be"},
    };

    for (size_t i = 0; i < lengthof(cases); i++)
    {
        Status status;
        Fork fork;

        make_segments(storage, MAIN_FORK, cases[i].sizes, cases[i].zeros);
        status = fork_find(storage, locator, MAIN_FORK, true, &fork);
        if (cases[i].message != NULL)
            is_error(status, cases[i].message);
        else
            ok(status == OK && fork.nblocks == cases[i].nblocks, "%u blocks", cases[i].nblocks);
    }
}

static void
test_reading(const Storage *storage, ForkNumber number)
{
    uint8_t pages[18 * BLOCK];
    Reader *reader;
    Fork fork;
    Status status;
    bool right = true;

    make_segments(storage, number, (int[]){FULL, FULL, FULL, BLOCK}, false);
    if (reader_create(storage, &reader) != OK || fork_find(storage, locator, number, true, &fork))
        tap_abort("could not open the fork");
    ok(reader_read(reader, &fork, 1, 12, pages) == OK, "reads across more segments than stay open");
    for (size_t i = 0; i < (size_t) 12 * BLOCK; i++)
        right &= pages[i] == i / BLOCK + 2;
    ok(right, "and gets each block");
    status = reader_read(reader, &fork, 0, 18, pages);
    if (number == MAIN_FORK)
        is_error(status, "file \"global/7.3\", block 13: file ends before the block does");
    else
        ok(status == OK && pages[12 * BLOCK] == 13 && pages[13 * BLOCK] == 0 &&
               pages[17 * BLOCK] == 0,
           "a map reads as zeros past its end");
    reader_free(reader);
    make_segments(storage, number, (int[]){ABSENT, ABSENT, ABSENT, ABSENT}, false);
}

static void
test_fifo(const Storage *storage)
{
    Bytes contents = {0};
    Fork fork;

    if (mkfifoat(storage->directory, "global/7", 0600) != 0)
        tap_abort("could not make a FIFO");
    is_error(fork_find(storage, locator, MAIN_FORK, true, &fork),
             "\"global/7\" is not a regular file");
    is_error(file_read_whole(storage->directory, "global/7", 100, &contents, NULL),
             "\"global/7\" is not a regular file");
    unlinkat(storage->directory, "global/7", 0);
}

int
main(void)
{
    const char *parent = getenv("TMPDIR");
    Storage storage = {.layout = {.version = version_by_major(NEWEST_MAJOR),
                                  .block_size = BLOCK,
                                  .segment_blocks = FULL / BLOCK}};
    char path[4096];

    snprintf(path, sizeof(path), "%s/reltool-forks-XXXXXX", parent != NULL ? parent : "/tmp");
    if (mkdtemp(path) == NULL || directory_open(AT_FDCWD, path, &storage.directory) != OK ||
        mkdirat(storage.directory, "global", 0700) != 0)
        tap_abort("could not make a directory");
    test_layouts(&storage);
    test_reading(&storage, MAIN_FORK);
    test_reading(&storage, VM_FORK);
    test_fifo(&storage);
    ok(unlinkat(storage.directory, "global", AT_REMOVEDIR) == 0 && rmdir(path) == 0,
       "reading left no file behind");
    return tap_done();
}
