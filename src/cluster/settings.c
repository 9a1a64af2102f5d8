/*
 * Loads the configuration in the order of the server's SelectConfigFiles() and
 * ProcessConfigFileInternal(), and finds the configuration that belongs to a data directory.
 *
 * The server refuses to start on a file that it cannot read. We keep what could be read and tell
 * the caller what is unknown, so that it can take the safe side.
 */
#include "cluster/settings.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <strings.h>

#include "format/config.h"
#include "storage/file.h"

#define CONFIG_NAME "postgresql.conf"

struct Settings
{
    ConfigEntries entries; /* in the order read */
    size_t automatic_from; /* the first from postgresql.auto.conf */
    size_t options_from;   /* the first from postmaster.opts */
    bool incomplete;
    size_t certain_from; /* nothing unread could override this entry or a later one */
    Status excess;       /* the first limit that was passed, or OK */
    Status fault;        /* the first error that is_system_fault(), or OK */
    Arena arena;
};

typedef struct Loader
{
    Settings *settings;
    Status problem; /* the first */
    size_t files;
    size_t bytes;
} Loader;

/* Takes over an error, and passes on only a lack of memory. */
static Status
note_problem(Loader *loader, Status status)
{
    if (status == OK || status->kind == ERR_NO_MEMORY)
        return status;
    if (is_system_fault(status->os_error) && loader->settings->fault == OK)
        loader->settings->fault = error_copy(status);
    loader->problem = first_error(loader->problem, status);
    loader->settings->incomplete = true;
    loader->settings->certain_from = loader->settings->entries.count;
    return OK;
}

static Status
past_limit(Settings *settings, Status status)
{
    if (settings->excess == OK)
        settings->excess = error_copy(status);
    return status;
}

/* A missing optional file reads as an empty one. */
static Status
read_text(Loader *loader, const char *path, bool optional, Bytes *text)
{
    size_t limit = SETTINGS_MAX_BYTES - loader->bytes;
    struct stat info = {0};
    Status status = file_read_whole(AT_FDCWD, path, limit, text, &info);

    if (status == OK)
        loader->bytes += text->count;
    else if (S_ISREG(info.st_mode) && (uint64_t) info.st_size > limit)
        return past_limit(loader->settings, status);
    else if (optional && error_is_missing(status))
    {
        error_free(status);
        text->count = 0;
        return OK;
    }
    return status;
}

/* "name" as seen from the directory of "file". The server has AbsoluteConfigLocation() for this. */
static char *
path_beside(Arena *arena, const char *file, const char *name)
{
    const char *slash = strrchr(file, '/');
    int length = slash && name[0] != '/' ? (int) (slash - file) + 1 : 0;

    return arena_printf(arena, "%.*s%s", length, file, name);
}

static Status
count_visit(Loader *loader, const char *path, unsigned depth)
{
    if (++loader->files > SETTINGS_MAX_FILES)
        return past_limit(loader->settings,
                          fail(ERR_UNSUPPORTED, "more than %d configuration files, at \"%s\"",
                               SETTINGS_MAX_FILES, path));
    if (depth > SETTINGS_MAX_DEPTH)
        return past_limit(loader->settings,
                          fail(ERR_DAMAGE, "includes are nested more than %d deep, at \"%s\"",
                               SETTINGS_MAX_DEPTH, path));
    return OK;
}

static Status load_file(Loader *loader, const char *path, bool optional, unsigned depth);

typedef struct Listing
{
    Settings *settings;
    const char *directory;
    Arena *arena;
    VEC(const char *) paths;
} Listing;

static Status
list_config_file(void *context, int directory, const char *name)
{
    Listing *listing = context;
    size_t length = strlen(name);
    struct stat info;
    const char *path;

    if (length < 6 || name[0] == '.' || strcmp(name + length - 5, ".conf") != 0)
        return OK;
    if (fstatat(directory, name, &info, 0) == 0 && S_ISDIR(info.st_mode))
        return OK;
    if (listing->paths.count == SETTINGS_MAX_FILES)
        return past_limit(listing->settings,
                          fail(ERR_UNSUPPORTED, "more than %d configuration files in \"%s\"",
                               SETTINGS_MAX_FILES, listing->directory));
    TRY(GOT(path = arena_printf(listing->arena, "%s/%s", listing->directory, name)));
    return vec_push(&listing->paths, path);
}

static int
compare_paths(const void *a, const void *b)
{
    return strcmp(*(const char *const *) a, *(const char *const *) b);
}

