/*
 * Reads and writes the two fences; lifecycle/fence.h has their states. They work because the
 * server's ValidatePgVersion() refuses any other major version and prints the word that it found,
 * and because pg_checksums and pg_rewind, which do not look there, demand a clean shutdown.
 */
#include "steps.h"

#include <inttypes.h>
#include <stdio.h>

#include "util/memory.h"

#define VERSION_TEXT_SIZE 16

#define NOTE_SIZE 512

/* Copies the rest of the line that starts with "key", and moves on to the next. */
static bool
take_line(const char **text, const char *key, char *value, size_t size)
{
    if (strncmp(*text, key, strlen(key)) != 0)
        return false;

    const char *start = *text + strlen(key);
    size_t length = strcspn(start, "\n");
    if (length >= size || start[length] != '\n')
        return false;
    memcpy(value, start, length);
    value[length] = '\0';
    *text = start + length + 1;
    return true;
}

Status
fence_read(const Cluster *cluster, FenceNote *note)
{
    char buffer[NOTE_SIZE + 1] = {0};
    const char *text = buffer;
    char nothing[1];
    char run[17];
    size_t got;

    memset(note, 0, sizeof(*note));
    TRY(cluster_read_start(cluster, VERSION_PATH, buffer, NOTE_SIZE, &got));
    if (got != NOTE_SIZE || !take_line(&text, FENCE_WORD, nothing, sizeof(nothing)) ||
        !take_line(&text, "command ", note->command, sizeof(note->command)) ||
        !take_line(&text, "run ", run, sizeof(run)) || strspn(run, "0123456789abcdef") != 16 ||
        !take_line(&text, "file ", note->path, sizeof(note->path)))
    {
        memset(note, 0, sizeof(*note));
        return fail(ERR_DAMAGE, "file \"%s\" does not hold the whole note of a run", VERSION_PATH);
    }
    note->run_id = strtoull(run, NULL, 16);

    /* Blanks fill the rest of the sector, up to its last newline. */
    size_t length = strlen(text);
    while (length > 0 && (text[length - 1] == '\n' || text[length - 1] == ' '))
        length--;
    length += strcspn(text + length, "\n");
    if (text[0] == '-')
        snprintf(note->options, sizeof(note->options), "%.*s\n", (int) length, text);
    return OK;
}

bool
fence_has_reindex(const FenceNote *note)
{
    return strncmp(note->options, FENCE_REINDEX "\n", strlen(FENCE_REINDEX "\n")) == 0 ||
           strstr(note->options, "\n" FENCE_REINDEX "\n");
}

/* It never is the first line, which FENCE_REINDEX precedes. */
static void
remove_owed(FenceNote *note)
{
    char *line = strstr(note->options, "\n" FENCE_OWED);
    const char *end = line ? strchr(line + 1, '\n') : NULL;

    if (end)
        memmove(line, end, strlen(end) + 1);
}

size_t
fence_room_for_owed(const FenceNote *note)
{
    FenceNote without = *note;

    remove_owed(&without);

    size_t used = strlen(without.path) + strlen(without.options) + strlen(FENCE_OWED "\n");
    return FENCE_PATH_SIZE - Min(used, FENCE_PATH_SIZE);
}

void
fence_set_owed(FenceNote *note, const char *list)
{
    remove_owed(note);

    size_t used = strlen(note->options);

    if (strlen(list) < fence_room_for_owed(note))
        snprintf(note->options + used, sizeof(note->options) - used, FENCE_OWED "%s\n", list);
}

static Status
write_durably(Files *files, const char *path, const void *data, size_t length)
{
    TRY(files_write(files, path, 0, data, length));
    return files_sync_one(files, path);
}

