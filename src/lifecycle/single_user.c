/* The child process of single_user.h: its start, its messages, its progress and its end. */
#include "lifecycle/single_user.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "format/wal.h"
#include "storage/file.h"
#include "util/assert.h"
#include "util/units.h"

#define NOT_EXECUTED 127
#define POLL_MS 100

/* Replay does not look for signals in this mode, so a server that only recovers gets this long to
 * obey one. */
#define SECONDS_TO_OBEY 1.0

/*
 * After an error within a buffer write, 12 and 13 wait in their exit for a lock that they hold
 * themselves (AbortBufferIO). One that sleeps for so long after such a FATAL, and uses no time, is
 * taken to hang.
 */
#define SECONDS_ASLEEP_RECOVERING 2.0
#define SECONDS_ASLEEP_OTHERWISE 20.0

typedef struct Watch
{
    const SingleUser *server;
    SingleUserEnd *end;
    pid_t pid;
    char line[SERVER_MESSAGE_SIZE];
    size_t length;
    bool failed;             /* it has said FATAL or PANIC */
    bool may_hang;           /* after what it has said */
    double last_seen_awake;  /* since then */
    unsigned long long time; /* that it had used by then, in clock ticks */
    double told_to_stop;     /* or 0 */
    Lsn replayed;
} Watch;

static _Noreturn void
become_server(const SingleUser *server, int input, int output, pid_t parent)
{
    struct sigaction usual = {.sa_handler = SIG_DFL};

    /* A core file would take the space that was just freed. */
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    sigaction(SIGXFSZ, &usual, NULL);
    sigaction(SIGTERM, &usual, NULL);

    /* In a session of its own, it gets no signal that was meant for this program's group. */
    if (setsid() >= 0 && prctl(PR_SET_PDEATHSIG, server->may_be_killed ? SIGKILL : SIGTERM) == 0 &&
        getppid() == parent && dup2(input, STDIN_FILENO) >= 0 && dup2(output, STDOUT_FILENO) >= 0 &&
        dup2(output, STDERR_FILENO) >= 0 && chdir(server->directory) == 0 &&
        fcntl(server->lock, F_SETFD, 0) == 0)
        execv(server->arguments[0], (char *const *) server->arguments);
    _exit(NOT_EXECUTED);
}

/*
 * Any FATAL is followed by the shutdown checkpoint (ShutdownXLOG), and on a network file system a
 * sync looks like sleep. So the one that ends a statement does not count: its abort releases every
 * lock (ShutdownPostgres), and a kill would empty the unlogged relations.
 */
static bool
may_hang_after_failure(const Watch *watch)
{
    const SingleUserEnd *end = watch->end;

    return watch->server->may_be_killed || watch->failed || end->watchword[0] || end->disk_full;
}

static void
take_line(Watch *watch)
{
    /* InteractiveBackend() prints this without a newline. */
    static const char prompt[] = "backend> ";
    SingleUserEnd *end = watch->end;
    const char *line = watch->line;

    watch->line[watch->length] = '\0';
    watch->length = 0;
    while (strncmp(line, prompt, strlen(prompt)) == 0)
        line += strlen(prompt);

    bool is_meant = watch->server->last_words && strstr(line, watch->server->last_words);
    bool is_failure =
        !is_meant && (strncmp(line, "FATAL:", 6) == 0 || strncmp(line, "PANIC:", 6) == 0);
    const char *watchword =
        watch->server->watchword ? strstr(line, watch->server->watchword) : NULL;

    if (watchword && !watch->failed)
        snprintf(end->watchword, sizeof(end->watchword), "%s", watchword);
    if (*line && !watch->failed)
        snprintf(end->first, sizeof(end->first), "%s", line);
    if (!is_failure)
        return;
    end->disk_full |= strstr(line, strerror(ENOSPC)) || strcasestr(line, "quota exceeded") ||
                      strstr(line, ": wrote only "); /* mdextend(), for a short write */
    watch->may_hang = may_hang_after_failure(watch);
    watch->failed = true;
    watch->last_seen_awake = monotonic_seconds();
}

/* Returns false at the end of the output. */
static bool
take_output(Watch *watch, int fd)
{
    char bytes[4096];
    ssize_t got = read(fd, bytes, sizeof(bytes));

    for (ssize_t i = 0; i < got; i++)
    {
        if (bytes[i] == '\n')
            take_line(watch);
        else if (watch->length < sizeof(watch->line) - 1)
            watch->line[watch->length++] = bytes[i];
    }
    return got > 0 || (got < 0 && errno == EINTR);
}

