/* Checks and writes the file of --after-script. command/common/after_script.c has its contents. */
#include "lifecycle/after_file.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <unistd.h>

#include "files/destination.h"
#include "files/relocate.h"
#include "storage/file.h"

#define TITLE "-- What pg_reltool has left for the running server.\n\\set ON_ERROR_STOP on\n"
#define GUARD                                                                                      \
    TITLE "DO $$BEGIN RAISE 'pg_reltool has not finished this script' USING HINT = "               \
          "'Run pg_reltool resume. If no run is unfinished, pg_reltool inspect lists the invalid " \
          "indexes.'; END$$;\n"
#define HEAD                                                                                       \
    TITLE "-- Run it on the primary, as a superuser and outside a transaction: psql -X -f FILE\n"  \
          "-- It stops at the first error. The required steps come first, and each step can be "   \
          "repeated."

/* Both are filled up to this, and so change in one sector. */
#define HEAD_SIZE 272

/* The run's WAL may take all that is free, so room for some hundred steps is taken first. */
#define RESERVED_SIZE 16384

/* That of a WAL segment with an offset, and the lines that every note has room for. */
#define REST_OF_NOTE (48 + FENCE_OPTIONS_LEAST + sizeof(FENCE_AFTER_SCRIPT))

_Static_assert(sizeof(GUARD) <= HEAD_SIZE && sizeof(HEAD) <= HEAD_SIZE, "both fit");

const char *
after_file_path(const ChangeOptions *options)
{
    return options->after_file && options->after_file->path[0] ? options->after_file->path : NULL;
}

static Status
cannot_write(const char *path)
{
    bool is_denied = errno == EACCES || errno == EPERM;
    Status error = fail_errno(ERR_USAGE, "could not write the after-script \"%s\"", path);

    return with_hint(error, is_denied ? "It is written by the data directory's owner, also when "
                                        "root runs the command. Choose a place where that user "
                                        "may write."
                                      : "Choose another place for it.");
}

/* Of a file that need not exist, in a directory that must. */
static Status
resolve(const char *given, PathText *path)
{
    PathText copy, directory;
    const char *slash = strrchr(given, '/');

    if (realpath(given, path->text))
        return OK;
    if (errno != ENOENT || (slash && !slash[1]))
        return cannot_write(given);
    snprintf(copy.text, sizeof(copy.text), "%s", given);
    if (!realpath(dirname(copy.text), directory.text))
        return cannot_write(given);
    return path_join(strcmp(directory.text, "/") == 0 ? "" : directory.text,
                     slash ? slash + 1 : given, path);
}

static PathText
directory_of(const char *path)
{
    PathText directory;
    int length = (int) (strrchr(path, '/') - path);

    snprintf(directory.text, sizeof(directory.text), "%.*s", Max(length, 1), path);
    return directory;
}

/* The data directory may be all that a container shares with the server. */
static Status
require_harmless_place(const Cluster *cluster, const char *path)
{
    PathText directory = directory_of(path);
    const char *suffix = strrchr(path, '.');

    if (strcmp(directory.text, cluster->path) == 0 && suffix && strcmp(suffix, ".sql") == 0)
        return OK;

    Status status = destination_require_outside(cluster, directory.text, "after-script");
    if (status == OK || status->os_error != 0)
        return status;
    error_free(status);
    return with_hint(
        fail(ERR_USAGE, "the after-script \"%s\" would lie among the cluster's files", path),
        "Put it outside the cluster, or directly in the data directory with a name that ends in "
        "\".sql\".");
}

/* A dry run may be another user's, or see the directory through a read-only mount. */
static Status
require_writable(const Cluster *cluster, const char *path, bool dry_run)
{
    struct stat info;
    bool exists = lstat(path, &info) == 0;

    if (!exists && is_system_fault(errno))
        return cannot_write(path);
    if (exists && (!S_ISREG(info.st_mode) || info.st_nlink > 1))
        return with_hint(
            fail(ERR_USAGE, "the after-script \"%s\" %s", path,
                 S_ISREG(info.st_mode) ? "has more than one hard link" : "is not a regular file"),
            "Name a file that may be created or overwritten.");
    if (geteuid() != cluster->owner ||
        (exists ? access(path, R_OK | W_OK) : access(directory_of(path).text, W_OK | X_OK)) == 0 ||
        (dry_run && errno == EROFS))
        return OK;
    return cannot_write(path);
}

static Status
require_room_in_note(const ChangeOptions *options, const char *path)
{
    PathText journal = {""};

    if (options->journal_directory && !realpath(options->journal_directory, journal.text))
        journal.text[0] = '\0';
    if (strlen(path) < AFTER_PATH_SIZE && !strchr(path, '\n') &&
        strlen(path) + strlen(journal.text) + REST_OF_NOTE < FENCE_PATH_SIZE)
        return OK;
    return with_hint(fail(ERR_USAGE, "path \"%s\" is too long, or holds a newline", path),
                     "Resume must find the after-script again. Give it a path of at most %d bytes, "
                     "and of %zu together with --journal-dir.",
                     AFTER_PATH_SIZE - 1, FENCE_PATH_SIZE - 1 - REST_OF_NOTE);
}

static Status
require_not_undo_file(const ChangeOptions *options, const char *path)
{
    PathText undo;

    if (!options->undo_file)
        return OK;

    Status status = resolve(options->undo_file, &undo);
    bool is_same = status == OK && strcmp(undo.text, path) == 0;

    error_free(status);
    return is_same ? fail(ERR_USAGE, "--after-script and --undo-file name the same file") : OK;
}

