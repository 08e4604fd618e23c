#include "farmer/cli/query_command.h"

#include "farmer/cli/terminal.h"

void session_set(struct session *session, const char *name, const char *value)
{
    size_t i = 0;

    while (i < session->option_count && strcmp(session->options[i].name, name) != 0)
        i++;
    session->options[i] = (struct farmer_option){name, value};
    session->option_count += i == session->option_count;
}

enum farm_status session_run(const struct invocation *invocation, size_t own_flags,
                             session_body *body, struct farm_error *err)
{
    const struct command *command = invocation->command;
    struct session session = {.invocation = invocation};

    session_set(&session, "farm", invocation->operand);
    for (size_t i = own_flags; i < command->flag_count; i++) {
        if (invocation->values[i])
            session_set(&session, command->flags[i].name + strlen("--"),
                        command->flags[i].value ? invocation->values[i] : "true");
    }
    enum farm_status status = terminal_open_farmer(invocation, &session.farmer, err);
    if (status == FARM_OK)
        status = body(&session, err);
    farmer_close(session.farmer);
    json_decref(session.document);
    free(session.text);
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

enum farm_status session_ask(struct session *session, struct farm_error *err)
{
    char *text;
    enum farm_status status = farmer_ask(session->farmer, session->invocation->command->name,
                                         session->options, &text, err);
    if (status != FARM_OK)
        return status;
    json_decref(session->document);
    free(session->text);
    session->text = text;
    session->document = parse(text);
    return session->document ? FARM_OK : farm_out_of_memory(err);
}

void session_print(const struct session *session, view *show, FILE *findings)
{
    if (session->invocation->json) {
        struct buffer line = {0};
        document_append(&line, session->document);
        puts(buffer_text(&line));
        buffer_free(&line);
    } else {
        show(session->document);
        (void)fflush(stdout);
        if (findings)
            view_findings(findings, session->document);
    }
    (void)fflush(stdout);
}

enum farm_status session_verdict(const struct session *session, struct farm_error *err)
{
    size_t problems = json_array_size(json_object_get(session->document, "problems"));
    size_t count =
        problems ? problems : json_array_size(json_object_get(session->document, "entries"));

    if (json_is_true(json_object_get(session->document, "ok")))
        return FARM_OK;
    return farm_fail(err, FARM_EFAULT, "found %zu %s%s", count, problems ? "problem" : "error",
                     count == 1 ? "" : "s");
}
