#include "common/config/json_document.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/text.h"

json_t *document_text(struct span text)
{
    struct buffer safe = {0};
    text_append_safe(&safe, text);
    json_t *string = json_string(buffer_text(&safe));
    buffer_free(&safe);
    return string;
}

json_t *document_printf(const char *format, ...)
{
    char *text;
    va_list arguments;

    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0)
        return NULL;
    json_t *string = document_text(span_of_text(text));
    free(text);
    return string;
}

json_t *document_real(double number)
{
    return isfinite(number) ? json_real(number) : json_null();
}

static json_t *convert(struct reader *reader);

static json_t *convert_array(struct reader *reader, size_t count)
{
    json_t *array = json_array();
    for (; count; count--)
        json_array_append_new(array, convert(reader));
    return array;
}

/* Pairs whose key is not text are left out. */
static json_t *convert_map(struct reader *reader, size_t count)
{
    json_t *object = json_object();
    for (; count; count--) {
        json_t *key = convert(reader);
        json_object_set_new(object, json_string_value(key), convert(reader));
        json_decref(key);
    }
    return object;
}

static json_t *convert(struct reader *reader)
{
    struct wire_token token = read_token(reader);

    switch (token.type) {
    case WIRE_BOOL:
        return json_boolean(token.truth);
    case WIRE_UINT:
        return token.natural <= INT64_MAX ? json_integer((json_int_t)token.natural)
                                          : json_real((double)token.natural);
    case WIRE_NEGATIVE:
        return json_integer(token.negative);
    case WIRE_FLOAT:
        return document_real(token.real);
    case WIRE_STR:
    case WIRE_BIN:
        return document_text(token.bytes);
    case WIRE_ARRAY:
        return convert_array(reader, token.count);
    case WIRE_MAP:
        return convert_map(reader, token.count);
    case WIRE_BAD:
    case WIRE_NIL:
    case WIRE_EXT:
        break;
    }
    return json_null();
}

json_t *document_from_wire(struct span value)
{
    struct reader reader = reader_of(value);
    return convert(&reader);
}

static int append_piece(const char *piece, size_t size, void *out)
{
    buffer_append(out, piece, size);
    return 0;
}

bool document_append(struct buffer *out, const json_t *document)
{
    const size_t flags = JSON_COMPACT | JSON_ENCODE_ANY | JSON_REAL_PRECISION(15);
    out->failed |= json_dump_callback(document, append_piece, out, flags) != 0;
    return !out->failed;
}

struct ranked {
    double rank;
    size_t index;
    json_t *item;
};

static int compare_ranks(const void *first, const void *second)
{
    const struct ranked *a = first, *b = second;
    if (a->rank != b->rank)
        return a->rank < b->rank ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

void document_sort(json_t *array, const char *key, bool descending)
{
    size_t count = json_array_size(array);
    struct ranked *all = calloc(count + 1, sizeof *all);

    if (!all)
        return;
    for (size_t i = 0; i < count; i++) {
        json_t *item = json_incref(json_array_get(array, i));
        all[i] = (struct ranked){number_at(item, key) * (descending ? -1 : 1), i, item};
    }
    qsort(all, count, sizeof *all, compare_ranks);
    for (size_t i = 0; i < count; i++)
        json_array_set_new(array, i, all[i].item);
    free(all);
}
