#include "cli/process.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "util/memory.h"

static const struct
{
    int number;
    const char *reason;
} stop_signals[] = {{SIGINT, "interrupted by SIGINT"},
                    {SIGTERM, "interrupted by SIGTERM"},
                    {SIGHUP, "interrupted by SIGHUP"}};

/* The program's one mutable global: a signal handler has no other place to write to. */
static atomic_int caught_signal;

static void
note_signal(int number)
{
    caught_signal = number;
}

Status
process_prepare(void)
{
    struct sigaction ignore = {.sa_handler = SIG_IGN};

    setvbuf(stderr, NULL, _IOLBF, BUFSIZ);
    sigaction(SIGPIPE, &ignore, NULL);
    sigaction(SIGXFSZ, &ignore, NULL);

    /*
     * A relation file opened as descriptor 2 would have messages written into it. The filler is
     * read-only, so that a report sent there is still known to be lost.
     */
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDONLY) != fd)
            return fail_errno(ERR_READ, "could not open \"/dev/null\" for a closed stream");
    return OK;
}

void
process_catch_signals(bool second_kills)
{
    struct sigaction action = {.sa_handler = note_signal,
                               .sa_flags = SA_RESTART | (second_kills ? (int) SA_RESETHAND : 0)};

    for (size_t i = 0; i < lengthof(stop_signals); i++)
    {
        struct sigaction old;

        /* Under nohup the user wants the run to outlive the terminal. */
        if (sigaction(stop_signals[i].number, NULL, &old) == 0 && old.sa_handler != SIG_IGN)
            sigaction(stop_signals[i].number, &action, NULL);
    }
}

const char *
process_stop_reason(void)
{
    int number = atomic_load_explicit(&caught_signal, memory_order_relaxed);

    for (size_t i = 0; number != 0 && i < lengthof(stop_signals); i++)
        if (stop_signals[i].number == number)
            return stop_signals[i].reason;
    return NULL;
}

Status
process_flush_output(void)
{
    /* stdio forgets why an earlier write failed; one more byte finds out. */
    bool failed_before = ferror(stdout);

    if (failed_before)
        putc('\n', stdout);
    if (fflush(stdout) != 0)
        return fail_errno(ERR_WRITE, "could not write the report");
    if (failed_before)
        return fail(ERR_WRITE, "could not write all of the report");

    /* NFS tells of a full disk only when a descriptor is closed. */
    int copy = dup(STDOUT_FILENO);
    if (copy >= 0 && close(copy) != 0 && errno != EINTR)
        return fail_errno(ERR_WRITE, "could not write the report");
    return OK;
}
