/* The commands that start and stop farms over ssh: up and down. */
#include <signal.h>
#include <sys/resource.h>

#include "farmer/cli/terminal.h"
#include "farmer/ssh/down.h"
#include "farmer/ssh/up.h"

enum { PYTHON, TUNNEL };
enum { FORCE };

/* Later lines of `text` are indented. It is one write, so that threads do not mix their lines. */
static void print_about(const char *lead, const char *host, const char *text)
{
    struct buffer line = {0};

    buffer_printf(&line, "%s: ", host);
    for (; *text; text++)
        buffer_printf(&line, *text == '\n' ? "\n  " : "%c", *text);
    terminal_print(stderr, lead, buffer_text(&line));
    buffer_free(&line);
}

static void print_progress(const char *subject, const char *line)
{
    print_about("", subject, line);
}

static bool is_stopping(void *context)
{
    (void)context;
    return terminal_stop_signal() != 0;
}

static struct hosts *begin(void)
{
    static struct hosts hosts = {.report = print_progress};
    struct rlimit limit;

    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) { /* Each host takes several descriptors. */
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
    (void)signal(SIGCHLD, SIG_DFL); /* If it is ignored, children's exit codes are lost. */
    subprocess_set_interrupt(is_stopping);
    return &hosts;
}

static void describe_rights(const json_t *result, struct buffer *out)
{
    buffer_clear(out);
    buffer_printf(out, "Whoever has the key %s can lease envs", text_at(result, "key_file"));
    if (json_is_true(json_object_get(result, "admin")))
        buffer_printf(out, ", drain and restart the farm");
    if (json_is_true(json_object_get(result, "allow_code")))
        buffer_printf(out, ", and run any code as %s", text_at(result, "user"));
}

/* Hosts on which the key has the same rights share a line. */
static void print_rights(const struct hosts *hosts)
{
    json_t *lines = json_object(), *names, *name;
    struct buffer text = {0};
    const char *rights, *list = NULL;

    for (size_t i = 0; i < hosts->count; i++) {
        const json_t *result = hosts->items[i].result;
        if (*text_at(result, "error"))
            continue;
        list = text_at(result, "list");
        describe_rights(result, &text);
        if (!json_object_get(lines, buffer_text(&text)))
            json_object_set_new(lines, buffer_text(&text), json_array());
        json_array_append(json_object_get(lines, buffer_text(&text)),
                          json_object_get(result, "host"));
    }
    if (list)
        terminal_print(stdout, "The farms are listed in ", list);
    json_object_foreach(lines, rights, names)
    {
        buffer_assign(&text, span_of_text(rights));
        document_each (name, names)
            buffer_printf(&text, "%s%s", name_index ? ", " : " on ", json_string_value(name));
        buffer_printf(&text, ".");
        terminal_print(stdout, "", buffer_text(&text));
    }
    (void)fflush(stdout);
    buffer_free(&text);
    json_decref(lines);
}

static void print_json(const struct hosts *hosts, bool ok)
{
    json_t *document = json_pack("{sb s[]}", "ok", ok, "hosts");
    struct buffer line = {0};

    for (size_t i = 0; i < hosts->count; i++)
        json_array_append(json_object_get(document, "hosts"), hosts->items[i].result);
    document_append(&line, document);
    puts(buffer_text(&line));
    buffer_free(&line);
    json_decref(document);
}

static enum farm_status conclude(const struct invocation *invocation, const struct hosts *hosts,
                                 struct farm_error *err)
{
    size_t failures = 0;

    for (size_t i = 0; i < hosts->count; i++) {
        const char *error = text_at(hosts->items[i].result, "error");
        if (*error)
            print_about("problem: ", hosts->items[i].name, error);
        failures += *error != '\0';
    }
    if (invocation->json)
        print_json(hosts, !failures);
    if (!failures)
        return FARM_OK;
    terminal_note_failure_printed();
    return farm_fail(err, FARM_EFAULT, "%zu of %zu host%s failed", failures, hosts->count,
                     hosts->count == 1 ? "" : "s");
}

static enum farm_status up(const struct invocation *invocation, struct farm_error *err)
{
    struct up_request request = {.names = invocation->operands,
                                 .list = invocation->list,
                                 .key_file = invocation->key_file,
                                 .python = invocation->values[PYTHON],
                                 .tunnel = invocation->values[TUNNEL] != NULL,
                                 .flags = invocation->passed_on};
    struct hosts *hosts = begin();
    enum farm_status status = up_run(&request, hosts, err);

    if (status == FARM_OK && !invocation->json)
        print_rights(hosts);
    if (status == FARM_OK)
        status = conclude(invocation, hosts, err);
    hosts_free(hosts);
    return status;
}

static enum farm_status down(const struct invocation *invocation, struct farm_error *err)
{
    struct down_request request = {.names = invocation->operands,
                                   .list = invocation->list,
                                   .force = invocation->values[FORCE] != NULL};
    struct hosts *hosts = begin();
    enum farm_status status = down_run(&request, hosts, err);

    if (status == FARM_OK && !hosts->count && !invocation->json)
        puts("The list has no farm that `farmer up` started from this machine.");
    if (status == FARM_OK)
        status = conclude(invocation, hosts, err);
    hosts_free(hosts);
    return status;
}

static const struct flag up_flags[] = {
    [PYTHON] = {"--python", "PATH", "the hosts' Python, which has your envs' libraries"},
    [TUNNEL] = {"--tunnel", NULL, "reach the farms through ssh, where no other port is open"},
};
static const struct flag down_flags[] = {
    [FORCE] = {"--force", NULL, "do not drain, and forget a host that does not answer"},
};

const struct command up_command = {
    .name = "up",
    .operand = "HOST...",
    .operand_count = ONE_OR_MORE,
    .passes_on = "FLAGS OF farm serve",
    .summary = "Start a farm on each HOST over ssh, and add it to the list.",
    .example = "farmer up node7 ann@node8 -- --capacity 16",
    .flags = up_flags,
    .flag_count = sizeof up_flags / sizeof *up_flags,
    .run = up,
};

const struct command down_command = {
    .name = "down",
    .operand = "[FARM...]",
    .operand_count = ANY_NUMBER,
    .summary = "Drain, stop and unlist farms that `up` started: by default, all.",
    .example = "farmer down node7",
    .flags = down_flags,
    .flag_count = sizeof down_flags / sizeof *down_flags,
    .run = down,
};
