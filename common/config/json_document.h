/* Making and reading the JSON that farmer_ask() gives. Every text in it is valid UTF-8 and safe on
 * a terminal. The readers give 0 or "" for whatever is absent or of another type, so a farm's
 * answer needs no checking first. */
#ifndef COMMON_CONFIG_JSON_DOCUMENT_H
#define COMMON_CONFIG_JSON_DOCUMENT_H

#include <jansson.h>

#include "common/msgpack/reader.h"

json_t *document_text(struct span text);
json_t *document_printf(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Null for NaN and infinity. */
json_t *document_real(double number);
/* One packed value that a scanner has passed. */
json_t *document_from_wire(struct span value);
/* Appends it as one line. False when out of memory. */
bool document_append(struct buffer *out, const json_t *document);
/* Orders an array of objects by a number in each, keeping equals as they are. */
void document_sort(json_t *array, const char *key, bool descending);

static inline const char *text_at(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static inline double number_at(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

#define document_each(item, array)                                                                 \
    for (size_t item##_index = 0; ((item) = json_array_get((array), item##_index)); item##_index++)

#endif
