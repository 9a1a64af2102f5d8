/* The columns of a catalog's row: a prefix of fixed width, then values of variable length. */
#ifndef FORMAT_ROW_H
#define FORMAT_ROW_H

#include "format/heap_tuple.h"
#include "util/error.h"

#define MAX_ROW_COLUMNS 48
#define VARLENA (-1)

typedef struct Attribute
{
    int16_t length;    /* or VARLENA */
    uint8_t alignment; /* 1, 2, 4 or 8 */
} Attribute;

typedef struct RowType
{
    Attribute attributes[MAX_ROW_COLUMNS];
    unsigned fixed_count; /* the columns before the first of variable length */
    size_t fixed_size;
} RowType;

typedef struct Row
{
    const uint8_t *tuple;
    const uint8_t *data;
    size_t length; /* of the data */
} Row;

/* Checks that the tuple holds the whole fixed prefix, which may then be read from row->data. */
MUST_USE Status row_open(const RowType *type, const uint8_t *tuple, size_t length, Row *row);

typedef enum ValueForm
{
    VALUE_NULL,
    VALUE_PLAIN,
    VALUE_TOASTED /* compressed or out of line: its bytes are not available */
} ValueForm;

typedef struct Value
{
    ValueForm form;
    const uint8_t *bytes; /* after its header */
    size_t length;
} Value;

/* Reads the value at *offset, which need not lie within the bytes, and steps over it. */
MUST_USE Status next_varlena(const uint8_t *bytes, size_t length, size_t *offset, Value *value);

/* A column after the fixed prefix, counted from 0. All before it must be described in "type". */
MUST_USE Status row_value(const RowType *type, const Row *row, unsigned column, Value *value);

/* Looks in a plain text[] of "name=value" for a name. *option is VALUE_NULL if it is not there. */
MUST_USE Status options_find(Value array, const char *name, Value *option);

#endif
