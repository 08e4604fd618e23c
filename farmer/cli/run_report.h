/* What `farmer run` found, and how it is printed. */
#ifndef FARMER_CLI_RUN_REPORT_H
#define FARMER_CLI_RUN_REPORT_H

#include "common/base/buffer.h"

struct episode {
    size_t env;
    double total; /* Its return. */
    uint64_t length;
    bool faulted; /* A fault cut it short, so the statistics leave it out. */
};

struct farm_share {
    char *farm;
    size_t envs;
};

struct run_report {
    const char *env;
    uint64_t seed;
    struct farm_share *shares; /* Where the envs were at the start. */
    size_t share_count;
    struct episode *episodes; /* In the order in which they ended. */
    size_t episode_count;
    uint64_t steps;
    double seconds;
    bool interrupted;
};

/* Counts one more env on `farm`. `shares` has room for it. */
void run_report_add_env(struct run_report *report, const char *farm);
void run_report_print_start(const struct run_report *report);
void run_report_print_last_episode(const struct run_report *report);
void run_report_print_summary(const struct run_report *report);
void run_report_print_json(const struct run_report *report);
void run_report_free(struct run_report *report);

#endif
