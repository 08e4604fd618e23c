/* Running another program to its end. Any number of threads may do so at once. */
#ifndef FARMER_SSH_SUBPROCESS_H
#define FARMER_SSH_SUBPROCESS_H

#include "common/base/buffer.h"
#include "common/base/error.h"

/* All zeroes before a run. A later run replaces what an earlier one left. */
struct subprocess {
    int exit_code; /* 128 and the signal's number, if one ended it. */
    struct buffer output;
    struct buffer errors;
};

/* Runs `argv`, found on PATH, with `input` as its standard input. It gets a session of its own, so
 * it cannot ask questions on the terminal, and what it leaves in the background outlives that.
 * FARM_OK means that it ended, with any code. It is killed after a quarter of an hour, with
 * FARM_ETIMEOUT, or on an interrupt, with FARM_EINTERRUPTED. */
FARM_MUST_CHECK enum farm_status subprocess_run(struct subprocess *run, const char *const *argv,
                                                struct span input, struct farm_error *err);
/* Fails with the last lines that the program wrote to standard error. */
enum farm_status subprocess_fail(const struct subprocess *run, enum farm_status status,
                                 struct farm_error *err);
/* Copies the rest of the first line of output that starts with `prefix`. "" if there is none. */
void subprocess_find_line(const struct subprocess *run, const char *prefix, char *out, size_t size);
void subprocess_free(struct subprocess *run);

/* Sets what every run asks, now and then, whether it should stop. Call it before any thread does.
 */
void subprocess_set_interrupt(farmer_interrupt *interrupt);
bool subprocess_is_interrupted(void *context);

#endif
