/* Makes, reads and removes the claims of claim.h. */
#include "files/claim.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "storage/file.h"
#include "util/assert.h"
#include "util/crc32c.h"

typedef struct Listing
{
    const Cluster *cluster;
    const char *directory;
    char place[64]; /* how the name of a claim that was made there starts */
    char ours[128];
    Claim *claim;
    Files *files;
} Listing;

bool
is_claim_name(const char *name)
{
    return strncmp(name, CLAIM_PREFIX, strlen(CLAIM_PREFIX)) == 0;
}

static void
name_claim(const Listing *listing, const struct stat *data_directory, char *name, size_t size)
{
    snprintf(name, size, "%s%llx.%llx", listing->place, (unsigned long long) data_directory->st_dev,
             (unsigned long long) data_directory->st_ino);
}

/* Leaves the names empty if there is no such directory. */
static Status
begin_listing(const Cluster *cluster, const char *directory, Listing *listing)
{
    PathText path, real;
    struct stat info;

    *listing = (Listing){.cluster = cluster, .directory = directory};
    TRY(path_join(directory[0] == '/' ? "" : cluster->path, directory, &path));
    if (!realpath(path.text, real.text) || stat(real.text, &info) != 0)
        return errno == ENOENT || errno == ENOTDIR || errno == ELOOP
                   ? OK
                   : fail_errno(ERR_READ, "could not stat directory \"%s\"", directory);
    if (!S_ISDIR(info.st_mode))
        return OK;

    /* Links know it by its path, and its inode may change from one mount to the next. */
    snprintf(listing->place, sizeof(listing->place), CLAIM_PREFIX "%08x.",
             (unsigned) crc32c(0, real.text, strlen(real.text)));
    TRY(path_examine(cluster, ".", &info));
    name_claim(listing, &info, listing->ours, sizeof(listing->ours));
    return OK;
}

/* The path only makes a refusal firmer, so a claim counts without it too. */
static Status
read_holder(int directory, const char *name, PathText *holder)
{
    Bytes bytes = {0};
    Status status = file_read_whole(directory, name, sizeof(holder->text) - 1, &bytes, NULL);

    snprintf(holder->text, sizeof(holder->text), "%s",
             status == OK ? (const char *) bytes.items : "");
    vec_free(&bytes);
    return error_keep_system_fault(status);
}

/* An empty directory in the place of one that was removed may well have got its inode. */
static Status
judge_holder(const Listing *listing, const char *name, Claim *claim)
{
    const char *holder = claim->holder.text;
    char expected[sizeof(listing->ours)];
    char control[PATH_MAX + sizeof(CONTROL_PATH)];
    struct stat info;

    claim->kind = CLAIM_DOUBTFUL;
    if (holder[0] != '/')
        return OK;
    snprintf(control, sizeof(control), "%s/" CONTROL_PATH, holder);
    if (stat(holder, &info) != 0 || access(control, F_OK) != 0)
        return is_system_fault(errno) ? fail_errno(ERR_READ, "could not stat file \"%s\"", control)
                                      : OK;
    name_claim(listing, &info, expected, sizeof(expected));
    if (strcmp(expected, name) == 0)
        claim->kind = CLAIM_FOREIGN;
    return OK;
}

static Status
judge_entry(void *context, int directory, const char *name)
{
    const Listing *listing = context;
    Claim found = {.kind = CLAIM_COPIED};

    if (!is_claim_name(name))
        return OK;
    if (strcmp(name, listing->ours) == 0)
        found.kind = CLAIM_OURS;
    else if (strncmp(name, listing->place, strlen(listing->place)) == 0)
    {
        Status status = read_holder(directory, name, &found.holder);

        if (status == OK)
            status = judge_holder(listing, name, &found);
        if (status != OK)
            return with_hint(
                status,
                SYSTEM_FAULT_HINT
                " If no other cluster uses the WAL in \"%s\", you may remove \"%s\" there.",
                listing->directory, name);
    }
    if (found.kind > listing->claim->kind)
        *listing->claim = found;
    return OK;
}

Status
claim_examine(const Cluster *cluster, const char *directory, Claim *claim)
{
    Listing listing;

    *claim = (Claim){0};
    TRY(begin_listing(cluster, directory, &listing));
    listing.claim = claim;
    return listing.ours[0]
               ? directory_each(cluster->storage.directory, directory, judge_entry, &listing)
               : OK;
}

static Status
remove_unless_ours(void *context, int directory, const char *name)
{
    const Listing *listing = context;
    PathText path;

    (void) directory;
    if (!is_claim_name(name) || strcmp(name, listing->ours) == 0)
        return OK;
    TRY(path_join(listing->directory, name, &path));
    return files_unlink(listing->files, path.text);
}

static Status
remove_others(Listing *listing, Files *files)
{
    listing->files = files;
    TRY(directory_each(listing->cluster->storage.directory, listing->directory, remove_unless_ours,
                       listing));
    return files_sync(files);
}

Status
claim_take(const Cluster *cluster, Files *files, const char *directory)
{
    Listing listing;
    PathText path;

    Assert(cluster->path[0] == '/');
    TRY(begin_listing(cluster, directory, &listing));
    if (!listing.ours[0])
        return fail(ERR_READ, "could not find directory \"%s\"", directory);
    TRY(path_join(directory, listing.ours, &path));
    TRY(files_extend(files, path.text, 0));
    TRY(files_adopt(files, path.text));

    /* A full disk must not keep WAL from leaving it. */
    Status status = files_write(files, path.text, 0, cluster->path, strlen(cluster->path));
    if (status != OK && !error_is_disk_full(status))
        return status;
    error_free(status);
    TRY(files_sync(files));
    return remove_others(&listing, files);
}

Status
claim_release(const Cluster *cluster, Files *files, const char *directory)
{
    Listing listing;

    TRY(begin_listing(cluster, directory, &listing));
    if (!listing.ours[0])
        return OK;
    listing.ours[0] = '\0';
    return remove_others(&listing, files);
}
