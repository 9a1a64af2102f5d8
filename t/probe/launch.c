/*
 * Does for a test what it would do between fork and exec. To fork a Perl process that holds whole
 * clusters in memory costs more than most commands do, so Reltool::Child spawns this instead.
 *
 *     launch STDIN STDOUT STDERR REPORT UID GID DIRECTORY PRELOAD PROGRAM [ARGUMENT...]
 *
 * The first four are descriptors. REPORT is closed at the exec, or gets the reason for a failure.
 * An empty UID keeps the user. PRELOAD becomes LD_PRELOAD, which must not act on this program.
 */
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum
{
    ARG_STDIN = 1,
    ARG_REPORT = 4,
    ARG_UID,
    ARG_GID,
    ARG_DIRECTORY,
    ARG_PRELOAD,
    ARG_PROGRAM
};

/* Perl's own descriptors close at an exec. Those that it has inherited, as from make, are low. */
#define MOST_INHERITED 64

static int report = STDERR_FILENO;

static int
number(const char *text)
{
    return (int) strtol(text, NULL, 10);
}

static void
check(int result, const char *what)
{
    if (result >= 0)
        return;
    dprintf(report, "%s: %s", what, strerror(errno));
    _exit(127);
}

static void
set_descriptors(char **argv)
{
    report = number(argv[ARG_REPORT]);
    check(fcntl(report, F_SETFD, FD_CLOEXEC), "fcntl");
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        check(dup2(number(argv[ARG_STDIN + fd]), fd), "dup2");
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        close(number(argv[ARG_STDIN + fd]));
    for (int fd = STDERR_FILENO + 1; fd < MOST_INHERITED; fd++)
    {
        if (fd != report)
            close(fd);
    }
}

int
main(int argc, char **argv)
{
    static const int signals[] = {SIGINT, SIGTERM, SIGHUP, SIGPIPE};

    if (argc <= ARG_PROGRAM)
        return 127;
    set_descriptors(argv);
    for (size_t i = 0; i < sizeof(signals) / sizeof(signals[0]); i++)
        check(signal(signals[i], SIG_DFL) == SIG_ERR ? -1 : 0, "signal");
    if (argv[ARG_UID][0])
    {
        gid_t gid = (gid_t) number(argv[ARG_GID]);

        check(setgroups(1, &gid), "setgroups");
        check(setgid(gid), "setgid");
        check(setuid((uid_t) number(argv[ARG_UID])), "setuid");
    }
    check(chdir(argv[ARG_DIRECTORY]), "chdir");
    if (argv[ARG_PRELOAD][0])
        check(setenv("LD_PRELOAD", argv[ARG_PRELOAD], 1), "setenv");
    check(execv(argv[ARG_PROGRAM], argv + ARG_PROGRAM), "exec");
    return 127;
}
