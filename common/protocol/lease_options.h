/* The one table of lease options. The client reads its user's text and packs a commit by it, and
 * the farm checks an acquire or a commit by it. Both sides hold each value as MessagePack.
 *
 * To add an option, add a constant here and its row in lease_options.c, and read the value where it
 * is used. Nil, false and 0 must all mean its default. Such values are not sent, so a farm that is
 * older than the option refuses only the trainers that set it. */
#ifndef COMMON_PROTOCOL_LEASE_OPTIONS_H
#define COMMON_PROTOCOL_LEASE_OPTIONS_H

#include "common/protocol/option_map.h"

enum lease_option {
    OPTION_ENV_KWARGS,
    OPTION_AUTORESET,
    OPTION_FAULT_ON,
    OPTION_CONSTRUCT_TIMEOUT,
    OPTION_RESET_TIMEOUT,
    OPTION_STEP_TIMEOUT,
    OPTION_RECYCLE_EPISODES,
    OPTION_RECYCLE_STEPS,
    OPTION_RECYCLE_MEMORY,
    OPTION_CHECKPOINT_STEPS,
    OPTION_START_RECORDS,
    OPTION_ENVS_PER_WORKER,
    OPTION_REUSE,
    OPTION_VECTOR_ENV,    /* A shard: its rows, or true if the trainer's code decides them. */
    OPTION_CHECK_ACTIONS, /* Nil, or "off": false would mean the default. */
    OPTION_WAIT,
    OPTION_TOKEN,
    OPTION_PARENT, /* The id of the lease that the new ones are clones of. */
    OPTION_ON_FAULT,
    OPTION_REPLAY_LIMIT,
    OPTION_SPARES,
    OPTION_SNAPSHOTS,
    OPTION_COMPARE_INFOS, /* "off", or absent. */
    LEASE_OPTION_COUNT
};

/* The packed value of OPTION_ON_FAULT is one of these numbers. */
enum on_fault { ON_FAULT_TRUNCATE, ON_FAULT_RAISE, ON_FAULT_REPLAY };

extern const struct option_spec lease_options[LEASE_OPTION_COUNT];

/* Reads a user's options, which end at a NULL name, into `values`. The caller frees those either
 * way. An option that is absent or has no text leaves its value as it was. */
FARM_MUST_CHECK enum farm_status lease_options_parse(const struct farmer_option *options,
                                                     struct buffer values[LEASE_OPTION_COUNT],
                                                     struct farm_error *err);
/* Appends the map for a commit: every value that is for the farm and is not its default. */
void lease_options_pack(const struct span values[LEASE_OPTION_COUNT], struct buffer *out);
/* Appends bytes that are equal for two requests only if one may reuse the other's warm env. */
void lease_options_pack_reuse_key(const struct span values[LEASE_OPTION_COUNT], struct buffer *out);

/* One option's packed value in a map that has been checked. Empty if the map lacks it. */
static inline struct span lease_option_get(struct span map, enum lease_option option)
{
    return wire_get(map, lease_options[option].name);
}

#endif
