/* The farmer itself: what its threads, sites and batches share. */
#ifndef FARMER_NET_CONTEXT_H
#define FARMER_NET_CONTEXT_H

#include <pthread.h>

#include "farmer/discovery/finder.h"
#include "farmer/net/remote_farm.h"

#define SIGNATURE_COUNT 32

/* The spaces that an env had when it was last acquired, and where. */
struct signature {
    uint64_t config;
    uint64_t spaces;
    const struct remote_farm *farm;
};

/* How the search for the farms of the list's folders and names stands. */
struct search {
    bool goes_on;         /* The list has such entries or is growing, so farms may yet turn up. */
    bool finds_strangers; /* It has such entries, which may lead to farms that were not meant. */
    /* Until then, a look that is not over is worth waiting for, like a farm that has not answered.
     */
    mono_ms pending_until;
    struct buffer gaps; /* Of struct gap. */
};

struct farmer {
    /* These do not change once it is open and its hooks are set. */
    unsigned generation;
    char name[48], user[32], host[64];
    char *key_file;
    mono_ms connect_timeout;
    bool compression;
    farmer_interrupt *interrupt;
    void *interrupt_context;
    struct list_watcher *list_watcher;
    struct heartbeat *heartbeat;
    struct private_farm *private_farm;

    atomic_size_t owners; /* The caller until it closes, and each batch. */
    atomic_bool closed;
    atomic_uint list_version;
    atomic_uint drain_version; /* Moves on when a farm begins or ends draining, or is lost. */

    pthread_mutex_t log_lock;
    atomic_int log_level;
    farmer_logger *logger;
    void *logger_context;

    pthread_mutex_t lock;       /* Guards the rest, and most of each site. Never held over I/O. */
    struct remote_farm **farms; /* Only ever added to. */
    size_t farm_count;
    struct search search;
    uint64_t random_state;
    struct signature signatures[SIGNATURE_COUNT]; /* The most recent first. */
};

/* A farmer without farms or threads. NULL when out of memory. */
struct farmer *farmer_new(void);
void farmer_retain(struct farmer *farmer);
void farmer_drop(struct farmer *farmer);

/* FARM_ESTALE once it is closed, and in a forked child. */
FARM_MUST_CHECK enum farm_status farmer_check_usable(const struct farmer *farmer,
                                                     struct farm_error *err);
bool farmer_is_inherited(const struct farmer *farmer);

/* With the lock held. NULL when out of memory. */
struct remote_farm *farmer_add_farm(struct farmer *farmer, const struct address *address);
/* NULL past the last. */
struct remote_farm *farmer_farm_at(struct farmer *farmer, size_t index);
/* Takes note of an env's spaces. Returns another farm that gave other spaces for it, or NULL. */
const struct remote_farm *farmer_compare_spaces(struct farmer *farmer, struct signature signature);

void farmer_wake_heartbeat(struct farmer *farmer);
/* Never with the lock held. */
void farmer_log(struct farmer *farmer, enum farmer_log_level level, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

static inline void farmer_lock(struct farmer *farmer)
{
    pthread_mutex_lock(&farmer->lock);
}

static inline void farmer_unlock(struct farmer *farmer)
{
    pthread_mutex_unlock(&farmer->lock);
}

#endif
