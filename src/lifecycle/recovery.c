/* The command line of the server of recovery.h, and the side directory around its run. */
#include "lifecycle/recovery.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "cluster/archive_recovery.h"
#include "cluster/slots.h"
#include "lifecycle/side_directory.h"
#include "storage/file.h"
#include "util/assert.h"

#define OPTIONS_PATH "postmaster.opts"
#define OPTIONS_LIMIT ((size_t) 1 << 20)

/* In segments or in megabytes: more than any pg_wal holds. */
#define KEEP_ALL "1000000000"

/* In the side directory. */
#define INPUT_FILE "pg_reltool.sql"
#define EMPTY_CONFIGURATION "pg_reltool.conf"

/*
 * Recovery comes before the look-up of the database (InitPostgres), and an exit before the
 * connection still shuts down cleanly. A connection would write relation cache files, for which
 * there may be no room.
 */
#define NO_DATABASE "pg_reltool: recovery only"

/* A last statement prints this, followed by whether the database has event triggers. */
#define WATCHWORD "pg_reltool has reached the end: "

/* Slots are counted. Replay can add origins to those of the last checkpoint. */
#define SPARE_ORIGINS 256
#define ORIGIN_SIZE 16

typedef struct CommandLine
{
    VEC(const char *) words;
    Arena arena;
} CommandLine;

/* CreateOptsFile() writes the program, and then each argument in quotes. A missing file reads as
 * empty. */
static Status
read_last_start(const Cluster *cluster, Arena *arena, const char **text)
{
    Bytes bytes = {0};
    Status status =
        file_read_whole(cluster->storage.directory, OPTIONS_PATH, OPTIONS_LIMIT, &bytes, NULL);

    *text = "";
    if (status == OK)
        status = GOT(*text = arena_strdup(arena, (const char *) bytes.items));
    vec_free(&bytes);
    if (!error_is_missing(status))
        return status;
    error_free(status);
    return OK;
}

Status
recovery_find_server(const Cluster *cluster, const RecoveryOptions *options, Arena *arena,
                     const char **server)
{
    static const char hint[] = "Name the directory of the server's programs with --bindir.";
    const char *text;

    if (options->bindir)
    {
        char *directory = realpath(options->bindir, NULL);

        *server = arena_printf(arena, "%s/postgres", directory ? directory : options->bindir);
        free(directory);
    }
    else
    {
        TRY(read_last_start(cluster, arena, &text));

        const char *end = strstr(text, " \"");
        if (text[0] != '/')
            return with_hint(fail(ERR_REFUSED, "file \"%s\" names no server", OPTIONS_PATH), hint);
        *server =
            arena_printf(arena, "%.*s", end ? (int) (end - text) : (int) strcspn(text, "\n"), text);
    }
    TRY(GOT(*server));
    if (access(*server, X_OK) != 0)
        return with_hint(fail_errno(ERR_REFUSED, "could not execute \"%s\"", *server), hint);
    return OK;
}

static Status
add_setting(CommandLine *line, const char *setting)
{
    TRY(GOT(setting));
    TRY(vec_push(&line->words, "-c"));
    return vec_push(&line->words, setting);
}

#define set(line, ...) add_setting(line, arena_printf(&(line)->arena, __VA_ARGS__))

Status
recovery_read_last_settings(const Cluster *cluster, Arena *arena, ConfigEntries *entries)
{
    const char *text;
    size_t kept = 0;

    TRY(read_last_start(cluster, arena, &text));
    TRY(config_parse_options(text, strlen(text), arena, entries));
    vec_foreach (entry, entries)
    {
        if (strcmp(entry->name, CONFIG_DIRECTORY_OPTION) != 0)
            entries->items[kept++] = *entry;
    }
    entries->count = kept;
    return OK;
}

static Status
repeat_last_start(const Cluster *cluster, CommandLine *line)
{
    ConfigEntries entries = {0};
    Status status = recovery_read_last_settings(cluster, &line->arena, &entries);

    vec_foreach (entry, &entries)
    {
        if (status == OK)
            status = set(line, "%s=%s", entry->name, entry->value);
    }
    vec_free(&entries);
    return status;
}