Status
fence_raise_version(Files *files, const FenceNote *note)
{
    char text[NOTE_SIZE];

    if (strchr(note->path, '\n'))
        return fail(ERR_USAGE, "path \"%s\" holds a newline", note->path);
    if (strlen(note->path) + strlen(note->options) >= FENCE_PATH_SIZE)
        return fail(ERR_USAGE, "path \"%s\" is too long", note->path);

    /* Always a whole sector, so that replacing a note does not change the file's size. */
    int length = snprintf(text, sizeof(text), "%s\ncommand %s\nrun %016" PRIx64 "\nfile %s\n%s",
                          FENCE_WORD, note->command, note->run_id, note->path, note->options);
    memset(text + length, ' ', sizeof(text) - (size_t) length);
    text[NOTE_SIZE - 1] = '\n';

    TRY(write_durably(files, VERSION_PATH, text, FENCE_STUB_LENGTH));
    return write_durably(files, VERSION_PATH, text, sizeof(text));
}

static void
encode_fenced(const Control *control, uint8_t bytes[CONTROL_SIZE])
{
    Control fenced = *control;

    fenced.state = STATE_STARTING_UP;
    control_encode(&fenced, bytes);
}

Status
fence_require_same_control(const Cluster *cluster)
{
    uint8_t bytes[CONTROL_SIZE];
    size_t got;

    TRY(cluster_read_start(cluster, CONTROL_PATH, bytes, sizeof(bytes), &got));
    if (got != sizeof(bytes) || memcmp(bytes, cluster->control.bytes, sizeof(bytes)) != 0)
        return with_hint(fail(ERR_REFUSED, "file \"%s\" changed after it was read", CONTROL_PATH),
                         "Stop whatever else is using the cluster, and try again.");
    return OK;
}

Status
fence_raise_control(Files *files, const Cluster *cluster)
{
    uint8_t bytes[CONTROL_SIZE];

    TRY(fence_require_same_control(cluster));
    encode_fenced(&cluster->control, bytes);
    return write_durably(files, CONTROL_PATH, bytes, sizeof(bytes));
}

bool
fence_control_matches(const Control *control, const uint8_t original[CONTROL_SIZE])
{
    uint8_t bytes[CONTROL_SIZE];
    Control parsed;
    Status status = control_parse(original, &parsed);

    if (status != OK)
    {
        error_free(status);
        return false;
    }
    encode_fenced(&parsed, bytes);
    return memcmp(bytes, control->bytes, sizeof(bytes)) == 0;
}

Status
fence_lift_control(Files *files, const uint8_t control[CONTROL_SIZE])
{
    return write_durably(files, CONTROL_PATH, control, CONTROL_SIZE);
}

static size_t
version_text(const Cluster *cluster, char text[VERSION_TEXT_SIZE])
{
    return (size_t) snprintf(text, VERSION_TEXT_SIZE, "%u\n",
                             cluster->control.layout.version->major);
}

bool
fence_version_is_plain(const Cluster *cluster)
{
    char text[VERSION_TEXT_SIZE], found[VERSION_TEXT_SIZE];
    size_t got = 0;
    Status status = cluster_read_start(cluster, VERSION_PATH, found, sizeof(found), &got);
    bool same = status == OK && cluster->control_error == OK &&
                got == version_text(cluster, text) && memcmp(found, text, got) == 0;

    error_free(status);
    return same;
}

Status
fence_lift_version(Files *files, const Cluster *cluster)
{
    char text[VERSION_TEXT_SIZE];

    if (cluster->control_error != OK)
        return error_copy(cluster->control_error);
    size_t length = version_text(cluster, text);

    TRY(files_truncate(files, VERSION_PATH, length));
    TRY(files_sync_one(files, VERSION_PATH));
    return write_durably(files, VERSION_PATH, text, length);
}

Status
fence_refusal(const Cluster *cluster)
{
    Status refusal = fail(ERR_REFUSED, "an earlier run on this cluster is unfinished");
    FenceNote note;
    Status status = fence_read(cluster, &note);

    if (status == OK)
        refusal = with_detail(refusal, "It was \"%s\". The server will not start until it is done.",
                              note.command);
    error_free(status);
    return with_hint(refusal, "Run \"pg_reltool resume -D %s\".", cluster->path);
}
