/*
 * Follows the references between pg_class, pg_attribute, pg_type and pg_namespace that loading a
 * database does not need, but RelationBuildDesc(), the parser and pg_dump do. Only visible rows
 * count, since a transaction changes both ends at once.
 */
#include "catalog/references.h"

#include "catalog/load.h"

#define PG_TYPE_OID ((Oid) 1247)

/* A lost page of a catalog takes few rows with it, and garbage must not use up the memory. */
#define MOST_REFERENCES 1000

typedef VEC(Oid) Oids;

typedef struct Search
{
    const Database *database;
    const Attributes *attributes;
    Oids schemas, types;
    Oids lost_schemas, lost_types, lost_relations;
    Arena *arena;
    BadReferences *found;
} Search;

static bool
has_oid(const Oids *oids, Oid oid)
{
    return oids->count > 0 &&
           bsearch(&oid, oids->items, oids->count, sizeof(Oid), compare_leading_oids);
}

static bool
is_news(const Search *search, const Oids *lost, Oid oid)
{
    vec_foreach (known, lost)
        if (*known == oid)
            return false;
    return search->found->count < MOST_REFERENCES;
}

static Status
note(Search *search, const Relation *relation, const char *message)
{
    TRY(GOT(message));
    return vec_push(search->found, (BadReference){relation, message});
}

/* Both pg_type and pg_namespace start with the OID. */
static Status
visit_oid(void *context, const Row *row, RowState state)
{
    Oids *oids = context;

    return state == ROW_ARRIVING ? OK : vec_push(oids, get_u32(row->data));
}

static Status
check_type(Search *search, const Relation *relation, Oid type, const char *whose)
{
    if (has_oid(&search->types, type) || !is_news(search, &search->lost_types, type))
        return OK;
    TRY(vec_push(&search->lost_types, type));
    return note(search, relation,
                arena_printf(search->arena,
                             "catalog pg_type has no row for type %u, of %s \"%s.%s\"", type, whose,
                             relation->schema, relation->name));
}

static Status
visit_class(void *context, const Row *row, RowState state)
{
    Search *search = context;
    const Columns *columns = search->database->columns;
    const Relation *relation =
        database_relation(search->database, column_u32(columns, row, CLASS_OID));

    /* reltype follows relnamespace in every version. */
    Oid type = get_u32(row->data + columns->offsets[CLASS_NAMESPACE] + sizeof(Oid));

    return state == ROW_ARRIVING || !relation || type == INVALID_OID
               ? OK
               : check_type(search, relation, type, "the rows of");
}

static Status
visit_attribute(void *context, const Row *row, RowState state)
{
    Search *search = context;
    Oid oid = get_u32(row->data + ATTRIBUTE_RELATION);

    if (state == ROW_ARRIVING || database_relation(search->database, oid) ||
        !is_news(search, &search->lost_relations, oid))
        return OK;
    TRY(vec_push(&search->lost_relations, oid));
    return note(search, NULL,
                arena_printf(search->arena,
                             "catalog pg_class has no row for relation %u, whose columns are in "
                             "pg_attribute",
                             oid));
}

static Status
check_relation(Search *search, const Relation *relation)
{
    const TableShape *shape = attributes_of(search->attributes, relation);

    if (!has_oid(&search->schemas, relation->schema_oid) &&
        is_news(search, &search->lost_schemas, relation->schema_oid))
    {
        TRY(vec_push(&search->lost_schemas, relation->schema_oid));
        TRY(note(search, relation,
                 arena_printf(search->arena,
                              "catalog pg_namespace has no row for schema %u, of \"%s\"",
                              relation->schema_oid, relation->name)));
    }
    if (!shape && search->found->count < MOST_REFERENCES)
        return note(search, relation,
                    arena_printf(search->arena,
                                 "catalog pg_attribute does not have one sound row for each column "
                                 "that pg_class counts for \"%s.%s\"",
                                 relation->schema, relation->name));
    for (unsigned i = 0; shape && i < shape->count; i++)
        if (!shape->columns[i].dropped)
            TRY(check_type(search, relation, shape->columns[i].type, "a column of"));
    return OK;
}

