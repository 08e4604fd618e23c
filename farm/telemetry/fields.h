/* Packing the keys and values in the results of admin methods. */
#ifndef FARM_TELEMETRY_FIELDS_H
#define FARM_TELEMETRY_FIELDS_H

#include "common/base/buffer.h"

/* Packs any bytes as valid UTF-8. */
void field_text(struct buffer *out, const char *key, struct span text);
/* Packs nil if the number equals `none`. */
void field_uint_unless(struct buffer *out, const char *key, uint64_t number, uint64_t none);
/* Packs nil for NaN. */
void field_seconds(struct buffer *out, const char *key, double seconds);

#endif
