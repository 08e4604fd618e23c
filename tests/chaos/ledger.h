/* What one counting env (tests/plugins/probe.c) must show next, given all that it was sent. A
 * result that differs ends the program. */
#ifndef TESTS_CHAOS_LEDGER_H
#define TESTS_CHAOS_LEDGER_H

#include "farmer.h"
#include "tests/c/support/client.h"

#define LEDGER_EPISODE_LENGTH 40
#define LEDGER_EXTRA_ELEMENTS 512 /* So that a result takes several packets. */
#define LEDGER_KWARGS "{\"episode_length\": 40, \"extra_bytes\": 4096}"
#define LEDGER_MOST_ENVS 64

struct ledger {
    unsigned id; /* Below LEDGER_MOST_ENVS, and unique. */
    struct probe_action action;
    struct probe_observation last;
    bool over;     /* The next result begins an episode. */
    bool replaced; /* And must come from a new env. */
    unsigned long actions, steps, episodes, faults;
    unsigned long steps_since_fault;
};

/* A step of 8 to 24 ms, with a value that no other env is ever sent. */
struct probe_action ledger_next_action(struct ledger *ledger);
void ledger_take_reset(struct ledger *ledger, const struct farmer_result *result);
void ledger_take_step(struct ledger *ledger, const struct farmer_result *result, bool same_step);
/* The call failed, which is a report too. */
void ledger_take_failure(struct ledger *ledger);

#endif
