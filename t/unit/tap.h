/*
 * TAP output and seeded random numbers for the C unit tests. A test is one file in t/unit/
 * whose main() ends with "return tap_done();".
 */
#ifndef RELTOOL_TAP_H
#define RELTOOL_TAP_H

#include <inttypes.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Each takes a printf format that names the test, and returns whether it passed. */
#define ok(condition, ...) tap_ok(__FILE__, __LINE__, (condition), __VA_ARGS__)
#define is_int(got, want, ...)                                                                     \
    tap_is_int(__FILE__, __LINE__, (int64_t) (got), (int64_t) (want), __VA_ARGS__)
#define is_str(got, want, ...) tap_is_str(__FILE__, __LINE__, (got), (want), __VA_ARGS__)

static unsigned tap_tests;
static unsigned tap_failures;

__attribute__((format(printf, 1, 2))) static inline void
diag(const char *format, ...)
{
    va_list args;

    fflush(stdout);
    va_start(args, format);
    fputs("# ", stderr);
    vfprintf(stderr, format, args);
    fputc('\n', stderr);
    va_end(args);
}

/* For a test that cannot go on, such as one whose setup failed. */
__attribute__((noreturn)) static inline void
tap_abort(const char *why)
{
    diag("cannot go on: %s", why);
    exit(EXIT_FAILURE);
}

__attribute__((format(printf, 4, 0))) static inline void
tap_report(const char *file, int line, bool passed, const char *format, va_list args)
{
    printf("%sok %u - ", passed ? "" : "not ", ++tap_tests);
    vprintf(format, args);
    putchar('\n');
    if (!passed)
    {
        tap_failures++;
        diag("failed test %u at %s:%d", tap_tests, file, line);
    }
}

__attribute__((format(printf, 4, 5))) static inline bool
tap_ok(const char *file, int line, bool passed, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    tap_report(file, line, passed, format, args);
    va_end(args);
    return passed;
}

__attribute__((format(printf, 5, 6))) static inline bool
tap_is_int(const char *file, int line, int64_t got, int64_t want, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    tap_report(file, line, got == want, format, args);
    va_end(args);
    if (got != want)
        diag("got %" PRId64 ", expected %" PRId64, got, want);
    return got == want;
}

__attribute__((format(printf, 5, 6))) static inline bool
tap_is_str(const char *file, int line, const char *got, const char *want, const char *format, ...)
{
    bool same = got && want ? strcmp(got, want) == 0 : got == want;
    va_list args;

    va_start(args, format);
    tap_report(file, line, same, format, args);
    va_end(args);
    if (!same)
        diag("got \"%s\", expected \"%s\"", got ? got : "(null)", want ? want : "(null)");
    return same;
}

/* Prints the plan and returns the exit status. */
static inline int
tap_done(void)
{
    printf("1..%u\n", tap_tests);
    return tap_tests > 0 && tap_failures == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

/* SplitMix64: the same sequence on every platform. */
typedef struct Rng
{
    uint64_t state;
} Rng;

/* Starts from the given seed, or from RELTOOL_SEED if that is set, and prints which. */
static inline Rng
rng_seeded(uint64_t seed)
{
    const char *chosen = getenv("RELTOOL_SEED");

    if (chosen && *chosen)
        seed = strtoull(chosen, NULL, 0);
    printf("# seed %" PRIu64 "\n", seed);
    return (Rng){seed};
}

static inline uint64_t
rng_next(Rng *rng)
{
    uint64_t z = rng->state += UINT64_C(0x9E3779B97F4A7C15);

    z = (z ^ (z >> 30)) * UINT64_C(0xBF58476D1CE4E5B9);
    z = (z ^ (z >> 27)) * UINT64_C(0x94D049BB133111EB);
    return z ^ (z >> 31);
}

/* A number in [0, bound). */
static inline uint32_t
rng_below(Rng *rng, uint32_t bound)
{
    return (uint32_t) (((rng_next(rng) >> 32) * bound) >> 32);
}

static inline void
rng_fill(Rng *rng, void *bytes, size_t length)
{
    for (size_t i = 0; i < length; i++)
        ((unsigned char *) bytes)[i] = (unsigned char) rng_next(rng);
}

#endif