/*
 * As ParseConfigDirectory(): the files that end in ".conf" and are not hidden, in the order of
 * their names.
 */
static Status
load_directory(Loader *loader, const char *path, unsigned depth)
{
    Arena arena = {0};
    Listing listing = {.settings = loader->settings, .directory = path, .arena = &arena};
    Status status = count_visit(loader, path, depth);

    if (status == OK)
        status = directory_each(AT_FDCWD, path, list_config_file, &listing);
    vec_sort(&listing.paths, compare_paths);
    for (size_t i = 0; status == OK && i < listing.paths.count; i++)
        status = load_file(loader, listing.paths.items[i], false, depth);
    vec_free(&listing.paths);
    arena_free(&arena);
    return note_problem(loader, status);
}

static Status
take_entry(Loader *loader, const char *file, ConfigEntry entry, unsigned depth)
{
    bool is_directory = strcasecmp(entry.name, "include_dir") == 0;
    bool optional = strcasecmp(entry.name, "include_if_exists") == 0;
    const char *path;

    if (!is_directory && !optional && strcasecmp(entry.name, "include") != 0)
        return vec_push(&loader->settings->entries, entry);
    if (entry.value[strspn(entry.value, " \t\r\n")] == '\0')
        return note_problem(loader, fail(ERR_DAMAGE, "an include in \"%s\" has no name", file));
    TRY(GOT(path = path_beside(&loader->settings->arena, file, entry.value)));
    return is_directory ? load_directory(loader, path, depth + 1)
                        : load_file(loader, path, optional, depth + 1);
}

static Status
parse_file(Loader *loader, const char *path, bool optional, ConfigEntries *entries,
           size_t *bad_line)
{
    Bytes text = {0};
    Status status = read_text(loader, path, optional, &text);

    if (status == OK)
        status = config_parse_file((const char *) text.items, text.count, &loader->settings->arena,
                                   entries, bad_line);
    vec_free(&text);
    return status;
}

static Status
load_file(Loader *loader, const char *path, bool optional, unsigned depth)
{
    ConfigEntries entries = {0};
    size_t bad_line = 0;
    Status status = count_visit(loader, path, depth);

    if (status == OK)
        status = parse_file(loader, path, optional, &entries, &bad_line);
    for (size_t i = 0; status == OK && i < entries.count; i++)
        status = take_entry(loader, path, entries.items[i], depth);
    if (status == OK && bad_line > 0)
        status = fail(ERR_DAMAGE, "syntax error in file \"%s\" line %zu", path, bad_line);
    vec_free(&entries);
    return note_problem(loader, status);
}

static Status
load_options(Loader *loader, const char *data_directory)
{
    Settings *settings = loader->settings;
    Bytes text = {0};
    const char *path;
    Status status;

    TRY(GOT(path = arena_printf(&settings->arena, "%s/postmaster.opts", data_directory)));
    status = read_text(loader, path, true, &text);
    if (status == OK && text.count > 0)
        status = config_parse_options((const char *) text.items, text.count, &settings->arena,
                                      &settings->entries);
    vec_free(&text);
    return note_problem(loader, status);
}

static Status
load_all(Loader *loader, const char *data_directory, const char *config_file)
{
    Settings *settings = loader->settings;
    const char *automatic;

    TRY(load_file(loader, config_file, false, 0));
    if (settings->entries.count == 0)
        TRY(note_problem(loader,
                         fail(ERR_DAMAGE, "configuration file \"%s\" is empty", config_file)));
    TRY(GOT(automatic = arena_printf(&settings->arena, "%s/postgresql.auto.conf", data_directory)));
    settings->automatic_from = settings->entries.count;
    TRY(load_file(loader, automatic, true, 0));
    settings->options_from = settings->entries.count;
    return load_options(loader, data_directory);
}

static void
release(Settings *settings)
{
    error_free(settings->excess);
    error_free(settings->fault);
    vec_free(&settings->entries);
    arena_free(&settings->arena);
}

Status
settings_load(const char *data_directory, const char *config_file, Settings **settings,
              Status *problem)
{
    Loader loader = {0};
    Status status;

    *settings = NULL;
    *problem = OK;
    TRY(ALLOC(loader.settings, 1));
    status = load_all(&loader, data_directory, config_file);
    if (status != OK)
    {
        settings_free(loader.settings);
        return first_error(status, loader.problem);
    }
    *settings = loader.settings;
    *problem = loader.problem;
    return OK;
}

void
settings_free(Settings *settings)
{
    if (settings)
        release(settings);
    free(settings);
}

