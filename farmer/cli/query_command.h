/* A command that is one topic of farmer_ask(), whose flags are that topic's options. */
#ifndef FARMER_CLI_QUERY_COMMAND_H
#define FARMER_CLI_QUERY_COMMAND_H

#include "farmer/cli/command.h"
#include "farmer/cli/views.h"

#define FARM_FLAG                                                                                  \
    {                                                                                              \
        "--farm", "FARM", "only this farm, as the list names it"                                   \
    }
#define TIMEOUT_FLAG                                                                               \
    {                                                                                              \
        "--timeout", "T", "how long a farm may take to answer (default: 5s)"                       \
    }

struct query_command {
    const struct invocation *invocation;
    struct farmer *farmer;
    struct farmer_option options[MAX_FLAGS + 3];
    size_t option_count;
    char *text;       /* The JSON text of the latest answer. */
    json_t *document; /* The parsed answer, without a trace's events. */
};

typedef enum farm_status query_command_body(struct query_command *query, struct farm_error *err);

/* Opens the farmer, runs `body` and closes it. The command's first `own_flags` flags are for `body`
 * to read, and the rest become options of farmer_ask(). */
FARM_MUST_CHECK enum farm_status query_command_run(const struct invocation *invocation,
                                                   size_t own_flags, query_command_body *body,
                                                   struct farm_error *err);
/* Sets or replaces an option. `value` is borrowed. */
void query_command_set(struct query_command *query, const char *name, const char *value);
FARM_MUST_CHECK enum farm_status query_command_ask(struct query_command *query,
                                                   struct farm_error *err);
/* Prints the answer: as JSON, or by `show` and then its findings, which go to `findings`. */
void query_command_print(const struct query_command *query, view *show, FILE *findings);
/* Fails if the answer reports a problem or an error, which gives the command's exit status. */
FARM_MUST_CHECK enum farm_status query_command_check(const struct query_command *query,
                                                     struct farm_error *err);

#endif
