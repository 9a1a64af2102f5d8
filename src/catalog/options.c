/* Storage options, and the settings that stand in for them. What cannot be read takes the safe
 * value. */
#include <strings.h>

#include "catalog/load.h"

#define TRUNCATE_OPTION "vacuum_truncate"

typedef struct TruncateSearch
{
    const Loader *loader;
    Choice for_database;
    Choice for_all;
} TruncateSearch;

/* Options are stored as they were typed, and any unique prefix of a word will do. */
static Choice
parse_choice(Value value, Choice safe)
{
    static const struct
    {
        const char *word;
        size_t shortest;
        Choice choice;
    } words[] = {{"true", 1, CHOICE_ON},   {"yes", 1, CHOICE_ON}, {"on", 2, CHOICE_ON},
                 {"1", 1, CHOICE_ON},      {"no", 1, CHOICE_OFF}, {"off", 2, CHOICE_OFF},
                 {"false", 1, CHOICE_OFF}, {"0", 1, CHOICE_OFF}};

    for (size_t i = 0; i < lengthof(words); i++)
        if (value.length >= words[i].shortest && value.length <= strlen(words[i].word) &&
            strncasecmp((const char *) value.bytes, words[i].word, value.length) == 0)
            return words[i].choice;
    return safe;
}

static Status
find_choice(Value options, const char *name, Choice safe, Choice *choice)
{
    Value option = {.form = VALUE_NULL};

    if (options.form == VALUE_PLAIN)
        TRY(options_find(options, name, &option));
    if (option.form == VALUE_PLAIN)
        *choice = parse_choice(option, safe);
    else
        *choice = options.form == VALUE_TOASTED ? safe : CHOICE_UNSET;
    return OK;
}

static Status
find_fillfactor(Value options, uint8_t *fillfactor)
{
    char text[16] = "";
    Value option;
    long percent;

    if (options.form != VALUE_PLAIN)
        return OK;
    TRY(options_find(options, "fillfactor", &option));
    if (option.form == VALUE_PLAIN && option.length < sizeof(text))
        memcpy(text, option.bytes, option.length);
    percent = strtol(text, NULL, 0);
    *fillfactor = percent >= 10 && percent <= 100 ? (uint8_t) percent : 0;
    return OK;
}

Status
read_options(const Columns *columns, const Row *row, Relation *relation)
{
    Choice user_catalog = CHOICE_UNSET;
    Value options;

    TRY(column_value(columns, row, CLASS_OPTIONS, &options));
    TRY(find_choice(options, TRUNCATE_OPTION, CHOICE_OFF, &relation->truncate_option));
    TRY(find_choice(options, "user_catalog_table", CHOICE_ON, &user_catalog));
    relation->is_catalog = relation->oid < FIRST_NORMAL_OID || user_catalog == CHOICE_ON;
    return find_fillfactor(options, &relation->fillfactor);
}

static Status
visit_setting(void *context, const Row *row, RowState state)
{
    TruncateSearch *search = context;
    const Columns *columns = search->loader->columns;
    Oid database = column_u32(columns, row, ROLE_SETTING_DATABASE);
    Value settings;

    if (state == ROW_ARRIVING || column_u32(columns, row, ROLE_SETTING_ROLE) != INVALID_OID ||
        (database != INVALID_OID && database != search->loader->database->oid))
        return OK;
    TRY(column_value(columns, row, ROLE_SETTING_CONFIG, &settings));
    return find_choice(settings, TRUNCATE_OPTION, CHOICE_OFF,
                       database == INVALID_OID ? &search->for_all : &search->for_database);
}

static bool
chosen(Choice choice, bool fallback)
{
    return choice == CHOICE_UNSET ? fallback : choice == CHOICE_ON;
}

/* ALTER DATABASE overrides ALTER ROLE ALL, which overrides the configuration. */
static Status
truncates_by_default(const Loader *loader, bool *truncates)
{
    const Cluster *cluster = loader->scanner->cluster;
    TruncateSearch search = {.loader = loader};

    *truncates = true;
    if (!cluster->storage.layout.version->has_vacuum_truncate_guc)
        return OK;
    settings_bool(cluster->settings, TRUNCATE_OPTION, true, truncates);
    TRY(scan_system_table(loader->scanner, loader->database, PG_DB_ROLE_SETTING, visit_setting,
                          &search));
    *truncates = chosen(search.for_database, chosen(search.for_all, *truncates));
    return OK;
}

Status
apply_options(Loader *loader)
{
    bool by_default;

    TRY(truncates_by_default(loader, &by_default));
    for (size_t i = 0; i < loader->database->nrelations; i++)
    {
        Relation *relation = &loader->database->relations[i];
        const Relation *table = relation;

        /* From a TOAST table's index it is two steps. */
        while (table->owner != NULL)
            table = table->owner;
        relation->is_catalog |= table->is_catalog;
        relation->may_truncate =
            chosen(relation->truncate_option, chosen(table->truncate_option, by_default));
    }
    return OK;
}
