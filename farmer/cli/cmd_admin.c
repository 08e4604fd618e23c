/* The commands for administrators: drain and restart. */
#include <strings.h>
#include <unistd.h>

#include "farmer/cli/query_command.h"

static const json_t *only_row(const json_t *document)
{
    return json_array_get(json_object_get(document, "farms"), 0);
}

static void view_drained(const json_t *document)
{
    const json_t *row = only_row(document);
    printf("%s is draining; leases still held: %.0f\n", text_at(row, "farm"),
           number_at(row, "leased"));
}

static void view_undrained(const json_t *document)
{
    printf("%s grants leases again\n", text_at(only_row(document), "farm"));
}

static void view_restarted(const json_t *document)
{
    const json_t *row = only_row(document);
    printf("%s has restarted with capacity %.0f; leases ended: %.0f\n", text_at(row, "farm"),
           number_at(row, "capacity"), number_at(row, "ended"));
}

static enum farm_status drain(struct query_command *query, struct farm_error *err)
{
    enum farm_status status = query_command_ask(query, err);

    if (status == FARM_OK)
        query_command_print(query, query->invocation->values[0] ? view_undrained : view_drained,
                            NULL);
    return status;
}

/* `err` holds the farm's refusal. */
static enum farm_status confirm(struct farm_error *err)
{
    char answer[16];

    if (!isatty(STDIN_FILENO))
        return farm_fail(err, FARM_EBUSY, "%s\nThere is no terminal to ask on: use --force.",
                         err->message);
    (void)fprintf(stderr, "%s\nEnd them and restart? [y/N] ", err->message);
    if (fgets(answer, sizeof answer, stdin) &&
        (strcasecmp(answer, "y\n") == 0 || strcasecmp(answer, "yes\n") == 0))
        return FARM_OK;
    return farm_fail(err, FARM_EBUSY, "the farm was not restarted");
}

static enum farm_status restart(struct query_command *query, struct farm_error *err)
{
    enum farm_status status = query_command_ask(query, err);

    if (status == FARM_EBUSY && !query->invocation->values[0] && confirm(err) == FARM_OK) {
        query_command_set(query, "force", "true");
        status = query_command_ask(query, err);
    }
    if (status == FARM_OK)
        query_command_print(query, view_restarted, NULL);
    return status;
}

static enum farm_status run(const struct invocation *invocation, struct farm_error *err)
{
    return query_command_run(invocation, 0, invocation->command == &drain_command ? drain : restart,
                             err);
}

static const struct flag drain_flags[] = {{"--undo", NULL, "grant leases again"}, TIMEOUT_FLAG};
static const struct flag restart_flags[] = {{"--force", NULL, "end leases without asking"},
                                            {"--capacity", "N", "a new number of slots"},
                                            TIMEOUT_FLAG};

const struct command drain_command = {
    .name = "drain",
    .operand = "FARM",
    .summary = "Have FARM grant no leases, and vector envs move off it.",
    .example = "farmer drain node7",
    .flags = drain_flags,
    .flag_count = sizeof drain_flags / sizeof *drain_flags,
    .run = run,
};

const struct command restart_command = {
    .name = "restart",
    .operand = "FARM",
    .summary = "End every lease on FARM, and replace all its workers.",
    .example = "farmer restart node7:20099 --capacity 64",
    .flags = restart_flags,
    .flag_count = sizeof restart_flags / sizeof *restart_flags,
    .run = run,
};