Status
settings_require_usable(const Settings *settings, bool is_fenced)
{
    static const char *const why =
        "What was not read may name a supervisor, or ask for rows or WAL to be kept.";

    if (settings->fault != OK && !is_fenced)
        return with_hint(with_detail(error_copy(settings->fault), "%s", why),
                         "Remove the cause, or restore the file, and try again.");
    if (settings->excess == OK)
        return OK;
    if (settings->excess->kind == ERR_NO_MEMORY)
        return fail_no_memory();
    return with_hint(with_detail(fail(ERR_REFUSED, "the configuration is past a limit: %s",
                                      settings->excess->message),
                                 "%s", why),
                     "Bring it within %d MB, %d files and %d levels of includes.",
                     SETTINGS_MAX_BYTES / (1024 * 1024), SETTINGS_MAX_FILES, SETTINGS_MAX_DEPTH);
}

SettingState
settings_text(const Settings *settings, const char *name, const char *fallback, const char **value)
{
    for (size_t i = settings->entries.count; i-- > 0;)
    {
        if (strcasecmp(settings->entries.items[i].name, name) == 0)
        {
            *value = settings->entries.items[i].value;
            return i >= settings->certain_from ? SETTING_SET : SETTING_UNKNOWN;
        }
    }
    *value = fallback;
    return settings->incomplete ? SETTING_UNKNOWN : SETTING_NOT_SET;
}

SettingSource
settings_source(const Settings *settings, const char *name)
{
    for (size_t i = settings->entries.count; i-- > settings->automatic_from;)
    {
        if (strcasecmp(settings->entries.items[i].name, name) == 0)
            return i >= settings->options_from ? SOURCE_COMMAND_LINE : SOURCE_ALTER_SYSTEM;
    }
    return SOURCE_FILE;
}

SettingState
settings_bool(const Settings *settings, const char *name, bool fallback, bool *value)
{
    const char *text;
    SettingState state = settings_text(settings, name, NULL, &text);

    *value = fallback;
    return !text || config_parse_bool(text, value) ? state : SETTING_UNKNOWN;
}

SettingState
settings_integer(const Settings *settings, const char *name, SettingUnit unit, int64_t fallback,
                 int64_t *value)
{
    static const struct
    {
        int64_t bytes;
        int64_t microseconds;
    } units[] = {
        [UNIT_NONE] = {0, 0},          [UNIT_BYTES] = {1, 0},         [UNIT_KB] = {1024, 0},
        [UNIT_8KB] = {8192, 0},        [UNIT_MB] = {1048576, 0},      [UNIT_MS] = {0, 1000},
        [UNIT_SECONDS] = {0, 1000000}, [UNIT_MINUTES] = {0, 60000000}};
    const char *text;
    SettingState state = settings_text(settings, name, NULL, &text);

    *value = fallback;
    if (text && !config_parse_integer(text, units[unit].bytes, units[unit].microseconds, value))
        return SETTING_UNKNOWN;
    return state;
}

SettingState
settings_enum(const Settings *settings, const char *name, const SettingChoice *choices,
              int fallback, int *value)
{
    static const char *const spellings[] = {"true", "yes", "1", "false", "no", "0"};
    const char *text, *plain = NULL;
    SettingState state = settings_text(settings, name, NULL, &text);

    *value = fallback;
    if (!text)
        return state;
    for (size_t i = 0; i < lengthof(spellings); i++)
        if (strcasecmp(text, spellings[i]) == 0)
            plain = i < 3 ? "on" : "off";
    for (; choices->word; choices++)
    {
        if (strcasecmp(text, choices->word) == 0 || (plain && strcmp(plain, choices->word) == 0))
        {
            *value = choices->value;
            return state;
        }
    }
    return SETTING_UNKNOWN;
}

const char *
settings_next_item(char **list)
{
    char *item = *list + strspn(*list, " \t,");
    bool quoted = *item == '"';
    char *end = item + quoted + strcspn(item + quoted, quoted ? "\"" : ",");

    if (!*item)
        return NULL;
    *list = end + (*end != '\0');
    while (!quoted && (end[-1] == ' ' || end[-1] == '\t'))
        end--;
    *end = '\0';
    return item + quoted;
}

/* Finding the two halves of a cluster. What cannot be read is reported by settings_load(). */

static bool
has_entry(const char *directory, const char *name)
{
    char path[PATH_MAX];
    struct stat info;

    return snprintf(path, sizeof(path), "%s/%s", directory, name) < (int) sizeof(path) &&
           lstat(path, &info) == 0;
}

