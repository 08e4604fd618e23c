/* Keys and values for the results of the methods in this folder. */
#ifndef FARM_TELEMETRY_FIELDS_H
#define FARM_TELEMETRY_FIELDS_H

#include "common/base/buffer.h"

/* Any bytes, as valid UTF-8. */
void field_text(struct buffer *out, const char *key, struct span text);
/* nil if the number is `none`. */
void field_uint_unless(struct buffer *out, const char *key, uint64_t number, uint64_t none);
/* nil for NaN. */
void field_seconds(struct buffer *out, const char *key, double seconds);

#endif
