/* pg_filenode.map: the files of the catalogs that must be found without pg_class. */
#ifndef FORMAT_RELMAP_H
#define FORMAT_RELMAP_H

#include "format/version.h"
#include "util/error.h"

#define RELMAP_NAME "pg_filenode.map"
#define MAX_MAPPINGS 64

typedef struct RelMap
{
    uint32_t count;
    struct
    {
        Oid relation;
        Oid filenode;
    } mappings[MAX_MAPPINGS];
} RelMap;

MUST_USE Status relmap_parse(const Version *version, const uint8_t *bytes, size_t length,
                             RelMap *map);

/* INVALID_OID if the relation is not in the map. */
Oid relmap_filenode(const RelMap *map, Oid relation);

#endif
