/* The databases and relations of a cluster, read from its catalogs. */
#ifndef CATALOG_CATALOG_H
#define CATALOG_CATALOG_H

#include "catalog/selection.h"
#include "format/access_method.h"
#include "storage/pageio.h"
#include "xact/xact.h"

typedef struct Database Database;
typedef struct Relation Relation;

/* Names are in UTF-8; a byte that cannot be converted stays as it is. */
struct Relation
{
    Oid oid;
    const Database *database; /* the one whose pg_class has this row */
    const char *schema;
    const char *name;
    char kind;        /* relkind */
    char persistence; /* relpersistence */
    AccessMethod method;
    const char *method_name;
    RelLocator locator; /* filenode 0: it has no files */
    bool shared;
    bool is_catalog;   /* a catalog, a user_catalog_table, or the TOAST table of one */
    bool may_truncate; /* vacuum_truncate, from its options or the settings */
    bool selected;
    Xid frozen_xid;
    MultiXactId min_multi;
    BlockNumber pages;
    float tuples;

    Relation *owner; /* the table of an index or a TOAST table */
    Relation *toast;
    Relation *first_index;

    /* Of an index */
    Relation *next_index;
    bool ready;
    bool valid;
    bool enforces_constraint;
};

struct Database
{
    Oid oid;
    const char *name;
    Oid tablespace;
    Xid frozen_xid;
    MultiXactId min_multi;
    bool half_dropped;
    bool selected;
    Status error;        /* why its catalogs could not be read; it then has no relations */
    Relation *relations; /* by OID; the shared ones are in every database */
    size_t nrelations;
};

typedef struct Catalog
{
    Database *databases;
    size_t ndatabases;
} Catalog;

/*
 * Reads pg_database and the catalogs of each database that "selection" can reach, and marks what
 * it selects: heaps only, and each shared one in one database only. A pattern that is malformed
 * or matches nothing is ERR_USAGE. Only trouble with pg_database itself is any other error.
 */
MUST_USE Status catalog_load(const Cluster *cluster, const Transactions *transactions,
                             const Selection *selection, Catalog **catalog);
void catalog_free(Catalog *catalog);

/* NULL if there is none. */
Relation *database_relation(const Database *database, Oid oid);

#endif
