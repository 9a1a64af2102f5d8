/*
 * Reads the rows of pg_class, pg_index, pg_namespace and pg_database that the server no longer
 * sees, or never saw, to tell whose a file was. Several versions of a row can name one file, as
 * after a rename or swap_relation_files(); is_better() chooses among them.
 */
#include "catalog/former.h"

#include "catalog/load.h"
#include "cluster/file_role.h"

/* What make_new_heap() calls the copy of a table, before the table's OID. */
#define COPY_PREFIX "pg_temp_"

/* From the index of the TOAST table of a copy to the original. */
#define MOST_LINKS 3

/* A version of a row of pg_class that is not visible. */
typedef struct ClassRow
{
    Oid oid;
    Oid schema_oid;
    Oid toast_oid;
    RelLocator locator;
    const char *name;
    char kind;
    Xid xmin;
    Xid xmax;
    XidStatus insertion;
    bool was_updated;
    size_t place; /* in the scan */
} ClassRow;

/* From an index or a TOAST table to its table. */
typedef struct Link
{
    Oid oid;
    Oid table;
} Link;

typedef struct SchemaRow
{
    Oid oid;
    bool is_visible;
    const char *name;
} SchemaRow;

/* The search in one database. */
typedef struct Search
{
    Scanner *scanner;
    Arena *arena;
    FormerName **wanted; /* in the order of compare_wanted() */
    size_t nwanted;

    Database *lost; /* one that pg_database lacks */
    const Database *database;
    Decoder decoder;
    Arena names;
    VEC(ClassRow) classes; /* these three by OID, once they are read */
    VEC(Link) links;
    VEC(SchemaRow) schemas;
} Search;

const char *
fate_name(Fate fate)
{
    static const char *const names[] = {
        [FATE_UNKNOWN] = NULL,          [FATE_ABORTED] = "aborted",
        [FATE_UNDECIDED] = "undecided", [FATE_DROPPED] = "dropped",
        [FATE_REPLACED] = "replaced",   [FATE_NO_DATABASE] = "no_database"};

    return names[fate];
}

static int
compare_wanted(const void *left, const void *right)
{
    RelLocator a = (*(FormerName *const *) left)->locator;
    RelLocator b = (*(FormerName *const *) right)->locator;

    if (a.database != b.database)
        return a.database < b.database ? -1 : 1;
    if (a.tablespace != b.tablespace)
        return a.tablespace < b.tablespace ? -1 : 1;
    return (a.filenode > b.filenode) - (a.filenode < b.filenode);
}

/* Its place among the wanted, or their number. */
static size_t
find_wanted(const Search *search, RelLocator locator)
{
    FormerName *key = &(FormerName){.locator = locator};
    FormerName **found =
        bsearch(&key, search->wanted, search->nwanted, sizeof(key), compare_wanted);

    return found ? (size_t) (found - search->wanted) : search->nwanted;
}

static Status
read_name(Search *search, const Row *row, CatalogColumn column, const char **name)
{
    const uint8_t *bytes = row->data + search->database->columns->offsets[column];

    return GOT(*name = decode_name(&search->decoder, bytes, &search->names));
}

static Status
copy_name(const Search *search, const char *name, const char **copy)
{
    return name ? GOT(*copy = arena_strdup(search->arena, name)) : OK;
}

