/*
 * A text table in aligned columns. Cells are added left to right, row after row, and made safe
 * (cli/text.h).
 *
 *     static const Column columns[] = {{"relation", ALIGN_LEFT}, {"size", ALIGN_RIGHT}};
 *     Table table = table_begin(columns, lengthof(columns));
 *     table_cell(&table, "%s.%s", schema, name);
 *     table_size(&table, bytes);
 *     table_print(&table, stdout);
 */
#ifndef CLI_TABLE_H
#define CLI_TABLE_H

#include <stdio.h>

#include "util/memory.h"

#define MAX_COLUMNS 16

typedef enum Alignment
{
    ALIGN_LEFT,
    ALIGN_RIGHT
} Alignment;

typedef struct Column
{
    const char *title; /* if all are NULL there is no heading */
    Alignment alignment;
} Column;

typedef struct Table
{
    const Column *columns;
    size_t ncolumns;
    size_t widths[MAX_COLUMNS];
    size_t ncells;
    Bytes cells; /* one after the other, each with its NUL */
    bool out_of_memory;
} Table;

Table table_begin(const Column *columns, size_t ncolumns);

PRINTF_LIKE(2, 3) void table_cell(Table *table, const char *format, ...);
void table_size(Table *table, uint64_t bytes);
void table_count(Table *table, uint64_t count);

/* Prints the table and frees it. If memory ran out, a last line says that rows are missing. */
void table_print(Table *table, FILE *out);

#endif
