/* What one counting env (tests/plugins/probe.c) must show next, given all that it was sent. A
 * result that differs ends the program. */
#ifndef TESTS_CHAOS_LEDGER_H
#define TESTS_CHAOS_LEDGER_H

#include "farmer.h"
#include "tests/c/support/client.h"

#define LEDGER_EPISODE_LENGTH 40
#define LEDGER_EXTRA_ELEMENTS 512 /* So that a result takes several packets. */
#define LEDGER_KWARGS(replayable)                                                                  \
    "{\"episode_length\": 40, \"extra_bytes\": 4096, \"replayable\": " #replayable "}"
#define LEDGER_MOST_ENVS 64

/* How the env was leased, which decides what it may show. */
struct ledger_rules {
    bool same_step;
    bool replay;       /* on_fault is "replay". */
    bool replayable;   /* The observation leaves out the pid, so that a replay can succeed. */
    bool checkpoints;  /* A replay may begin in the middle of an episode. */
    bool small_record; /* An episode can pass replay_limit. */
};

struct ledger_counts {
    unsigned long steps, episodes;
    unsigned long cut_short;       /* Results that carried a fault. */
    unsigned long continued;       /* Times that an episode went on in another process. */
    unsigned long from_checkpoint; /* Those of them in which it was not run from its start. */
    unsigned long restarted;       /* Episodes whose number did not follow, with no fault shown. */
};

/* One built env: its process, and the steps that it has run, replayed ones included. */
struct ledger_instance {
    double pid, steps;
};

struct ledger {
    unsigned id; /* Below LEDGER_MOST_ENVS, and unique. */
    struct ledger_rules rules;
    struct probe_action action;
    struct probe_observation last;
    struct ledger_instance instance;
    bool over;           /* The next result begins an episode. */
    bool replaced;       /* That episode must come from a new env. */
    bool missed_results; /* A failed call may have moved the env on since `last`. */
    unsigned long actions, steps_since_fault;
    struct ledger_counts counts;
};

/* Returns a step of 8 to 24 ms, with a value that no other env is ever sent. */
struct probe_action ledger_next_action(struct ledger *ledger);
/* Takes the result of a reset. */
void ledger_begin_episode(struct ledger *ledger, const struct farmer_result *result);
void ledger_take_step(struct ledger *ledger, const struct farmer_result *result);
/* Notes that the env was lost, and that the trainer was told. */
void ledger_take_failure(struct ledger *ledger);

#endif
