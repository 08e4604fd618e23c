/* The programs' log, on standard error. The library logs through its user's callback instead. */
#ifndef COMMON_BASE_LOG_H
#define COMMON_BASE_LOG_H

#include "common/base/buffer.h"
#include "farmer.h"

void log_set_level(enum farmer_log_level least);
/* Each entry becomes one line: {"time": ..., "level": ..., "message": ...}. */
void log_set_json(bool json);
/* Control characters are escaped, so a peer's or an env's text stays text. A standard error that
 * nobody reads loses lines; it does not block. */
void log_line(enum farmer_log_level level, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Writes bytes as they are, and does not block either. */
void log_copy(struct span bytes);

#define log_debug(...) log_line(FARMER_LOG_DEBUG, __VA_ARGS__)
#define log_info(...) log_line(FARMER_LOG_INFO, __VA_ARGS__)
#define log_warning(...) log_line(FARMER_LOG_WARNING, __VA_ARGS__)
#define log_error(...) log_line(FARMER_LOG_ERROR, __VA_ARGS__)

#endif