/* Other values would drop commit timestamps (CompleteCommitTsInitialization), refuse slots
 * (RestoreSlotFromDisk), or tell standbys of a change (XLogReportParameters). */
static Status
repeat_control(const Control *control, CommandLine *line)
{
    const ServerLimits *limits = &control->limits;

    TRY(set(line, "wal_level=%s",
            control->wal_level == WAL_LEVEL_MINIMAL   ? "minimal"
            : control->wal_level == WAL_LEVEL_REPLICA ? "replica"
                                                      : "logical"));
    TRY(set(line, "wal_log_hints=%d", control->wal_log_hints));
    TRY(set(line, "track_commit_timestamp=%d", control->track_commit_timestamp));
    TRY(set(line, "max_connections=%u", limits->max_connections));
    TRY(set(line, "max_worker_processes=%u", limits->max_worker_processes));
    TRY(set(line, "max_wal_senders=%u", limits->max_wal_senders));
    TRY(set(line, "max_prepared_transactions=%u", limits->max_prepared_transactions));
    return set(line, "max_locks_per_transaction=%u", limits->max_locks_per_transaction);
}

static Status
count_entry(void *context, int directory, const char *name)
{
    (void) directory;
    (void) name;
    ++*(uint64_t *) context;
    return OK;
}

/*
 * pg_control lacks these two limits, and the server refuses more slots or origins than it has room
 * for (RestoreSlotFromDisk, StartupReplicationOrigin).
 */
static Status
make_room_for_slots(const Cluster *cluster, CommandLine *line)
{
    int at = cluster->storage.directory;
    uint64_t count = SPARE_ORIGINS;
    struct stat info;

    TRY(directory_each(at, SLOTS_PATH, count_entry, &count));
    if (fstatat(at, "pg_logical/replorigin_checkpoint", &info, 0) == 0)
        count += (uint64_t) info.st_size / ORIGIN_SIZE;
    TRY(set(line, "max_replication_slots=%llu", (unsigned long long) count));
    return cluster->control.layout.version->has_max_active_origins
               ? set(line, "max_active_replication_origins=%llu", (unsigned long long) count)
               : OK;
}

static Status
name_configuration(const Cluster *cluster, const char *side, CommandLine *line)
{
    bool exists;

    if (cluster->settings_error != OK)
        TRY(make_room_for_slots(cluster, line));
    TRY(file_exists(AT_FDCWD, cluster->config_file, &exists));

    /* A file that it includes may be what is gone. */
    if (exists && !error_is_missing(cluster->settings_error))
        return set(line, "config_file=%s", cluster->config_file);
    TRY(side_directory_write(cluster, side, EMPTY_CONFIGURATION, ""));
    return set(line, "config_file=%s/" EMPTY_CONFIGURATION, side);
}

/*
 * With archiving on, ShutdownXLOG() would fill up the last segment and begin another. With it off,
 * RemoveOldXlogFiles() would discard WAL that was never archived, were it not all kept. And the
 * checkpoint must give up no slot for being too far behind.
 */
static Status
protect_wal(const Cluster *cluster, CommandLine *line)
{
    bool by_segments = cluster->control.layout.version->keeps_wal_by_segments;

    TRY(add_setting(line, "archive_mode=off"));
    TRY(set(line, "wal_keep_%s=" KEEP_ALL, by_segments ? "segments" : "size"));
    return by_segments ? OK : add_setting(line, "max_slot_wal_keep_size=-1");
}

