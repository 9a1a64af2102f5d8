/* Counts calls, logs them, and picks the one that goes wrong. */
#include "place.h"
#include "shim.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <regex.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The texts are copies, since a server writes its process title over the environment. */
static struct
{
    char kinds[256]; /* of which none is part of another's name; empty while there is nothing to do
                      */
    char action[16];
    char log[PATH_MAX];
    bool logs_only_hits;
    bool logs_places;
    long at;
    int number; /* errno or signal */
    unsigned seconds;
    bool persists;
    bool has_pattern;
    regex_t pattern;
    _Atomic long calls;
} fault;

static long
number_from(const char *variable)
{
    const char *text = getenv(variable);

    return text ? strtol(text, NULL, 0) : 0;
}

static const char *
text_from(const char *variable)
{
    const char *text = getenv(variable);

    return text ? text : "";
}

__attribute__((constructor)) static void
fault_configure(void)
{
    const char *pattern = getenv("SHIM_PATH");

    if (!is_chosen_program())
        return;
    fault.has_pattern = pattern != NULL;
    if (pattern && regcomp(&fault.pattern, pattern, REG_EXTENDED | REG_NOSUB) != 0)
        abort();
    snprintf(fault.action, sizeof fault.action, "%s", text_from("SHIM_ACTION"));
    snprintf(fault.log, sizeof fault.log, "%s", text_from("SHIM_LOG"));
    fault.logs_only_hits = number_from("SHIM_ONLY_HITS") != 0;
    fault.logs_places = number_from("SHIM_PLACES") != 0;
    fault.at = number_from("SHIM_AT");
    fault.number = (int) number_from("SHIM_NUMBER");
    fault.seconds = (unsigned) number_from("SHIM_SECONDS");
    fault.persists = number_from("SHIM_PERSIST") != 0;
    snprintf(fault.kinds, sizeof fault.kinds, "%s", text_from("SHIM_CALLS"));
}

static void
read_fd_link(Path *path, int fd)
{
    char link[32];

    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);

    ssize_t length = readlink(link, path->text, sizeof path->text - 1);
    path->text[length > 0 ? length : 0] = '\0';
}

void
path_of_fd(Path *path, int fd)
{
    struct stat status;

    path->text[0] = '\0';
    if (fd > STDERR_FILENO && REAL(fstat)(fd, &status) == 0 &&
        (S_ISREG(status.st_mode) || S_ISDIR(status.st_mode)))
        read_fd_link(path, fd);
}

/* The kernel does in three calls what takes realpath() one for each part of the name. */
static bool
resolve(Path *path, int dir_fd, const char *name)
{
    int fd = REAL(openat)(dir_fd, name, O_PATH | O_CLOEXEC);

    path->text[0] = '\0';
    if (fd < 0)
        return false;
    read_fd_link(path, fd);
    REAL(close)(fd);
    return true;
}

void
path_at(Path *path, int dir_fd, const char *name, bool follow)
{
    const char *slash = strrchr(name, '/');
    Path parent;

    if (follow && resolve(path, dir_fd, name))
        return;
    if (slash || dir_fd == AT_FDCWD)
    {
        snprintf(parent.text, sizeof parent.text, "%.*s.", slash ? (int) (slash + 1 - name) : 0,
                 name);
        resolve(path, dir_fd, parent.text);
    }
    else
        read_fd_link(path, dir_fd);

    size_t length = strlen(path->text);
    if (length > 0)
        snprintf(path->text + length, sizeof path->text - length, "/%s", slash ? slash + 1 : name);
}

bool
fault_watches(const char *kind)
{
    return strstr(fault.kinds, kind) != NULL;
}

/* One write for each line, so that threads and processes can share the log. */
static void
log_call(const char *kind, const Path *path, int64_t offset, int64_t length, bool hit)
{
    char line[PATH_MAX + 100];
    int bytes =
        snprintf(line, sizeof line, "%s\t%d\t%" PRId64 "\t%" PRId64 "\t%" PRIx64 "\t%s\n", kind,
                 hit, offset, length, fault.logs_places ? place_of_call() : 0, path->text);
    int fd = REAL(open)(fault.log, O_WRONLY | O_APPEND | O_CLOEXEC);

    if (fd < 0 || REAL(write)(fd, line, (size_t) bytes) != bytes || REAL(close)(fd) != 0)
        abort();
}

void
fault_die(void)
{
    kill(true_pid(), SIGKILL);
    for (;;)
        pause();
}

static Verdict
act(const char *kind)
{
    if (strcmp(fault.action, "fail") == 0)
    {
        errno = fault.number;
        return VERDICT_FAIL;
    }
    if (strcmp(fault.action, "short") == 0)
        return VERDICT_SHORT;
    if (strcmp(fault.action, "tear") == 0 && strcmp(kind, "write") == 0)
        return VERDICT_TEAR;
    if (strcmp(fault.action, "sleep") == 0)
        sleep(fault.seconds);
    else if (strcmp(fault.action, "signal") == 0)
        kill(true_pid(), fault.number);
    else
        fault_die();
    return VERDICT_PASS;
}

Verdict
fault_check(const char *kind, const Path *path, int64_t offset, int64_t length)
{
    long call;
    bool hit;

    if (!fault_watches(kind) || path->text[0] == '\0')
        return VERDICT_PASS;
    if (fault.has_pattern && regexec(&fault.pattern, path->text, 0, NULL, 0) != 0)
        return VERDICT_PASS;
    call = ++fault.calls;
    hit = fault.action[0] && (call == fault.at || (fault.persists && call > fault.at));
    if (fault.log[0] && (hit || !fault.logs_only_hits))
        log_call(kind, path, offset, length, hit);
    return hit ? act(kind) : VERDICT_PASS;
}