static Status
visit_class(void *context, const Row *row, RowState state)
{
    Search *search = context;
    const Database *database = search->database;
    const Columns *columns = database->columns;
    Oid tablespace = column_u32(columns, row, CLASS_TABLESPACE);
    Tid next = tuple_ctid(row->tuple);
    ClassRow found = {.oid = column_u32(columns, row, CLASS_OID),
                      .schema_oid = column_u32(columns, row, CLASS_NAMESPACE),
                      .toast_oid = column_u32(columns, row, CLASS_TOAST),
                      .locator = {tablespace != INVALID_OID ? tablespace : database->tablespace,
                                  database->oid, column_u32(columns, row, CLASS_FILENODE)},
                      .kind = column_char(columns, row, CLASS_KIND),
                      .xmin = tuple_xmin(row->tuple),
                      .insertion = XID_COMMITTED,
                      .was_updated = next.block != search->scanner->block ||
                                     next.offset != search->scanner->offset,
                      .place = search->classes.count};

    /* A temporary relation's files have other names, so its file node may be another's too. */
    if (state == ROW_SETTLED || state == ROW_LEAVING ||
        column_char(columns, row, CLASS_PERSISTENCE) == 't')
        return OK;
    if (tuple_xmin_invalid(row->tuple))
        found.insertion = XID_ABORTED;
    else if ((tuple_infomask(row->tuple) & HEAP_XMIN_COMMITTED) == 0)
        TRY(xid_status(search->scanner->visibility, found.xmin, &found.insertion));
    if (found.insertion == XID_COMMITTED)
        TRY(tuple_updater(search->scanner->visibility, row->tuple, &found.xmax));
    TRY(read_name(search, row, CLASS_NAME, &found.name));
    if (found.toast_oid != INVALID_OID)
        TRY(vec_push(&search->links, (Link){found.toast_oid, found.oid}));
    return vec_push(&search->classes, found);
}

static Status
visit_index(void *context, const Row *row, RowState state)
{
    Search *search = context;
    const Columns *columns = search->database->columns;

    return state == ROW_SETTLED
               ? OK
               : vec_push(&search->links, (Link){column_u32(columns, row, INDEX_OID),
                                                 column_u32(columns, row, INDEX_TABLE)});
}

static Status
visit_schema(void *context, const Row *row, RowState state)
{
    Search *search = context;
    SchemaRow schema = {.oid = column_u32(search->database->columns, row, NAMESPACE_OID),
                        .is_visible = state == ROW_SETTLED || state == ROW_LEAVING};

    TRY(read_name(search, row, NAMESPACE_NAME, &schema.name));
    return vec_push(&search->schemas, schema);
}

/* The table of which this is a rewrite's copy, or INVALID_OID. */
static Oid
original_of(const char *name)
{
    Oid oid;

    return strncmp(name, COPY_PREFIX, strlen(COPY_PREFIX)) == 0 &&
                   parse_oid_name(name + strlen(COPY_PREFIX), &oid)
               ? oid
               : INVALID_OID;
}

/*
 * A rewrite passes both files through the row of the copy, whose name says less. Otherwise the last
 * version counts, but not one that an aborted transaction made of a relation that was there before.
 */
static bool
is_better(const ClassRow *a, const ClassRow *b)
{
    bool a_is_copy = original_of(a->name) != INVALID_OID;

    if (a_is_copy != (original_of(b->name) != INVALID_OID))
        return !a_is_copy;
    if (a->oid == b->oid && (a->insertion == XID_ABORTED) != (b->insertion == XID_ABORTED))
        return b->insertion == XID_ABORTED;
    if (a->xmin != b->xmin)
        return b->xmin < FIRST_NORMAL_XID ||
               (a->xmin >= FIRST_NORMAL_XID && xid_precedes(b->xmin, a->xmin));
    return a->was_updated != b->was_updated ? b->was_updated : a->place > b->place;
}

/* The first of the items with this OID, in an array that is sorted by them; or their number. */
static size_t
first_with(const void *items, size_t count, size_t size, Oid oid)
{
    const uint8_t *found =
        count > 0 ? bsearch(&oid, items, count, size, compare_leading_oids) : NULL;
    size_t at = found ? (size_t) (found - (const uint8_t *) items) / size : count;

    for (; found && at > 0 && compare_leading_oids(found - size, &oid) == 0; found -= size)
        at--;
    return at;
}

#define for_each_with(item, vec, wanted)                                                           \
    for (size_t item = first_with((vec)->items, (vec)->count, sizeof(*(vec)->items), wanted);      \
         (item) < (vec)->count && (vec)->items[item].oid == (wanted); (item)++)