static Status
scan_start(Scanner *scanner, const Database *database, Oid oid, const char *name, RowVisitor *visit,
           void *context)
{
    const Relation *catalog = database_relation(database, oid);

    return scan_catalog(scanner, name, catalog ? catalog->locator : (RelLocator){0},
                        &(RowType){.fixed_size = sizeof(Oid)}, visit, context);
}

static Status
follow_all(Scanner *scanner, void *context)
{
    Search *search = context;
    const Database *database = search->database;

    TRY(scan_system_table(scanner, database, PG_NAMESPACE, visit_oid, &search->schemas));
    TRY(scan_start(scanner, database, PG_TYPE_OID, "pg_type", visit_oid, &search->types));
    vec_sort(&search->schemas, compare_leading_oids);
    vec_sort(&search->types, compare_leading_oids);
    TRY(scan_system_table(scanner, database, PG_CLASS, visit_class, search));
    TRY(scan_start(scanner, database, PG_ATTRIBUTE_OID, "pg_attribute", visit_attribute, search));
    for (size_t i = 0; i < database->nrelations; i++)
        TRY(check_relation(search, &database->relations[i]));
    return OK;
}

static Status
with_scanner(const Transactions *transactions, Status (*work)(Scanner *, void *), void *context)
{
    Scanner scanner;
    PageIO *io;

    TRY(pageio_open_readonly(&transactions_cluster(transactions)->storage, &io));

    Status status = scanner_open(&scanner, transactions, io);
    if (status == OK)
        status = work(&scanner, context);
    scanner_close(&scanner);
    pageio_close_readonly(io);
    return status;
}

Status
references_check(const Transactions *transactions, const Database *database,
                 const Attributes *attributes, Arena *arena, BadReferences *found)
{
    Search search = {
        .database = database, .attributes = attributes, .arena = arena, .found = found};
    Status status = with_scanner(transactions, follow_all, &search);

    vec_free(&search.schemas);
    vec_free(&search.types);
    vec_free(&search.lost_schemas);
    vec_free(&search.lost_types);
    vec_free(&search.lost_relations);
    return status;
}

typedef struct Locating
{
    const Database *database;
    Columns columns;
    Relation *relations;
    size_t count;
} Locating;

static Status
take_filenode(void *context, const Row *row, RowState state)
{
    const Locating *l = context;

    for (Relation *relation = l->relations; relation < l->relations + l->count; relation++)
        if (state != ROW_ARRIVING && relation->locator.filenode == INVALID_OID &&
            relation->oid == column_u32(&l->columns, row, CLASS_OID))
            relation->locator.filenode = column_u32(&l->columns, row, CLASS_FILENODE);
    return OK;
}

static Status
locate_all(Scanner *scanner, void *context)
{
    Locating *l = context;
    RelLocator locator = {l->database->tablespace, l->database->oid, INVALID_OID};
    RelMap map;

    TRY(relmap_read(&scanner->cluster->storage, locator.tablespace, locator.database, &map));
    for (Relation *relation = l->relations; relation < l->relations + l->count; relation++)
    {
        relation->locator = locator;
        relation->locator.filenode = relmap_filenode(&map, relation->oid);
    }
    TRY(columns_read(scanner, l->database, &map, &l->columns));
    locator.filenode = relmap_filenode(&map, PG_CLASS_OID);
    return scan_catalog(scanner, "pg_class", locator, &l->columns.types[PG_CLASS], take_filenode,
                        l);
}

Status
catalogs_locate(const Transactions *transactions, const Database *database, Relation *relations,
                size_t count)
{
    Locating locating = {.database = database, .relations = relations, .count = count};
    Status status = with_scanner(transactions, locate_all, &locating);

    return error_forgive_local(status);
}
