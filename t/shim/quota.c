/*
 * Simulated file systems. A tree's use is the sum of its files' lengths, each rounded up to a
 * block. Growth is booked as it happens. The tree is measured again before anything is refused and
 * whenever the figure has aged, which is how freed space and other programs' files come to count.
 */
#include "shim.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define MAX_TREES 8
#define MAX_AGE_MS 50
#define FIRST_DEVICE 0x7E570000

struct Quota
{
    Path root;
    int64_t limit;
    _Atomic int64_t used;
    _Atomic int64_t measured_ms;
    _Atomic int64_t measured_after; /* so many changes */
};

/* Shared with forked children, such as a server's backends. */
static Quota *trees;
static int tree_count;

/* Nobody else writes during a steady run, so a measure holds until it or a child changes a file. */
static bool is_alone;
static _Atomic int64_t changes = 1;

/* SHIM_QUOTA is BYTES=DIRECTORY, with colons between several. */
__attribute__((constructor)) static void
quota_configure(void)
{
    char *text = getenv("SHIM_QUOTA");

    if (!text)
        return;
    is_alone = getenv("SHIM_STEADY") && is_chosen_program();
    trees = mmap(NULL, MAX_TREES * sizeof(Quota), PROT_READ | PROT_WRITE,
                 MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (trees == MAP_FAILED)
        abort();
    while (*text)
    {
        int64_t limit = strtoll(text, &text, 10);
        size_t length = strcspn(text, ":");

        if (*text != '=' || length > PATH_MAX || tree_count == MAX_TREES)
            abort();
        trees[tree_count].limit = limit;
        memcpy(trees[tree_count++].root.text, text + 1, length - 1);
        text += length + (text[length] == ':');
    }
}

bool
quota_any(void)
{
    return tree_count > 0;
}

Quota *
quota_of(const Path *path)
{
    Quota *innermost = NULL;
    size_t longest = 0;

    for (int i = 0; i < tree_count; i++)
    {
        size_t length = strlen(trees[i].root.text);

        if (length > longest && strncmp(path->text, trees[i].root.text, length) == 0 &&
            (path->text[length] == '/' || path->text[length] == '\0'))
        {
            innermost = &trees[i];
            longest = length;
        }
    }
    return innermost;
}

static int64_t
whole_blocks(int64_t bytes)
{
    return (bytes + QUOTA_BLOCK - 1) / QUOTA_BLOCK * QUOTA_BLOCK;
}

static int64_t bytes_under(const Quota *quota, const Path *path);

static int64_t
bytes_of_entry(const Quota *quota, int directory, const char *name)
{
    struct stat status;
    Path child;

    if (strcmp(name, ".") == 0 || strcmp(name, "..") == 0 ||
        REAL(fstatat)(directory, name, &status, AT_SYMLINK_NOFOLLOW) != 0)
        return 0;
    if (!S_ISDIR(status.st_mode))
        return S_ISREG(status.st_mode) ? whole_blocks(status.st_size) : 0;
    path_at(&child, directory, name, false);
    return bytes_under(quota, &child);
}

/* Without opendir(), whose memory t/preload/starve.c could withhold. */
static int64_t
bytes_under(const Quota *quota, const Path *path)
{
    int directory =
        quota_of(path) == quota ? REAL(open)(path->text, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    _Alignas(struct dirent64) char entries[8192];
    int64_t bytes = 0;

    if (directory < 0)
        return 0;
    for (ssize_t length; (length = getdents64(directory, entries, sizeof entries)) > 0;)
    {
        for (ssize_t at = 0; at < length;)
        {
            const struct dirent64 *entry = (const void *) (entries + at);

            bytes += bytes_of_entry(quota, directory, entry->d_name);
            at += entry->d_reclen;
        }
    }
    REAL(close)(directory);
    return bytes;
}

static int64_t
now_ms(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t) now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

void
quota_note_change(void)
{
    changes++;
}

int64_t
quota_free(Quota *quota)
{
    int64_t seen = changes;
    int64_t used =
        is_alone && quota->measured_after == seen ? quota->used : bytes_under(quota, &quota->root);

    quota->used = used;
    quota->measured_after = seen;
    quota->measured_ms = now_ms();
    return used < quota->limit ? (quota->limit - used) / QUOTA_BLOCK * QUOTA_BLOCK : 0;
}

int64_t
quota_grow(Quota *quota, int64_t size, int64_t end)
{
    int64_t needed = whole_blocks(end) - whole_blocks(size);

    if (needed <= 0)
        return end;
    if (quota->used + needed > quota->limit || now_ms() - quota->measured_ms > MAX_AGE_MS)
    {
        int64_t room = quota_free(quota);

        if (room < needed)
        {
            needed = room;
            end = whole_blocks(size) + room;
        }
    }
    quota->used += needed;
    return end;
}

int64_t
quota_limit(const Quota *quota)
{
    return quota->limit;
}

dev_t
quota_device(const Quota *quota)
{
    return (dev_t) (FIRST_DEVICE + (quota - trees));
}