static bool
same_directory(const char *a, const char *b)
{
    struct stat first, second;

    return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

/* *directory is NULL if the file names none. */
static Status
named_data_directory(Arena *arena, const char *config_file, const char **directory)
{
    Settings settings = {0};
    Loader loader = {.settings = &settings};
    Status status = load_file(&loader, config_file, false, 0);

    settings_text(&settings, "data_directory", NULL, directory);
    if (status == OK && *directory)
        status = GOT(*directory = path_beside(arena, config_file, *directory));
    error_free(loader.problem);
    release(&settings);
    return status;
}

/* Sets *config_file if the candidate names the data directory, or names none and is "presumed". */
static Status
consider(Arena *arena, const char *data, const char *candidate, bool presumed,
         const char **config_file)
{
    const char *named;

    TRY(GOT(candidate));
    TRY(named_data_directory(arena, candidate, &named));
    if (named ? same_directory(named, data) : presumed)
        *config_file = candidate;
    return OK;
}

static Status
config_of_last_start(Settings *options, const char *data, const char **config_file)
{
    Arena *arena = &options->arena;
    Loader loader = {.settings = options};
    Status status = load_options(&loader, data);
    const char *file, *directory, *forced;
    bool here;

    error_free(loader.problem);
    TRY(status);
    settings_text(options, "config_file", NULL, &file);
    settings_text(options, CONFIG_DIRECTORY_OPTION, NULL, &directory);
    settings_text(options, "data_directory", NULL, &forced);
    if (!file && directory && directory[0] == '/')
        TRY(GOT(file = arena_printf(arena, "%s/" CONFIG_NAME, directory)));
    if (!file || file[0] != '/')
        return OK;
    if (forced)
    {
        *config_file = same_directory(forced, data) ? file : NULL;
        return OK;
    }
    here = !directory || directory[0] != '/' || same_directory(directory, data);
    return consider(arena, data, file, here, config_file);
}

static Status
find_config(Settings *scratch, const char *data, const char **config_file)
{
    static const char debian[] = "/var/lib/postgresql/";
    Arena *arena = &scratch->arena;
    const char *within = strstr(data, debian);

    *config_file = NULL;
    TRY(config_of_last_start(scratch, data, config_file));

    /* What comes before Debian's path is where an image of the whole system is mounted. */
    if (!*config_file && within && !has_entry(data, CONFIG_NAME))
    {
        const char *file = arena_printf(arena, "%.*s/etc/postgresql/%s/" CONFIG_NAME,
                                        (int) (within - data), data, within + strlen(debian));
        const char *named;

        TRY(GOT(file));
        TRY(named_data_directory(arena, file, &named));
        if (named && (same_directory(named, data) || strcmp(named, within) == 0))
            *config_file = file;
    }
    return *config_file ? OK : GOT(*config_file = arena_printf(arena, "%s/" CONFIG_NAME, data));
}

static Status
resolve_directory(const char *path, char **resolved)
{
    struct stat info;

    char buffer[PATH_MAX] = "";
    bool found = realpath(path, buffer) && stat(buffer, &info) == 0;

    if (found && !S_ISDIR(info.st_mode))
    {
        found = false;
        errno = ENOTDIR;
    }
    if (!found)
        TRY(fail_errno(ERR_READ, "could not open directory \"%s\"", path));
    return GOT(*resolved = strdup(buffer));
}

static Status
locate(Settings *scratch, const char *path, char **data, char **config_file)
{
    const char *file = NULL, *named = NULL;

    TRY(resolve_directory(path, data));

    /* A data directory is taken at its word: a copy's data_directory still names the original. */
    if (!has_entry(*data, "PG_VERSION") && !has_entry(*data, "global"))
    {
        TRY(GOT(file = arena_printf(&scratch->arena, "%s/" CONFIG_NAME, *data)));
        TRY(named_data_directory(&scratch->arena, file, &named));
    }
    if (named)
    {
        free(*data);
        *data = NULL;
        TRY(in_context(resolve_directory(named, data), "data_directory of \"%s\"", file));
    }
    else
        TRY(find_config(scratch, *data, &file));
    return GOT(*config_file = strdup(file));
}

Status
settings_locate(const char *path, char **data_directory, char **config_file)
{
    Settings scratch = {0};
    Status status;

    *data_directory = *config_file = NULL;
    status = locate(&scratch, path, data_directory, config_file);
    release(&scratch);
    if (status != OK)
    {
        free(*data_directory);
        *data_directory = NULL;
    }
    return status;
}