Status
after_file_check(const Cluster *cluster, const ChangeOptions *options)
{
    AfterFile *file = options->after_file;
    PathText path;

    if (!file || !file->given || file->path[0])
        return OK;
    TRY(resolve(file->given, &path));
    TRY(require_writable(cluster, path.text, options->dry_run));
    TRY(require_harmless_place(cluster, path.text));
    TRY(require_room_in_note(options, path.text));
    TRY(require_not_undo_file(options, path.text));
    memcpy(file->path, path.text, strlen(path.text) + 1);
    return OK;
}

void
after_file_inherit(const ChangeOptions *options, const FenceNote *note)
{
    AfterFile *file = options->after_file;

    for (const char *line = note->options; file && !file->path[0] && *line;)
    {
        size_t length = strcspn(line, "\n"), skip = strlen(FENCE_AFTER_SCRIPT);

        if (strncmp(line, FENCE_AFTER_SCRIPT "/", skip + 1) == 0 && length - skip < AFTER_PATH_SIZE)
        {
            memcpy(file->path, line + skip, length - skip);
            file->is_inherited = true;
        }
        line += length + (line[length] == '\n');
    }
}

static Status
write_head(int fd, const char *path, const char *text, size_t size)
{
    char head[RESERVED_SIZE];

    memset(head, ' ', HEAD_SIZE);
    memset(head + HEAD_SIZE - 1, '\n', sizeof(head) - HEAD_SIZE + 1);
    memcpy(head, text, strnlen(text, HEAD_SIZE));
    return write_fully(fd, path, 0, head, size);
}

static Status
sync_unless(bool no_sync, int fd, const char *path)
{
    return no_sync || fsync(fd) == 0 || errno == EINVAL
               ? OK
               : fail_errno(ERR_WRITE, "could not fsync \"%s\"", path);
}

static Status
sync_directory_of(bool no_sync, const char *path)
{
    PathText directory = directory_of(path);
    int fd = open(directory.text, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    /* A directory that may be written need not be readable. */
    if (fd < 0)
        return is_system_fault(errno)
                   ? fail_errno(ERR_WRITE, "could not open directory \"%s\"", directory.text)
                   : OK;

    Status status = sync_unless(no_sync, fd, directory.text);
    file_close(fd);
    return status;
}

/* Nobody has named it on this command line, and it may have become something else since. */
static Status
require_own(int fd, const char *path)
{
    char start[sizeof(TITLE) - 1];
    ssize_t got = pread(fd, start, sizeof(start), 0);

    if (got < 0)
        return fail_errno(ERR_READ, "could not read file \"%s\"", path);
    return memcmp(start, TITLE, (size_t) got) == 0
               ? OK
               : fail(ERR_REFUSED, "file \"%s\" is no longer the run's after-script", path);
}

static Status
fill(int fd, const char *path, bool no_sync, const char *body, size_t length)
{
    TRY(write_head(fd, path, GUARD, body ? HEAD_SIZE : RESERVED_SIZE));
    if (body)
    {
        TRY(sync_unless(no_sync, fd, path));
        TRY(write_fully(fd, path, HEAD_SIZE, body, length));
    }
    if (ftruncate(fd, (off_t) (body ? HEAD_SIZE + length : RESERVED_SIZE)) != 0)
        return fail_errno(ERR_WRITE, "could not truncate file \"%s\"", path);
    TRY(sync_unless(no_sync, fd, path));
    TRY(sync_directory_of(no_sync, path));
    if (!body)
        return OK;
    TRY(write_head(fd, path, HEAD, HEAD_SIZE));
    return sync_unless(no_sync, fd, path);
}

static bool
has_guard(int fd)
{
    char start[sizeof(GUARD) - 1];

    return pread(fd, start, sizeof(start), 0) == sizeof(start) &&
           memcmp(start, GUARD, sizeof(start)) == 0;
}

Status
after_file_write(const ChangeOptions *options, const char *body, size_t length)
{
    AfterFile *file = options->after_file;
    const char *path = file->path;
    int fd = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0666);

    if (fd < 0)
        return fail_errno(ERR_WRITE, "could not open file \"%s\"", path);

    Status status = file->is_inherited ? require_own(fd, path) : OK;
    if (status == OK)
    {
        status = fill(fd, path, options->no_sync, body, length);

        /* psql would take an empty file, or an older script, for all that there is to do. */
        if (status != OK && !has_guard(fd))
            (void) unlink(path);
    }
    if (close(fd) != 0 && status == OK)
        status = fail_errno(ERR_WRITE, "could not close file \"%s\"", path);
    return status;
}

static bool
shares_disk_with_data(const Cluster *cluster, const char *path)
{
    struct stat ours, theirs;

    return stat(directory_of(path).text, &ours) == 0 && stat(cluster->path, &theirs) == 0 &&
           ours.st_dev == theirs.st_dev;
}

Status
after_file_take(const Cluster *cluster, const ChangeOptions *options)
{
    AfterFile *file = options->after_file;

    /* Trouble with an inherited one must not keep the server down. */
    if (!after_file_path(options) || file->is_taken || file->is_inherited || options->dry_run)
        return OK;

    Status status = after_file_write(options, NULL, 0);
    if (status != OK && !(error_is_disk_full(status) && shares_disk_with_data(cluster, file->path)))
        return with_hint(with_kind(in_context(status, "option --after-script"), ERR_USAGE),
                         "Choose another place for it.");
    error_free(status);
    file->is_taken = true;
    return OK;
}
