/* Text on stdout that wraps between its pieces, at the terminal's width. It is made safe. */
#ifndef CLI_PARAGRAPH_H
#define CLI_PARAGRAPH_H

#include "util/error.h"

/* Unless "print" is set, it only counts the lines. */
typedef struct Paragraph
{
    bool print;
    size_t indent; /* of further lines */
    size_t column;
    size_t lines;
} Paragraph;

/* "joint" is the punctuation that ends the piece before, if there is one. */
PRINTF_LIKE(3, 4)
void paragraph_add(Paragraph *paragraph, const char *joint, const char *format, ...);

/* Returns the lines that it took. */
size_t paragraph_end(const Paragraph *paragraph);

#endif
