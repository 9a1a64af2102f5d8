/*
 * The server's settings, read as the server reads them: postgresql.conf with its includes, then
 * postgresql.auto.conf, then the command line of the last start in postmaster.opts. The last one
 * wins, and names are compared without regard to case.
 */
#ifndef CLUSTER_SETTINGS_H
#define CLUSTER_SETTINGS_H

#include <stdint.h>

#include "util/error.h"

/* A configuration beyond one of these limits counts as unreadable. The depth is the server's. */
#define SETTINGS_MAX_DEPTH 10
#define SETTINGS_MAX_FILES 1000
#define SETTINGS_MAX_BYTES (16 * 1024 * 1024) /* of all files together */

typedef struct Settings Settings;

/*
 * Finds both halves of a cluster from either. "path" is a data directory, or a directory whose
 * postgresql.conf has a data_directory. The configuration file is the one in such a directory; or
 * the one that postmaster.opts names; or the one in the data directory; or Debian's
 * /etc/postgresql/N/NAME/postgresql.conf. One outside the data directory is taken only if it leads
 * back there, so that a copy of a cluster does not take the original's. It need not exist.
 *
 * Both results are absolute, and to be released with free(). Fails if "path" is not a directory
 * that can be searched, or names a data directory that is not.
 */
MUST_USE Status settings_locate(const char *path, char **data_directory, char **config_file);

/*
 * Fails only for lack of memory. *problem is OK, or says why the configuration is not known in
 * full: a file is missing, unreadable or malformed, or postgresql.conf is empty. The caller owns
 * it.
 */
MUST_USE Status settings_load(const char *data_directory, const char *config_file,
                              Settings **settings, Status *problem);
void settings_free(Settings *settings);

/*
 * Refuses a configuration that is past a limit, or whose reading met is_system_fault(). For
 * commands that begin a change to the cluster. Such a fault is no reason to keep a fence up.
 */
MUST_USE Status settings_require_usable(const Settings *settings, bool is_fenced);

/*
 * Each getter stores a value whatever it returns: the setting's if it has a valid one, even from a
 * configuration that was read only in part, and else the fallback.
 */
typedef enum SettingState
{
    SETTING_SET,
    SETTING_NOT_SET, /* certainly: the server uses its default */
    SETTING_UNKNOWN  /* its value is invalid, or a file that could set it was not read */
} SettingState;

/* The text lives as long as the settings. */
SettingState settings_text(const Settings *settings, const char *name, const char *fallback,
                           const char **value);

typedef enum SettingSource
{
    SOURCE_FILE, /* postgresql.conf or what it includes, or none at all */
    SOURCE_ALTER_SYSTEM,
    SOURCE_COMMAND_LINE
} SettingSource;

/* Where the value that counts was set. */
SettingSource settings_source(const Settings *settings, const char *name);

SettingState settings_bool(const Settings *settings, const char *name, bool fallback, bool *value);

/* The unit of a number that is written without one, and of the result. */
typedef enum SettingUnit
{
    UNIT_NONE,
    UNIT_BYTES,
    UNIT_KB,
    UNIT_8KB, /* blocks of the usual size */
    UNIT_MB,
    UNIT_MS,
    UNIT_SECONDS,
    UNIT_MINUTES
} SettingUnit;

SettingState settings_integer(const Settings *settings, const char *name, SettingUnit unit,
                              int64_t fallback, int64_t *value);

/* A list of them ends with a NULL word. */
typedef struct SettingChoice
{
    const char *word;
    int value;
} SettingChoice;

/* The other spellings of "on" and "off" (true, yes, 1; false, no, 0) need not be listed. */
SettingState settings_enum(const Settings *settings, const char *name, const SettingChoice *choices,
                           int fallback, int *value);

/* Cuts the next item, without blanks or quotes, off a list with commas; NULL at its end. */
const char *settings_next_item(char **list);

#endif