/* The last word on a setting counts (process_postgres_switches). */
static Status
compose(const Cluster *cluster, const Recovery *recovery, const char *side, const char *database,
        CommandLine *line)
{
    const char *const first[] = {recovery->server, "--single", "-j", "-D", side};
    static const char *const settings[] = {
        /* What the watch over the child reads. */
        "log_destination=stderr", "log_line_prefix=", "lc_messages=C", "log_min_messages=warning",
        "log_error_verbosity=default",

        /* Take no room, and leave nothing behind, that can be avoided. */
        "wal_init_zero=off", "dynamic_shared_memory_type=mmap", "huge_pages=try",

        /* No standby is there to wait for, and a failed statement must not pass for done. */
        "synchronous_commit=local", "exit_on_error=on", "statement_timeout=0",
        "default_transaction_read_only=off", "client_encoding=UTF8",

        /* Only a prepared transaction can hold a lock there, and it will never let go. */
        "lock_timeout=100ms"};

    for (size_t i = 0; i < lengthof(first); i++)
        TRY(vec_push(&line->words, first[i]));
    TRY(repeat_last_start(cluster, line));
    TRY(repeat_control(&cluster->control, line));
    TRY(name_configuration(cluster, side, line));
    TRY(set(line, "fsync=%d", !recovery->no_sync));
    for (size_t i = 0; i < lengthof(settings); i++)
        TRY(add_setting(line, settings[i]));
    vec_foreach (setting, &recovery->options->settings)
        TRY(add_setting(line, *setting));
    TRY(protect_wal(cluster, line));

    /* A configuration such as Debian's leads back to the fenced directory (SelectConfigFiles). */
    TRY(set(line, "data_directory=%s", side));
    TRY(vec_push(&line->words, "--"));
    TRY(vec_push(&line->words, database));
    return vec_push(&line->words, NULL);
}

typedef struct Keeping
{
    const char *side;
    PathText *kept;
} Keeping;

static Status
keep_entry(void *context, int directory, const char *name)
{
    static const char *const own[] = {
        VERSION_PATH,  "postmaster.pid", "postgresql.auto.conf", "pg_dynshmem",
        "pg_stat_tmp", INPUT_FILE,       EMPTY_CONFIGURATION,    "postgresql.auto.conf.tmp"};
    const Keeping *keeping = context;
    char *kept = keeping->kept->text;
    struct stat info;
    PathText path;

    for (size_t i = 0; i < lengthof(own); i++)
    {
        if (strcmp(name, own[i]) == 0)
            return OK;
    }
    if (fstatat(directory, name, &info, AT_SYMLINK_NOFOLLOW) != 0)
        return fail_errno(ERR_READ, "could not stat file \"%s/%s\"", keeping->side, name);
    if (S_ISLNK(info.st_mode))
        return OK;
    if (!kept[0])
        snprintf(kept, sizeof(path.text), "%.*s/pg_reltool.output.%lld.%d",
                 (int) (strrchr(keeping->side, '/') - keeping->side), keeping->side,
                 (long long) time(NULL), (int) getpid());
    TRY(path_join(kept, name, &path));
    if ((mkdirat(AT_FDCWD, kept, 0700) != 0 && errno != EEXIST) ||
        renameat(directory, name, AT_FDCWD, path.text) != 0)
        return fail_errno(ERR_WRITE, "could not keep file \"%s\" in \"%s\"", name, kept);
    return OK;
}

/* "input" is NULL for a recovery alone. */
static Status
run_beside(const Cluster *cluster, const Recovery *recovery, const char *database,
           const char *input, CommandLine *line, SingleUserEnd *end)
{
    PathText side, input_path;

    TRY(side_directory_make(cluster, recovery->scratch, &side));
    TRY(side_directory_write(cluster, side.text, INPUT_FILE, input ? input : ""));
    TRY(path_join(side.text, INPUT_FILE, &input_path));
    TRY(compose(cluster, recovery, side.text, database, line));

    Status status =
        single_user_run(&(SingleUser){.arguments = line->words.items,
                                      .directory = side.text,
                                      .input = input_path.text,
                                      .watchword = WATCHWORD,
                                      .last_words = input ? NULL : NO_DATABASE,
                                      .lock = cluster_lock_descriptor(recovery->cluster_lock),
                                      .may_be_killed = input == NULL,
                                      .cluster = cluster,
                                      .monitor = recovery->monitor},
                        end);

    /* A statement that writes to a relative path writes here, and the directory is about to go. */
    if (input)
        status = first_error(status, directory_each(AT_FDCWD, side.text, keep_entry,
                                                    &(Keeping){side.text, recovery->kept_files}));
    return first_error(status, side_directory_keep_settings(cluster, side.text, recovery->no_sync));
}

