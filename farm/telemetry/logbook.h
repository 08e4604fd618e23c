/* A log of what workers and templates have printed, or of how they have failed. Its size is
 * bounded, its entries outlive their processes, and no noisy process can push out the others'
 * entries. */
#ifndef FARM_TELEMETRY_LOGBOOK_H
#define FARM_TELEMETRY_LOGBOOK_H

#include <sys/types.h>

#include "farm/core/pool.h"

enum logbook_kind { LOGBOOK_LOGS, LOGBOOK_ERRORS, LOGBOOK_COUNT };

/* The entries that one origin has in one logbook. */
struct share {
    struct list link; /* In the logbook's `large_shares`, while it is large. */
    struct list entries;
    size_t size;
};

/* The worker or template that log entries and trace spans come from. It lasts as long as any of
 * them refers to it. */
struct log_origin {
    size_t refs;
    uint64_t serial;
    const char *env;
    pid_t pid;                     /* 0 until it is known. */
    struct blob *holder;           /* A packed map. NULL for a template. */
    const struct account *account; /* NULL for a template. */
    size_t slot;                   /* The slot of its first env, or NO_SLOT. */
    size_t env_count;
    /* The serial number of its first env's lease. The other envs' numbers follow on. */
    uint64_t first_lease;
    struct share shares[LOGBOOK_COUNT];
    struct buffer line; /* What it has printed since its last newline. */
    uint64_t listed;    /* The last trace_pack() that listed it. */
};

/* The one env that an entry is about. */
struct subject {
    uint64_t lease; /* Or 0. */
    size_t slot;    /* Or NO_SLOT. */
};
#define NO_SUBJECT ((struct subject){0, NO_SLOT})

struct logbook {
    enum logbook_kind kind;
    size_t size, room;
    uint64_t last_number;
    struct list entries;
    struct list large_shares;
};

struct failure {
    const char *kind;
    struct span message, traceback;
};

struct logbook_query {
    const struct account *viewer;
    uint64_t lease; /* 0 for all. */
    bool newest;    /* Whether to give the newest entries, instead of those after `after`. */
    uint64_t after;
    size_t most_entries, most_bytes;
};

/* `holder` is NULL for a template. The caller gets the one reference. */
struct log_origin *log_origin_new(uint64_t serial, const char *env, const struct holder *holder);
/* Accepts NULL. */
void log_origin_unref(struct log_origin *origin);
/* Appends three pairs of a map: env, pid and holder. */
void log_origin_pack(struct buffer *out, const struct log_origin *origin);

static inline bool account_may_see(const struct account *viewer, const struct account *owner)
{
    return viewer->admin || viewer == owner;
}

void logbook_init(struct logbook *logbook, enum logbook_kind kind, size_t room);
void logbook_free(struct logbook *logbook);
/* Logs each line that these bytes complete. An empty span means that the output has ended. */
void logbook_print(struct logbook *logs, struct log_origin *origin, struct span bytes);
void logbook_report(struct logbook *errors, struct log_origin *origin, struct subject subject,
                    struct failure failure);
/* Appends the result of `logs` or `errors`. */
void logbook_pack(struct buffer *out, const struct logbook *logbook,
                  const struct logbook_query *query);

#endif
