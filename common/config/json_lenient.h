/* From the bytes that an editor saved to the strict JSON that jansson takes. For json_file.c. */
#ifndef COMMON_CONFIG_JSON_LENIENT_H
#define COMMON_CONFIG_JSON_LENIENT_H

#include "common/base/buffer.h"
#include "common/base/error.h"

/* Fills the empty `out` with UTF-8 in which comments and trailing commas have become spaces, so
 * that everything else stays on its line. */
FARM_MUST_CHECK enum farm_status json_lenient_make_strict(struct span raw, struct buffer *out,
                                                          struct farm_error *err);
/* Appends strict JSON with each of its numbers put in quotes. */
void json_lenient_quote_numbers(struct span strict, struct buffer *out);

#endif