static Status
run(Cluster *cluster, const Recovery *recovery, const char *database, const char *input,
    SingleUserEnd *end)
{
    ArchiveRecovery promotes;
    CommandLine line = {0};

    Assert(recovery->server && recovery->cluster_lock);
    *end = (SingleUserEnd){0};
    TRY(cluster_find_archive_recovery(cluster, &promotes));
    if (promotes)
        return fail(ERR_REFUSED, "recovery would promote the cluster: %s",
                    archive_recovery_reason(promotes));

    Status status = run_beside(cluster, recovery, database, input, &line, end);
    vec_free(&line.words);
    arena_free(&line.arena);
    status = first_error(status, scratch_directory_remove(cluster, SIDE_PREFIX, recovery->scratch));
    return first_error(status, cluster_reread(cluster));
}

Status
recovery_run(Cluster *cluster, const Recovery *recovery, SingleUserEnd *end)
{
    return run(cluster, recovery, NO_DATABASE, NULL, end);
}

/* Under -j, InteractiveBackend() ends a command at these three bytes, even within a literal. */
bool
statement_would_split(const char *sql)
{
    const char *end = strstr(sql, ";\n\n");

    return end && end[strspn(end, "; \t\r\n")];
}

Status
recovery_execute(Cluster *cluster, const Recovery *recovery, const char *database, const char *sql,
                 SingleUserEnd *end, StatementOutcome *outcome)
{
    char *input;

    Assert(recovery->kept_files && !statement_would_split(sql));

    /*
     * Under -j, a semicolon and an empty line end a command (InteractiveBackend). The exit status
     * cannot tell a failed statement from a failed shutdown after it, so a last query marks the
     * end. DISCARD ALL fails if a transaction was left open, which the exit would roll back. The
     * query's text has the watchword in two parts, in case statements are logged.
     */
    *outcome = STATEMENT_FAILED;
    if (asprintf(
            &input,
            "%s\n;\n\nDISCARD ALL;\n\nSELECT pg_catalog.concat('%.1s', '%s', EXISTS (SELECT FROM "
            "pg_catalog.pg_event_trigger WHERE evtenabled OPERATOR(pg_catalog.<>) 'D'));\n\n",
            sql, WATCHWORD, &WATCHWORD[1]) < 0)
        return fail_no_memory();

    Status status = run(cluster, recovery, database, input, end);
    free(input);
    if (end->watchword[0])
        *outcome = end->watchword[strlen(WATCHWORD)] == 't' ? STATEMENT_DONE_WITHOUT_TRIGGERS
                                                            : STATEMENT_DONE;
    return status;
}

Status
recovery_ask(Cluster *cluster, const Recovery *recovery, const char *database, const char *sql,
             const char *expression, SingleUserEnd *end, const char **answer)
{
    char *input;

    Assert(recovery->kept_files && !statement_would_split(sql));
    *answer = NULL;
    if (asprintf(&input,
                 "SET search_path = pg_catalog, pg_temp;\n\n%s;\n\n"
                 "SELECT concat('%.1s', '%s', %s);\n\n",
                 sql, WATCHWORD, &WATCHWORD[1], expression) < 0)
        return fail_no_memory();

    Status status = run(cluster, recovery, database, input, end);
    free(input);

    /* printatt() follows a value with a quote, and its type. */
    char *type = strstr(end->watchword, "\"\t(typeid = ");
    if (type)
        *type = '\0';
    if (end->watchword[0])
        *answer = end->watchword + strlen(WATCHWORD);
    return status;
}

/* Two of the server's messages are about what is run around the statement, and need saying again.
 */
const char *
statement_failure(const SingleUserEnd *end)
{
    static const char fatal[] = "FATAL:  ";

    if (strstr(end->first, "DISCARD ALL cannot run inside a transaction block"))
        return "it leaves a transaction open, which was rolled back";
    if (strstr(end->first, "due to lock timeout"))
        return "a prepared transaction holds a lock that it needs; end that first, with COMMIT "
               "PREPARED or ROLLBACK PREPARED";
    if (strncmp(end->first, fatal, strlen(fatal)) == 0)
        return end->first + strlen(fatal);
    return end->first[0] ? end->first : end->ending;
}