static const ClassRow *
last_version(const Search *search, Oid oid)
{
    const ClassRow *best = NULL;

    for_each_with(i, &search->classes, oid)
    {
        if (!best || is_better(&search->classes.items[i], best))
            best = &search->classes.items[i];
    }
    return best;
}

static const char *
schema_name(const Search *search, Oid oid)
{
    const SchemaRow *best = NULL;

    for_each_with(i, &search->schemas, oid)
    {
        if (!best || !best->is_visible)
            best = &search->schemas.items[i];
    }
    return best ? best->name : NULL;
}

/* One step towards the table that a user would know; INVALID_OID if there is none. */
static Oid
owner_of(const Search *search, Oid oid)
{
    const Relation *relation = database_relation(search->database, oid);
    const ClassRow *row = last_version(search, oid);

    if (relation)
        return relation->owner ? relation->owner->oid : INVALID_OID;

    /* A TOAST table can have been both the original's and the copy's, and either leads there. */
    size_t link = first_with(search->links.items, search->links.count, sizeof(Link), oid);
    if (link < search->links.count)
        return search->links.items[link].table;
    return row ? original_of(row->name) : INVALID_OID;
}

static Status
name_table(const Search *search, FormerName *name)
{
    Oid table = name->oid;

    for (unsigned i = 0; i < MOST_LINKS && owner_of(search, table) != INVALID_OID; i++)
        table = owner_of(search, table);

    const Relation *relation = database_relation(search->database, table);
    const ClassRow *row = last_version(search, table);

    if (table == name->oid || (!relation && !row))
        return OK;
    TRY(copy_name(search, relation ? relation->name : row->name, &name->table));
    return copy_name(search, relation ? relation->schema : schema_name(search, row->schema_oid),
                     &name->table_schema);
}

static Fate
fate_of(const Search *search, const ClassRow *row)
{
    if (row->insertion != XID_COMMITTED)
        return row->insertion == XID_ABORTED ? FATE_ABORTED : FATE_UNDECIDED;
    if (database_relation(search->database, row->oid))
        return FATE_REPLACED;
    return last_version(search, row->oid)->locator.filenode != row->locator.filenode ? FATE_REPLACED
                                                                                     : FATE_DROPPED;
}

static Status
name_from_row(const Search *search, const ClassRow *row, FormerName *name)
{
    name->oid = row->oid;
    name->kind = row->kind;
    name->fate = fate_of(search, row);
    name->xid = row->insertion == XID_COMMITTED ? row->xmax : row->xmin;
    TRY(copy_name(search, row->name, &name->name));
    TRY(copy_name(search, schema_name(search, row->schema_oid), &name->schema));
    return name_table(search, name);
}

static Status
name_from_rows(const Search *search)
{
    const ClassRow **best;
    Status status = OK;

    TRY(ALLOC(best, search->nwanted + 1));
    vec_foreach (row, &search->classes)
    {
        size_t at = find_wanted(search, row->locator);

        if (!best[at] || is_better(row, best[at]))
            best[at] = row;
    }
    for (size_t i = 0; i < search->nwanted && status == OK; i++)
        if (best[i])
            status = name_from_row(search, best[i], search->wanted[i]);
    free(best);
    return status;
}

/* The rows that were read before any damage still tell something. */
static Status
search_rows(Search *search)
{
    Scanner *scanner = search->scanner;
    const Database *database = search->database;

    TRY(error_forgive_local(scan_system_table(scanner, database, PG_CLASS, visit_class, search)));
    if (search->classes.count == 0)
        return OK;
    TRY(error_forgive_local(scan_system_table(scanner, database, PG_INDEX, visit_index, search)));
    TRY(error_forgive_local(
        scan_system_table(scanner, database, PG_NAMESPACE, visit_schema, search)));
    vec_sort(&search->classes, compare_leading_oids);
    vec_sort(&search->links, compare_leading_oids);
    vec_sort(&search->schemas, compare_leading_oids);
    return name_from_rows(search);
}

