/*
 * Finds the table of each file that the WAL names. The file's relation is, by the first that knows:
 * the catalogs' files; a row of pg_class in the WAL; the relation whose OID is the file node, as
 * heap_create() makes it for a first file; or a dead row of pg_class.
 */
#include "catalog/encoding.h"
#include "catalog/former.h"
#include "cluster/file_role.h"
#include "wal_names.h"

/* The longest way is from a TOAST table's index, through a rewrite's copy, to the table. */
#define MOST_LINKS 4

typedef struct Naming
{
    WalNames *names;
    Arena *arena;

    /* Of the file in hand */
    Oid database_oid;
    const Database *database; /* for a shared file any that is readable; may be NULL */
    Decoder decoder;
} Naming;

static const Fact *
fact_of(const Naming *naming, FactKind kind, Oid oid)
{
    return key_map_find(&naming->names->facts, FACT_KEY(kind, naming->database_oid, oid));
}

static const Relation *
relation_of(const Naming *naming, Oid oid)
{
    return naming->database ? database_relation(naming->database, oid) : NULL;
}

static bool
is_known(const Naming *naming, Oid oid)
{
    return relation_of(naming, oid) || fact_of(naming, FACT_RELATION, oid);
}

static Status
note_schema(void *context, const Row *row, RowState state)
{
    const Naming *naming = context;
    const Columns *columns = naming->database->columns;
    Key key = FACT_KEY(FACT_SCHEMA, naming->database_oid, column_u32(columns, row, NAMESPACE_OID));
    Fact *fact;

    if (state == ROW_ARRIVING)
        return OK;
    TRY(GOT(fact = key_map_enter(&naming->names->facts, key)));
    memcpy(fact->name, row->data + columns->offsets[NAMESPACE_NAME], NAME_SIZE - 1);
    return OK;
}

/* A catalog keeps the names of those schemas only that have relations. */
static Status
read_schemas(Naming *naming)
{
    const Survey *survey = naming->names->survey;
    Scanner scanner = {0};
    PageIO *io = NULL;

    if (!naming->database || !naming->database->columns || fact_of(naming, FACT_SCHEMAS_READ, 0))
        return OK;
    TRY(GOT(key_map_enter(&naming->names->facts,
                          FACT_KEY(FACT_SCHEMAS_READ, naming->database_oid, 0))));

    Status status = pageio_open_readonly(&survey->cluster->storage, &io);
    if (status == OK)
        status = scanner_open(&scanner, survey->transactions, io);
    if (status == OK)
        status = scan_system_table(&scanner, naming->database, PG_NAMESPACE, note_schema, naming);
    scanner_close(&scanner);
    pageio_close_readonly(io);
    return error_forgive_local(status);
}

/* A database that was made by copying files has left no row of its first schemas in the WAL. */
static const char *
usual_schema_name(Arena *arena, Oid oid)
{
    static const struct
    {
        Oid oid;
        const char *name;
    } of_initdb[] = {{11, "pg_catalog"}, {99, "pg_toast"}, {2200, "public"}};

    for (size_t i = 0; i < lengthof(of_initdb); i++)
        if (of_initdb[i].oid == oid)
            return of_initdb[i].name;
    return arena_printf(arena, "%u", oid);
}

/* Leaves the owner alone if the relation is not known. */
static Status
describe(Naming *naming, Oid oid, WalOwner *owner)
{
    const Relation *relation = relation_of(naming, oid);

    if (relation)
    {
        *owner = (WalOwner){owner->database, relation->schema, relation->name, oid,
                            relation->kind,  relation};
        return OK;
    }
    TRY(read_schemas(naming));

    const Fact *fact = fact_of(naming, FACT_RELATION, oid);
    if (!fact)
        return OK;

    const Fact *schema = fact_of(naming, FACT_SCHEMA, fact->link);
    *owner = (WalOwner){.database = owner->database, .oid = oid, .kind = fact->kind};
    TRY(GOT(owner->schema = schema ? decode_name(&naming->decoder, schema->name, naming->arena)
                                   : usual_schema_name(naming->arena, fact->link)));
    return GOT(owner->name = decode_name(&naming->decoder, fact->name, naming->arena));
}

/* The OID in a name that create_toast_table() or make_new_heap() gave; or INVALID_OID. */
static Oid
oid_in_name(const char *name, const char *prefix)
{
    char digits[NAME_SIZE] = {0};
    Oid oid;

    if (strncmp(name, prefix, strlen(prefix)) != 0)
        return INVALID_OID;
    name += strlen(prefix);
    memcpy(digits, name, Min(strcspn(name, "_"), sizeof(digits) - 1));
    return parse_oid_name(digits, &oid) ? oid : INVALID_OID;
}

/* The relation that this one is a part or a passing copy of; or INVALID_OID. */
static Oid
next_link(const Naming *naming, const WalOwner *owner)
{
    const Fact *index = fact_of(naming, FACT_INDEX, owner->oid);

    if (owner->relation && owner->relation->owner)
        return owner->relation->owner->oid;
    if (owner->kind == 'i' && index && is_known(naming, index->link))
        return index->link;
    if (owner->kind == 'i' || owner->kind == 't')
        return oid_in_name(owner->name, "pg_toast_");
    return owner->relation ? INVALID_OID : oid_in_name(owner->name, "pg_temp_");
}