static Status
note_open_segment(void *context, int directory, const char *name)
{
    Watch *watch = context;
    uint32_t size = watch->server->cluster->control.wal_segment_size;
    char target[PATH_MAX] = {0};
    TimeLineId timeline;
    WalSegment segment;

    const char *file =
        readlinkat(directory, name, target, sizeof(target) - 1) > 0 ? strrchr(target, '/') : NULL;
    if (file && strlen(file + 1) == WAL_NAME_LENGTH &&
        wal_parse_name(file + 1, size, &timeline, &segment) && segment * size > watch->replayed)
    {
        /* Whether to stop is asked in any case. */
        error_free(monitor_advance(watch->server->monitor, segment * size - watch->replayed));
        watch->replayed = segment * size;
    }
    return OK;
}

/* No version tells of its progress in single-user mode, but each has its segment open. */
static void
show_progress(Watch *watch)
{
    char path[32];

    snprintf(path, sizeof(path), "/proc/%d/fd", (int) watch->pid);
    error_free(directory_each(AT_FDCWD, path, note_open_segment, watch));
}

/* A process that waits for a disk is in state D, and one that waits for a lock in state S. */
static bool
is_at_work(Watch *watch)
{
    char path[32], text[1024] = {0};
    size_t got;
    int fd = -1;

    snprintf(path, sizeof(path), "/proc/%d/stat", (int) watch->pid);

    Status status = file_open(AT_FDCWD, path, &fd, NULL);
    if (status == OK)
    {
        status = file_read_some(fd, path, text, sizeof(text) - 1, 0, &got);
        file_close(fd);
    }
    error_free(status);

    /* After the name come the state, ten other fields, and the user and system times. */
    char *field = strrchr(text, ')');
    bool awake = field && field[1] && field[2] != 'S';
    for (int skipped = 0; field && skipped < 12; skipped++)
        field = strchr(field + 1, ' ');
    if (!field)
        return awake;

    unsigned long long time = strtoull(field, &field, 10);
    time += strtoull(field, NULL, 10);
    awake |= time != watch->time;
    watch->time = time;
    return awake;
}

static void
end_if_due(Watch *watch)
{
    bool may_be_killed = watch->server->may_be_killed;
    Status stop = monitor_check(watch->server->monitor);
    double now = monotonic_seconds();

    if (stop != OK && watch->told_to_stop == 0)
    {
        kill(watch->pid, SIGTERM);
        watch->told_to_stop = now;
    }
    error_free(stop);
    if (watch->may_hang && is_at_work(watch))
        watch->last_seen_awake = now;
    if ((may_be_killed && watch->told_to_stop > 0 && now > watch->told_to_stop + SECONDS_TO_OBEY) ||
        (watch->may_hang &&
         now > watch->last_seen_awake +
                   (may_be_killed ? SECONDS_ASLEEP_RECOVERING : SECONDS_ASLEEP_OTHERWISE)))
        kill(watch->pid, SIGKILL);
}

static bool
has_ended(pid_t pid)
{
    siginfo_t info = {0};

    return waitid(P_PID, (id_t) pid, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid != 0;
}

/* A program that a statement started may hold the pipe open for ever. */
static void
watch_until_end(Watch *watch, int fd)
{
    for (;;)
    {
        if (poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, POLL_MS) > 0)
        {
            if (!take_output(watch, fd))
                break;
        }
        else if (has_ended(watch->pid))
            break;
        if (watch->server->may_be_killed)
            show_progress(watch);
        end_if_due(watch);
    }
    take_line(watch);
}

Status
single_user_run(const SingleUser *server, SingleUserEnd *end)
{
    Watch watch = {
        .server = server, .end = end, .replayed = server->cluster->control.checkpoint.redo};
    const char *program = server->arguments[0];
    pid_t parent = getpid();
    int ends[2];
    int how;

    Assert(program && server->lock >= 0);
    *end = (SingleUserEnd){0};
    TRY(monitor_check(server->monitor));

    /* The child could not say why this fails. */
    int input = open(server->input, O_RDONLY | O_CLOEXEC);
    if (input < 0)
        return fail_errno(ERR_READ, "could not open file \"%s\"", server->input);
    if (pipe2(ends, O_CLOEXEC) != 0)
    {
        Status error = fail_errno(ERR_WRITE, "could not create a pipe");

        close(input);
        return error;
    }

    /* If it was inherited as ignored, there would be no exit status to wait for. */
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    watch.pid = fork();
    if (watch.pid == 0)
        become_server(server, input, ends[1], parent);

    Status status = watch.pid < 0 ? fail_errno(ERR_WRITE, "could not start \"%s\"", program) : OK;
    close(input);
    close(ends[1]);
    if (status == OK)
        watch_until_end(&watch, ends[0]);
    close(ends[0]);
    TRY(status);
    while (waitpid(watch.pid, &how, 0) < 0)
    {
        if (errno != EINTR)
            return fail_errno(ERR_WRITE, "could not wait for \"%s\"", program);
    }
    snprintf(end->ending, sizeof(end->ending), "%s %d", WIFEXITED(how) ? "exit status" : "signal",
             WIFEXITED(how) ? WEXITSTATUS(how) : WTERMSIG(how));
    return watch.told_to_stop > 0 ? monitor_check(server->monitor) : OK;
}
