/* Aligned columns of text that may come from anyone. */
#ifndef FARMER_CLI_TABLE_H
#define FARMER_CLI_TABLE_H

#include "common/base/buffer.h"

#define MAX_COLUMNS 16

struct table {
    const char *const *headings;
    size_t widths[MAX_COLUMNS];
    size_t column;
    struct buffer cells; /* Each ends with a NUL. A newline as a cell ends a row. */
};

/* `headings` ends with NULL. One that begins with '>' is of a column of numbers. */
void table_begin(struct table *table, const char *const *headings);
void table_cell(struct table *table, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Ends a row, with a `remark` that runs across the columns that are left. It may be empty. */
void table_end_row(struct table *table, const char *remark);
/* Prints it to standard output, and frees it. */
void table_finish(struct table *table);

#endif