/* The file's "table" is at first its own relation. */
static Status
climb_to_table(Naming *naming, WalFile *file)
{
    WalOwner *table = &file->table;

    file->name = table->name;
    file->part = table->kind == 'i' ? PART_INDEX : PART_HEAP;
    for (unsigned links = 0; links <= MOST_LINKS; links++)
    {
        Oid next = next_link(naming, table);

        if (table->kind == 't' || (table->kind == 'i' && oid_in_name(table->name, "pg_toast_")))
            file->part = PART_TOAST;
        if (next == INVALID_OID || !is_known(naming, next))
            break;
        TRY(describe(naming, next, table));
    }
    if (file->part == PART_HEAP)
        file->name = table->name;
    return OK;
}

static Status
enter_database(Naming *naming, WalFile *file)
{
    const Catalog *catalog = naming->names->survey->catalog;
    Oid oid = file->locator.database;
    const Fact *fact =
        key_map_find(&naming->names->facts, FACT_KEY(FACT_DATABASE, INVALID_OID, oid));
    const Database *database = database_by_oid(catalog, oid);
    int encoding = database ? database->encoding : fact ? (int) fact->link : 0;

    if (encoding != naming->decoder.encoding)
    {
        decoder_close(&naming->decoder);
        naming->decoder = (Decoder){.encoding = encoding};
    }
    naming->database_oid = oid;
    naming->database = database;
    for (size_t d = 0; oid == INVALID_OID && catalog && d < catalog->ndatabases; d++)
        if (catalog->databases[d].nrelations > 0)
            naming->database = &catalog->databases[d];
    if (database)
        file->table.database = database->name;
    else if (fact && oid != INVALID_OID)
        TRY(GOT(file->table.database =
                    decode_name(name_looks_like_utf8(fact->name) ? &(Decoder){0} : &naming->decoder,
                                fact->name, naming->arena)));
    return OK;
}

static Status
name_file(Naming *naming, WalFile *file)
{
    TRY(enter_database(naming, file));

    const RelationUsage *usage = usage_find(&naming->names->survey->usage, file->locator);
    const Fact *fact = fact_of(naming, FACT_FILE, file->locator.filenode);
    Oid oid = usage && usage->relation ? usage->relation->oid
              : fact                   ? fact->link
                                       : file->locator.filenode;

    TRY(describe(naming, oid, &file->table));
    return file->table.name ? climb_to_table(naming, file) : OK;
}

static Status
take_former_name(Naming *naming, const FormerName *former, WalFile *file)
{
    WalOwner *table = &file->table;

    TRY(enter_database(naming, file));
    if (!table->database)
        table->database = former->database;
    if (!former->name)
        return OK;
    *table =
        (WalOwner){table->database, former->schema, former->name, former->oid, former->kind, NULL};
    TRY(describe(naming, former->oid, table));
    TRY(climb_to_table(naming, file));
    if (table->oid != former->oid || !former->table)
        return OK;
    *table = (WalOwner){.database = table->database,
                        .schema = former->table_schema,
                        .name = former->table,
                        .kind = 'r'};
    for (size_t i = 0; table->schema && naming->database && i < naming->database->nrelations; i++)
    {
        const Relation *relation = &naming->database->relations[i];

        if (strcmp(relation->name, table->name) == 0 &&
            strcmp(relation->schema, table->schema) == 0)
            return describe(naming, relation->oid, table);
    }
    return OK;
}

static bool
lacks_name(const WalFile *file)
{
    return !file->table.name && file->locator.filenode != INVALID_OID;
}

static Status
ask_dead_rows(Naming *naming, WalUsage *usage)
{
    const Survey *survey = naming->names->survey;
    VEC(FormerName) formers = {0};
    Status status = OK;
    size_t next = 0;

    vec_foreach (file, &usage->files)
        if (status == OK && lacks_name(file))
            status = vec_push(&formers, (FormerName){.locator = file->locator});
    if (status == OK && formers.count > 0)
        status = former_names_find(survey->transactions, survey->catalog, formers.items,
                                   formers.count, naming->arena);
    vec_foreach (file, &usage->files)
        if (status == OK && next < formers.count && lacks_name(file))
            status = take_former_name(naming, &formers.items[next++], file);
    vec_free(&formers);
    return status;
}

Status
wal_files_name(WalNames *names, WalUsage *usage)
{
    Naming naming = {.names = names, .arena = &usage->arena};
    Status status = OK;

    vec_foreach (file, &usage->files)
        if (status == OK && file->locator.filenode != INVALID_OID)
            status = name_file(&naming, file);
    if (status == OK && names->survey->catalog)
        status = ask_dead_rows(&naming, usage);
    decoder_close(&naming.decoder);
    return status;
}
