#include "farmer/cli/query_command.h"

#include "farmer/cli/terminal.h"

void query_command_set(struct query_command *query, const char *name, const char *value)
{
    size_t i = 0;

    while (i < query->option_count && strcmp(query->options[i].name, name) != 0)
        i++;
    query->options[i] = (struct farmer_option){name, value};
    query->option_count += i == query->option_count;
}

enum farm_status query_command_run(const struct invocation *invocation, size_t own_flags,
                                   query_command_body *body, struct farm_error *err)
{
    const struct command *command = invocation->command;
    struct query_command query = {.invocation = invocation};

    query_command_set(&query, "farm", invocation->operand);
    for (size_t i = own_flags; i < command->flag_count; i++) {
        if (invocation->values[i])
            query_command_set(&query, command->flags[i].name + strlen("--"),
                              command->flags[i].value ? invocation->values[i] : "true");
    }
    enum farm_status status = terminal_open_farmer(invocation, &query.farmer, err);
    if (status == FARM_OK)
        status = body(&query, err);
    farmer_close(query.farmer);
    json_decref(query.document);
    free(query.text);
    return status;
}

/* A trace's events are too many to parse. The other members follow them, on the last line. */
static json_t *parse(char *text)
{
    char *last_line = strrchr(text, '\n');

    if (!last_line)
        return json_loads(text, 0, NULL);
    last_line[1] = '{';
    json_t *document = json_loads(last_line, 0, NULL);
    last_line[1] = ',';
    return document;
}

enum farm_status query_command_ask(struct query_command *query, struct farm_error *err)
{
    char *text;
    enum farm_status status =
        farmer_ask(query->farmer, query->invocation->command->name, query->options, &text, err);
    if (status != FARM_OK)
        return status;
    json_decref(query->document);
    free(query->text);
    query->text = text;
    query->document = parse(text);
    return query->document ? FARM_OK : farm_out_of_memory(err);
}

void query_command_print(const struct query_command *query, view *show, FILE *findings)
{
    if (query->invocation->json) {
        struct buffer line = {0};
        document_append(&line, query->document);
        puts(buffer_text(&line));
        buffer_free(&line);
    } else {
        show(query->document);
        (void)fflush(stdout);
        if (findings)
            view_findings(findings, query->document);
    }
    (void)fflush(stdout);
}

enum farm_status query_command_check(const struct query_command *query, struct farm_error *err)
{
    size_t problems = json_array_size(json_object_get(query->document, "problems"));
    size_t count =
        problems ? problems : json_array_size(json_object_get(query->document, "entries"));

    if (json_is_true(json_object_get(query->document, "ok")))
        return FARM_OK;
    terminal_note_failure_printed();
    return farm_fail(err, FARM_EFAULT, "found %zu %s%s", count, problems ? "problem" : "error",
                     count == 1 ? "" : "s");
}
