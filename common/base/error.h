/* Describing failures. The function that sees one describes it; callers add what only they know. */
#ifndef COMMON_BASE_ERROR_H
#define COMMON_BASE_ERROR_H

#include <stdlib.h>

#include "farmer.h"

#define STATUS_COUNT (FARM_EINTERRUPTED + 1)

/* Checks an invariant of our own, in every build. Never use it on a peer's input. */
#define INVARIANT(condition)                                                                       \
    ((condition) ? (void)0 : invariant_broken(#condition, __FILE__, __LINE__))
_Noreturn void invariant_broken(const char *condition, const char *file, int line);

void error_set(struct farm_error *err, enum farm_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Fills `err`, which may be NULL, and gives `status`, which is evaluated twice. The arguments may
 * point into `err`. A macro, so that analysers see the value. */
#define farm_fail(err, status, ...) (error_set((err), (status), __VA_ARGS__), (status))
#define farm_out_of_memory(err) farm_fail((err), FARM_ENOMEM, "out of memory")

/* Puts "<text>: " before the message. */
void error_prefix(struct farm_error *err, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* strerror(), safe in threads. */
const char *error_text(int number);

/* Zeroed memory or an abort. For the programs; the library reports FARM_ENOMEM instead. */
void *must_allocate(size_t count, size_t size) __attribute__((returns_nonnull));

#endif