static Status
search_database(Search *search, const Database *database)
{
    const char *name = NULL;

    TRY(copy_name(search, database->name, &name));
    for (size_t i = 0; i < search->nwanted; i++)
        search->wanted[i]->database = name;
    if (!database->columns)
        return OK;
    search->database = database;
    search->decoder = (Decoder){.encoding = database->encoding};
    search->scanner->visits_dead_rows = true;

    Status status = search_rows(search);
    decoder_close(&search->decoder);
    arena_free(&search->names);
    vec_free(&search->classes);
    vec_free(&search->links);
    vec_free(&search->schemas);
    return status;
}

static Status
visit_database(void *context, const Row *row, RowState state)
{
    Search *search = context;

    (void) state;
    return get_u32(row->data + DATABASE_OID) == search->lost->oid
               ? database_from_row(search->scanner, row, search->arena, search->lost)
               : OK;
}

static Status
name_from_relation(const Search *search, const Relation *relation, FormerName *name)
{
    const Relation *table = relation;

    for (unsigned i = 0; i < MOST_LINKS && table->owner; i++)
        table = table->owner;
    name->oid = relation->oid;
    name->kind = relation->kind;
    name->fate = FATE_NO_DATABASE;
    TRY(copy_name(search, relation->schema, &name->schema));
    TRY(copy_name(search, relation->name, &name->name));
    if (table == relation)
        return OK;
    TRY(copy_name(search, table->schema, &name->table_schema));
    return copy_name(search, table->name, &name->table);
}

/* A CREATE DATABASE or DROP DATABASE that was cut short leaves catalogs that may be whole. */
static Status
search_lost_database(Search *search, RelLocator some_file)
{
    Database lost = {.oid = some_file.database, .tablespace = some_file.tablespace};

    search->lost = &lost;
    search->scanner->visits_dead_rows = true;
    TRY(error_forgive_local(scan_databases(search->scanner, visit_database, search)));
    search->scanner->visits_dead_rows = false;
    for (size_t i = 0; i < search->nwanted; i++)
        search->wanted[i]->database = lost.name;
    lost.name = lost.name ? lost.name : "";
    lost.half_dropped = false;

    Status status = database_load(search->scanner, &lost);
    for (size_t i = 0; i < lost.nrelations && status == OK; i++)
    {
        size_t at = find_wanted(search, lost.relations[i].locator);

        if (at < search->nwanted)
            status = name_from_relation(search, &lost.relations[i], search->wanted[at]);
    }
    database_release(&lost);
    return status;
}

/* The shared catalogs are all mapped, so no row of pg_class ever named a file of theirs. */
static Status
search_all(Scanner *scanner, const Catalog *catalog, FormerName **wanted, size_t count,
           Arena *arena)
{
    for (size_t first = 0, end = 0; first < count; first = end)
    {
        RelLocator locator = wanted[first]->locator;
        const Database *database =
            bsearch(&locator.database, catalog->databases, catalog->ndatabases, sizeof(Database),
                    compare_leading_oids);

        while (end < count && wanted[end]->locator.database == locator.database)
            end++;

        Search search = {
            .scanner = scanner, .arena = arena, .wanted = wanted + first, .nwanted = end - first};
        if (locator.database != INVALID_OID)
            TRY(database ? search_database(&search, database)
                         : search_lost_database(&search, locator));
    }
    return OK;
}

Status
former_names_find(const Transactions *transactions, const Catalog *catalog, FormerName *names,
                  size_t count, Arena *arena)
{
    Scanner scanner = {0};
    PageIO *io = NULL;
    FormerName **wanted;

    if (count == 0)
        return OK;
    TRY(ALLOC(wanted, count));
    for (size_t i = 0; i < count; i++)
        wanted[i] = &names[i];
    qsort(wanted, count, sizeof(*wanted), compare_wanted);

    Status status = pageio_open_readonly(&transactions_cluster(transactions)->storage, &io);
    if (status == OK)
        status = scanner_open(&scanner, transactions, io);
    if (status == OK)
        status = search_all(&scanner, catalog, wanted, count, arena);
    scanner_close(&scanner);
    pageio_close_readonly(io);
    free(wanted);
    return status;
}
