/* The farmer itself: what its threads, farms and batches share.
 *
 * Locks are taken in this order: a loop's, the list watcher's, the farmer's, a notice's. */
#ifndef FARMER_NET_CONTEXT_H
#define FARMER_NET_CONTEXT_H

#include "farmer/loop/job.h"
#include "farmer/loop/wait.h"
#include "farmer/net/remote_farm.h"

#define SIGNATURE_COUNT 32

/* The spaces that an env had when it was last acquired, and where. */
struct signature {
    uint64_t env; /* A hash of its name and arguments. */
    uint64_t spaces;
    struct remote_farm *farm;
};

/* Why a folder or DNS name gives no farms, or not all that it might. */
struct gap {
    char place[512];
    char message[512]; /* Empty if nothing is amiss. */
    const char *remedy;
    bool is_fault; /* It is more than that no farm is there yet. */
};

/* How the search for the farms of the list's folders and names stands. */
struct search {
    bool goes_on;       /* The list has such entries or is growing, so farms may yet turn up. */
    bool finds_unnamed; /* It has such entries, which may lead to farms that were not meant. */
    /* Until this real time, a look that is not over is worth waiting for, as a silent farm is. */
    mono_ms pending_until;
    struct buffer gaps; /* Of struct gap. */
};

struct farmer {
    /* These do not change once it is open and its hooks are set. */
    unsigned generation;
    char name[48], user[32], host[64];
    mono_ms connect_timeout;
    bool compression;
    size_t most_idle; /* Connections of each kind that are kept to farms where nothing is held. */
    farmer_interrupt *interrupt;
    void *interrupt_context;
    /* If set, says whether a signal can give the hook reason to end this thread's wait. Other
     * threads call the hook only while they drive the loop, and after farmer_recheck_waits(). */
    bool (*thread_takes_signals)(void);
    struct key_file *key_file; /* For list entries that name none. Or NULL. */
    struct list_watcher *list_watcher;
    struct heartbeat *heartbeat;
    struct private_farm *private_farm;
    mono_ms default_deadline; /* For leases that name none. 0 leaves that to the farms. */
    struct inline_worker *inline_worker;       /* If its envs run in this process. */
    void (*free_parts)(struct farmer *farmer); /* Frees what the layers above have added. */

    atomic_size_t owners; /* The caller until it closes, each batch, and each watching thread. */
    atomic_bool closed;
    /* The trainer has been interrupted, and has submitted nothing since. If it closes now, its
     * private farm gives the calls that are running only a moment. */
    atomic_bool interrupted;
    atomic_uint rechecks; /* Counts the calls of farmer_recheck_waits(). */
    atomic_uint list_version;
    atomic_uint drain_version; /* Moves on when a farm begins or ends draining, or is lost. */
    struct notice list_changed, drain_changed;
    struct notice allowance_grown;  /* The list's capacity for some farm has room again. */
    struct notice holdings_changed; /* There is work in `changed_farms`. */
    struct notice job_done;

    struct loop loop; /* Drives every batch. Its lock guards this group. */
    struct list busy_channels, idle_channels;
    size_t idle_count;
    struct list acquisition_queues;
    uint64_t last_group; /* See `struct item`. */

    pthread_mutex_t log_lock;
    atomic_int log_level;
    farmer_logger *logger;
    void *logger_context;

    pthread_mutex_t lock;       /* Guards the rest, and most of each farm. Never held over I/O. */
    struct remote_farm **farms; /* Those that are listed. */
    size_t farm_count;
    struct list former_farms; /* In the order in which they left the list. */
    size_t former_count;
    struct list changed_farms; /* Those that the heartbeat thread has yet to look at. */
    struct list key_files;
    struct buffer lasting_names; /* Of char *. */
    struct search search;
    uint64_t random_state;
    struct signature signatures[SIGNATURE_COUNT]; /* The most recent first. */
};

/* A farmer without farms or threads. After a failure `*out` is NULL. */
FARM_MUST_CHECK enum farm_status farmer_new(struct farmer **out, struct farm_error *err);
void farmer_retain(struct farmer *farmer);
void farmer_drop(struct farmer *farmer);

/* FARM_ESTALE once it is closed, and in a forked child. */
FARM_MUST_CHECK enum farm_status farmer_check_usable(const struct farmer *farmer,
                                                     struct farm_error *err);
bool farmer_is_inherited(const struct farmer *farmer);

/* Takes note of an env's spaces. If another listed farm gave other spaces for it, returns that
 * farm, for the caller to drop. Otherwise NULL. */
struct remote_farm *farmer_compare_spaces(struct farmer *farmer, struct signature signature);
void farmer_forget_spaces(struct farmer *farmer);

/* Has the releases that are pending sent now. */
void farmer_wake_heartbeat(struct farmer *farmer);
/* Never with the farmer's lock held. */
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
