/* A command of the `farmer` tool, and what all commands share. */
#ifndef FARMER_CLI_COMMAND_H
#define FARMER_CLI_COMMAND_H

#include "common/config/flags.h"

#define MAX_FLAGS 16

/* A command line, checked against its command. Flags that were not given are NULL. */
struct invocation {
    const struct command *command;
    const char *operand;           /* The first. */
    const char **operands;         /* All of them, and then NULL. */
    char *const *passed_on;        /* The words after "--", and then NULL. NULL without a "--". */
    const char *values[MAX_FLAGS]; /* Of the command's own flags, in their order. */
    const char *list;
    const char *key_file;
    bool json;
    bool private_farms;
    bool help; /* The rest has not been checked. */
};

struct command {
    const char *name;
    const char *operand; /* What help calls its operands. NULL if it takes none. */
    enum { EXACTLY_ONE, ONE_OR_MORE, ANY_NUMBER } operand_count;
    const char *passes_on; /* What help calls the words after "--". NULL if it takes none. */
    bool takes_private;    /* It can be aimed at private farms, with --private. */
    const char *summary;
    const char *example;
    const struct flag *flags;
    size_t flag_count;
    const char *short_flag; /* Stands for the first flag, as "-f" does. Or NULL. */
    /* FARM_EINVAL stands for a wrong command line, and FARM_EINTERRUPTED for Ctrl-C. */
    enum farm_status (*run)(const struct invocation *invocation, struct farm_error *err);
};

extern const struct command run_command, status_command, leases_command, logs_command,
    errors_command, trace_command, check_command, drain_command, restart_command, dashboard_command,
    up_command, down_command;

/* The place of the command's name among `argc` words, after any flags that commands share. It is 0
 * if those are followed by no name. */
int command_find_name(int argc, char *const *argv);
/* Whether --json is among the words, even if others are wrong. */
bool command_asks_for_json(int argc, char *const *argv);
/* `argv` holds the words after the command's name and then NULL, and must outlive the
 * invocation. The caller frees `out->operands`, even after a failure. */
FARM_MUST_CHECK enum farm_status command_parse(const struct command *command, int argc,
                                               char *const *argv, struct invocation *out,
                                               struct farm_error *err);
void command_print_help(const struct command *command);

#endif
