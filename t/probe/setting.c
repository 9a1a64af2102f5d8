/*
 * Prints settings as they are read from a cluster, for the tests to compare with the server's view.
 *
 *     setting DIRECTORY TYPE:NAME...
 *
 * The first three lines are the data directory, the configuration file and the problem, if any.
 * Each setting then has a line "STATE|VALUE". TYPE is text, bool, mode, int, kB, 8kB, MB, ms or s.
 */
#include <stdio.h>

#include "cluster/settings.h"
#include "util/memory.h"

static void
print_setting(const Settings *settings, const char *type, const char *name)
{
    static const char *const states[] = {"set", "not set", "unknown"};
    static const char *const units[] = {
        [UNIT_NONE] = "int", [UNIT_BYTES] = "B", [UNIT_KB] = "kB",     [UNIT_8KB] = "8kB",
        [UNIT_MB] = "MB",    [UNIT_MS] = "ms",   [UNIT_SECONDS] = "s", [UNIT_MINUTES] = "min"};
    static const SettingChoice modes[] = {{"off", 0}, {"on", 1}, {"always", 2}, {NULL, 0}};
    const char *text = "";
    char digits[32];
    SettingState state = settings_text(settings, name, "", &text);

    if (strcmp(type, "bool") == 0)
    {
        bool value;

        state = settings_bool(settings, name, false, &value);
        text = value ? "on" : "off";
    }
    else if (strcmp(type, "mode") == 0)
    {
        int value;

        state = settings_enum(settings, name, modes, 0, &value);
        text = modes[value].word;
    }
    for (size_t unit = 0; unit < lengthof(units); unit++)
    {
        int64_t value;

        if (strcmp(type, units[unit]) != 0)
            continue;
        state = settings_integer(settings, name, (SettingUnit) unit, 0, &value);
        snprintf(digits, sizeof(digits), "%lld", (long long) value);
        text = digits;
    }
    printf("%s|%s\n", states[state], text);
}

int
main(int argc, char **argv)
{
    char *data = NULL, *config = NULL;
    Settings *settings = NULL;
    Status problem = OK;
    Status status =
        argc < 2 ? fail(ERR_USAGE, "too few arguments") : settings_locate(argv[1], &data, &config);

    if (status == OK)
        status = settings_load(data, config, &settings, &problem);
    if (status == OK)
        printf("%s\n%s\n%s\n", data, config, problem ? problem->message : "");
    else
        fprintf(stderr, "%s\n", status->message);
    for (int i = 2; status == OK && i < argc; i++)
    {
        char *name = argv[i];
        const char *type = strsep(&name, ":");

        print_setting(settings, type, name ? name : "");
    }

    int result = status == OK ? EXIT_SUCCESS : EXIT_FAILURE;
    settings_free(settings);
    error_free(problem);
    error_free(status);
    free(data);
    free(config);
    return result;
}
