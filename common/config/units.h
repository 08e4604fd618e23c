/* Quantities as people type them. Each refuses with FARM_EINVAL and says what it would take. */
#ifndef COMMON_CONFIG_UNITS_H
#define COMMON_CONFIG_UNITS_H

#include "common/base/clock.h"
#include "common/base/error.h"

/* "250ms", "30s", "5m", "1.5h", a bare number of seconds, or "never" or "inf" for NEVER. */
FARM_MUST_CHECK enum farm_status units_parse_duration(const char *text, mono_ms *out,
                                                      struct farm_error *err);
/* "2G", "512 MiB", "1.5gb" or a bare number of bytes. K is 1024. */
FARM_MUST_CHECK enum farm_status units_parse_size(const char *text, uint64_t *out,
                                                  struct farm_error *err);
/* A whole number from `least` to `most`. */
FARM_MUST_CHECK enum farm_status units_parse_count(const char *text, uint64_t least, uint64_t most,
                                                   uint64_t *out, struct farm_error *err);
/* true, false, yes, no, on, off, 1 or 0, in any letter case. */
FARM_MUST_CHECK enum farm_status units_parse_bool(const char *text, bool *out,
                                                  struct farm_error *err);

#endif
