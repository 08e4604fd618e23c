#include "farmer/cli/table.h"

#include <locale.h>
#include <stdarg.h>
#include <stdio.h>
#include <wchar.h>

#include "common/base/error.h"
#include "common/base/text.h"

#define GAP 2
#define END_OF_ROW '\n'

/* The columns that UTF-8 takes on a terminal, whatever the user's locale is. */
static size_t width_of(const char *text)
{
    static locale_t utf8;
    mbstate_t state = {0};
    size_t width = 0;

    if (!utf8)
        utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
    locale_t before = uselocale(utf8);
    for (size_t left = strlen(text), length; left; text += length, left -= length) {
        wchar_t character = L'?';
        length = mbrtowc(&character, text, left, &state);
        length = length > left ? 1 : length;
        width += wcwidth(character) < 0 ? 1 : (size_t)wcwidth(character);
    }
    uselocale(before);
    return width;
}

/* Returns what was appended, which is safe and on one line. */
static const char *append_text(struct table *table, const char *text)
{
    size_t start = table->cells.size;

    while (*text) {
        size_t length = strcspn(text, "\n\t");
        text_append_safe(&table->cells, (struct span){(const uint8_t *)text, length});
        text += length;
        if (*text)
            buffer_printf(&table->cells, *text++ == '\n' ? "\\n" : "\\t");
    }
    buffer_append(&table->cells, "", 1);
    INVARIANT(!table->cells.failed);
    return (const char *)table->cells.data + start;
}

void table_begin(struct table *table, const char *const *headings)
{
    *table = (struct table){.headings = headings};
    for (; *headings; headings++)
        table_cell(table, "%s", *headings + (**headings == '>'));
    table_end_row(table, "");
}

void table_cell(struct table *table, const char *format, ...)
{
    char *text;
    va_list arguments;

    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    INVARIANT(length >= 0 && table->column < MAX_COLUMNS && table->headings[table->column]);

    size_t width = width_of(append_text(table, text));
    if (width > table->widths[table->column])
        table->widths[table->column] = width;
    table->column++;
    free(text);
}

void table_end_row(struct table *table, const char *remark)
{
    buffer_append(&table->cells, &(char){END_OF_ROW}, 1);
    append_text(table, remark);
    table->column = 0;
}

void table_finish(struct table *table)
{
    const char *cell = (const char *)table->cells.data, *end = cell + table->cells.size;
    size_t column = 0, owed = 0; /* Spaces are printed only if something follows them. */

    for (; cell < end; cell += strlen(cell) + 1) {
        if (*cell == END_OF_ROW) {
            printf("%*s%s\n", cell[1] ? (int)owed : 0, "", cell + 1);
            column = owed = 0;
            continue;
        }
        size_t slack = table->widths[column] - width_of(cell);
        size_t before = table->headings[column++][0] == '>' ? slack : 0;
        owed += before;
        if (*cell) {
            printf("%*s%s", (int)owed, "", cell);
            owed = 0;
        }
        owed += slack - before + GAP;
    }
    buffer_free(&table->cells);
}
