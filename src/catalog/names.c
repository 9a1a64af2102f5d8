/* Reads the names of schemas and access methods, and tells the methods by their handlers. */
#include "catalog/load.h"
#include "format/pgvector.h"

typedef struct Named
{
    Oid oid;
    Oid handler;
    AccessMethod method;
    const char *name;
} Named;

typedef struct NameSearch
{
    Loader *loader;
    VEC(Named) found;
} NameSearch;

Status
load_name(Loader *loader, const Row *row, CatalogColumn column, const char **name)
{
    return GOT(*name = decode_name(&loader->decoder, row->data + loader->columns->offsets[column],
                                   &loader->database->names));
}

static Status
visit_schema(void *context, const Row *row, RowState state)
{
    NameSearch *search = context;
    Named schema = {.oid = column_u32(search->loader->columns, row, NAMESPACE_OID)};

    if (state == ROW_ARRIVING)
        return OK;
    TRY(load_name(search->loader, row, NAMESPACE_NAME, &schema.name));
    return vec_push(&search->found, schema);
}

/* A name proves nothing: anyone can create a method on any handler. */
static AccessMethod
built_in_method(Oid handler)
{
    static const struct
    {
        Oid handler;
        AccessMethod method;
    } known[] = {{3, AM_HEAP},  {330, AM_BTREE},  {331, AM_HASH}, {332, AM_GIST},
                 {333, AM_GIN}, {334, AM_SPGIST}, {335, AM_BRIN}};

    for (size_t i = 0; i < lengthof(known); i++)
        if (known[i].handler == handler)
            return known[i].method;
    return AM_UNKNOWN;
}

static Status
visit_method(void *context, const Row *row, RowState state)
{
    NameSearch *search = context;
    Named method = {.oid = column_u32(search->loader->columns, row, METHOD_OID),
                    .handler = column_u32(search->loader->columns, row, METHOD_HANDLER)};

    if (state == ROW_ARRIVING)
        return OK;
    method.method = built_in_method(method.handler);
    TRY(load_name(search->loader, row, METHOD_NAME, &method.name));
    return vec_push(&search->found, method);
}

static bool
value_is(Value value, const char *text)
{
    return value.form == VALUE_PLAIN && value.length == strlen(text) &&
           memcmp(value.bytes, text, value.length) == 0;
}

/* The symbol that a handler in C has, and the library that it is in. */
static AccessMethod
extension_method(Value symbol, Value library)
{
    static const struct
    {
        const char *symbol;
        const char *library;
        const char *path;
        AccessMethod method;
    } known[] = {{"blhandler", "bloom", "$libdir/bloom", AM_BLOOM},
                 {"hnswhandler", "vector", "$libdir/vector", AM_HNSW},
                 {"ivfflathandler", "vector", "$libdir/vector", AM_IVFFLAT}};

    for (size_t i = 0; i < lengthof(known); i++)
        if (value_is(symbol, known[i].symbol) &&
            (value_is(library, known[i].library) || value_is(library, known[i].path)))
            return known[i].method;
    return AM_UNKNOWN;
}

static Status
visit_function(void *context, const Row *row, RowState state)
{
    NameSearch *search = context;
    const Columns *columns = search->loader->columns;
    Oid oid = column_u32(columns, row, PROC_OID);

    if (state == ROW_ARRIVING || oid < FIRST_NORMAL_OID)
        return OK;
    vec_foreach (method, &search->found)
    {
        Value symbol;
        Value library;

        if (method->handler != oid)
            continue;
        TRY(column_value(columns, row, PROC_SOURCE, &symbol));
        TRY(column_value(columns, row, PROC_LIBRARY, &library));
        method->method = extension_method(symbol, library);
    }
    return OK;
}

static Status
read_methods(NameSearch *search)
{
    const Loader *loader = search->loader;

    TRY(scan_system_table(loader->scanner, loader->database, PG_AM, visit_method, search));
    vec_foreach (method, &search->found)
        if (method->method == AM_UNKNOWN)
            return scan_system_table(loader->scanner, loader->database, PG_PROC, visit_function,
                                     search);
    return OK;
}

static const Named *
find_named(const NameSearch *search, Oid oid)
{
    if (search->found.count == 0)
        return NULL;
    return bsearch(&oid, search->found.items, search->found.count, sizeof(Named),
                   compare_leading_oids);
}

/*
 * pgvector may change its pages and keep its handlers, so the metapage must agree. One that is
 * blank or cannot be read proves no other format: that is damage, and whoever needs it will say so.
 */
static Status
confirm_method(const Scanner *scanner, Relation *index)
{
    uint8_t page[MAX_BLOCK_SIZE];
    Fork fork;

    if (!method_is_pgvector(index->method) || index->locator.filenode == INVALID_OID)
        return OK;

    Status status = fork_find(&scanner->cluster->storage, index->locator, MAIN_FORK, true, &fork);

    if (status == OK && fork.nblocks == 0)
        return OK;
    if (status == OK)
        status = pageio_read(scanner->io, &fork, VECTOR_META_BLOCK, 1, page);
    if (status == OK && !page_is_new(page) && !vector_meta_is_known(index->method, page))
        index->method = AM_UNKNOWN;
    return error_forgive_local(status);
}

static Status
read_names(NameSearch *schemas, NameSearch *methods)
{
    Database *database = schemas->loader->database;

    TRY(scan_system_table(schemas->loader->scanner, database, PG_NAMESPACE, visit_schema, schemas));
    TRY(read_methods(methods));
    vec_sort(&schemas->found, compare_leading_oids);
    vec_sort(&methods->found, compare_leading_oids);
    for (size_t i = 0; i < database->nrelations; i++)
    {
        Relation *relation = &database->relations[i];
        const Named *schema = find_named(schemas, relation->schema_oid);
        const Named *method = find_named(methods, relation->method_oid);

        /* A table can outlive its schema if one was created as the other was dropped. */
        relation->schema = schema != NULL
                               ? schema->name
                               : arena_printf(&database->names, "%u", relation->schema_oid);
        TRY(GOT(relation->schema));
        relation->method = method != NULL ? method->method : AM_UNKNOWN;
        relation->method_name = method != NULL ? method->name : "";
        TRY(confirm_method(schemas->loader->scanner, relation));
        if (method == NULL && relation->method_oid != INVALID_OID)
            TRY(contradiction(schemas->loader->scanner,
                              fail(ERR_DAMAGE, "catalog pg_am lacks access method %u of \"%s\"",
                                   relation->method_oid, relation->name)));
    }
    return OK;
}

Status
load_names(Loader *loader)
{
    NameSearch schemas = {.loader = loader};
    NameSearch methods = {.loader = loader};
    Status status = read_names(&schemas, &methods);

    vec_free(&schemas.found);
    vec_free(&methods.found);
    return status;
}
