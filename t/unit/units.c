/* Sizes, durations and counts, read and written. */
#include "util/units.h"

#include "tap.h"
#include "util/memory.h"

#define INVALID (-1)

typedef struct Case
{
    const char *text;
    int64_t value;
} Case;

static void
check_cases(Status (*parse)(const char *, uint64_t, uint64_t *), uint64_t bare_unit,
            const Case *cases, size_t count)
{
    for (size_t i = 0; i < count; i++)
    {
        uint64_t value = 0;
        Status status = parse(cases[i].text, bare_unit, &value);

        is_int(status == OK ? (int64_t) value : INVALID, cases[i].value, "\"%s\"", cases[i].text);
        error_free(status);
    }
}

static Status
parse_from_two(const char *text, uint64_t most, uint64_t *count)
{
    return parse_count(text, 2, most, count);
}

int
main(void)
{
    static const Case sizes[] = {{"64kB", 65536},
                                 {"64 KB", 65536},
                                 {" 1.5gb ", 1610612736},
                                 {"64M", 67108864},
                                 {"1GiB", 1073741824},
                                 {"2TB", 2199023255552},
                                 {"3", 24576},
                                 {"3B", 3},
                                 {".5k", 512},
                                 {"+1.k", 1024},
                                 {"0.0005kB", 1},
                                 {"9223372036854775807B", INT64_MAX},
                                 {"9223372036854775808B", INVALID},
                                 {"18446744073709551617B", INVALID},
                                 {"16777216TB", INVALID},
                                 {"", INVALID},
                                 {".", INVALID},
                                 {"MB", INVALID},
                                 {"-1MB", INVALID},
                                 {"1,5GB", INVALID},
                                 {"1MB x", INVALID},
                                 {"1 2", INVALID},
                                 {"nan", INVALID},
                                 {"0x10", INVALID},
                                 {"1s", INVALID}};
    static const Case durations[] = {
        {"30min", 1800000000}, {"1.5 H", 5400000000}, {"200ms", 200000}, {"7us", 7},
        {"1d", 86400000000},   {"90", 90000000},      {"5m", 300000000}, {"1h30min", INVALID},
        {"1MB", INVALID}};
    static const Case counts[] = {
        {"2", 2},        {" 64 ", 64},  {"1", INVALID},  {"65", INVALID},
        {"3x", INVALID}, {"", INVALID}, {"-3", INVALID}, {"18446744073709551619", INVALID}};

    check_cases(parse_size, 8192, sizes, lengthof(sizes));
    check_cases(parse_duration, SECOND, durations, lengthof(durations));
    check_cases(parse_from_two, 64, counts, lengthof(counts));

    is_str(size_text(1).text, "1 byte", "one byte");
    is_str(size_text(1023).text, "1023 bytes", "the most bytes");
    is_str(size_text(1536).text, "1.5 kB", "a decimal where it helps");
    is_str(size_text(MEGABYTE - 1).text, "1 MB", "rounding up changes the unit");
    is_str(size_text(UINT64_MAX).text, "16 EB", "the largest size");
    is_str(duration_text(0).text, "0 s", "no time");
    is_str(duration_text(0.00341).text, "3.4 ms", "milliseconds");
    is_str(duration_text(119.7).text, "2 min 0 s", "rounding up carries into minutes");
    is_str(duration_text(7500).text, "2 h 5 min", "hours");
    is_str(count_text(999).text, "999", "a short count");
    is_str(count_text(UINT64_MAX).text, "18,446,744,073,709,551,615", "the largest count");
    return tap_done();
}
