/* The commands that only look: status, leases, logs, errors, trace and check. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include "farmer/cli/query_command.h"
#include "farmer/cli/terminal.h"

#define WATCH_INTERVAL_MS 1000
#define FOLLOW_INTERVAL_MS 500
#define CLEAR_SCREEN "\033[H\033[J"
#define FLAGS(array) .flags = (array), .flag_count = sizeof(array) / sizeof *(array)

/* Sleeps, and returns false if the command should stop. */
static bool rest(int ms)
{
    if (!terminal_stop_signal())
        poll(NULL, 0, ms);
    return !terminal_stop_signal() && !ferror(stdout);
}

static enum farm_status show_once(struct query_command *query, view *show, struct farm_error *err)
{
    enum farm_status status = query_command_ask(query, err);

    if (status != FARM_OK)
        return status;
    query_command_print(query, show, stdout);
    return query_command_check(query, err);
}

static enum farm_status show_status(struct query_command *query, struct farm_error *err)
{
    enum farm_status status;

    if (!query->invocation->values[0])
        return show_once(query, view_status, err);
    for (bool first = true; (status = query_command_ask(query, err)) == FARM_OK; first = false) {
        if (!query->invocation->json)
            (void)fputs(isatty(STDOUT_FILENO) ? CLEAR_SCREEN : &"\n"[first], stdout);
        query_command_print(query, view_status, stdout);
        if (!rest(WATCH_INTERVAL_MS))
            break;
    }
    return status;
}

static enum farm_status show_leases(struct query_command *query, struct farm_error *err)
{
    return show_once(query, view_leases, err);
}

static enum farm_status show_check(struct query_command *query, struct farm_error *err)
{
    return show_once(query, view_check, err);
}

/* Prints new entries as they come. Problems are printed only when they change. */
static enum farm_status follow(struct query_command *query, view *show, struct farm_error *err)
{
    json_t *told = NULL;
    enum farm_status status;

    while ((status = query_command_ask(query, err)) == FARM_OK) {
        json_t *problems = json_object_get(query->document, "problems");
        bool changed = !json_equal(problems, told);
        if (changed || json_array_size(json_object_get(query->document, "entries")))
            query_command_print(query, show, changed ? stderr : NULL);
        json_decref(told);
        told = json_incref(problems);
        query_command_set(query, "after", text_at(query->document, "cursor"));
        query_command_set(query, "limit", NULL);
        if (!rest(json_is_true(json_object_get(query->document, "more")) ? 0 : FOLLOW_INTERVAL_MS))
            break;
    }
    json_decref(told);
    return status;
}

/* Problems go to standard error, so that what is piped on is the entries alone. */
static enum farm_status show_entries(struct query_command *query, struct farm_error *err)
{
    const struct invocation *invocation = query->invocation;
    view *show = invocation->command == &logs_command ? view_logs : view_errors;

    if (invocation->values[0])
        return follow(query, show, err);
    enum farm_status status = query_command_ask(query, err);
    if (status != FARM_OK)
        return status;
    query_command_print(query, show, stderr);
    return query_command_check(query, err);
}

static enum farm_status cannot_write(const char *path, struct farm_error *err)
{
    return farm_fail(err, FARM_ESYSTEM, "cannot write %s: %s", path, error_text(errno));
}

/* Lets a bad path be reported before the trace is recorded. A file that exists is left as it is. */
static bool can_write(const char *path)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);

    if (fd < 0)
        return errno == EEXIST && access(path, W_OK) == 0;
    close(fd);
    return unlink(path) == 0;
}

static bool save(const char *path, const char *text)
{
    FILE *file = fopen(path, "we");

    if (!file)
        return false;
    bool written = fprintf(file, "%s\n", text) >= 0;
    return fclose(file) == 0 && written;
}

static enum farm_status save_trace(struct query_command *query, struct farm_error *err)
{
    const struct invocation *invocation = query->invocation;
    const char *path = invocation->values[0];

    if (!path)
        return farm_fail(err, FARM_EINVAL, "trace needs -o FILE");
    if (!can_write(path))
        return cannot_write(path, err);
    query_command_set(query, "seconds", invocation->values[1] ? invocation->values[1] : "5");
    enum farm_status status = query_command_ask(query, err);
    if (status != FARM_OK)
        return status;
    if (!save(path, query->text))
        return cannot_write(path, err);
    if (!invocation->json)
        terminal_print(stdout, "The timeline, for Perfetto, is in ", path);
    query_command_print(query, view_trace, stdout);
    return query_command_check(query, err);
}

static enum farm_status run_status(const struct invocation *invocation, struct farm_error *err)
{
    return query_command_run(invocation, 1, show_status, err);
}

static enum farm_status run_leases(const struct invocation *invocation, struct farm_error *err)
{
    return query_command_run(invocation, 0, show_leases, err);
}

static enum farm_status run_check(const struct invocation *invocation, struct farm_error *err)
{
    return query_command_run(invocation, 0, show_check, err);
}

static enum farm_status run_entries(const struct invocation *invocation, struct farm_error *err)
{
    return query_command_run(invocation, 1, show_entries, err);
}

static enum farm_status run_trace(const struct invocation *invocation, struct farm_error *err)
{
    return query_command_run(invocation, 2, save_trace, err);
}

static const struct flag status_flags[] = {
    {"--watch", NULL, "print it again every second"}, FARM_FLAG, TIMEOUT_FLAG};
static const struct flag leases_flags[] = {FARM_FLAG, TIMEOUT_FLAG};
static const struct flag check_flags[] = {
    {"--env", "ENV", "only this env, which every farm must offer"}, FARM_FLAG, TIMEOUT_FLAG};
static const struct flag entry_flags[] = {
    {"--follow", NULL, "go on printing new entries"},
    FARM_FLAG,
    {"--lease", "N", "only this lease, as `farmer leases` numbers it on its farm"},
    {"--limit", "N", "the last N from each farm (default: 1000)"},
    TIMEOUT_FLAG};
static const struct flag trace_flags[] = {
    {"--output", "FILE", "where to write it, in the Chrome trace format"},
    {"--seconds", "N", "how long to record, up to 60 (default: 5)"},
    FARM_FLAG,
    TIMEOUT_FLAG};

const struct command status_command = {
    .name = "status",
    .takes_private = true,
    .summary = "Show each farm's state, slots and speed, and the pool's totals.",
    .example = "farmer status --watch",
    FLAGS(status_flags),
    .run = run_status,
};

const struct command leases_command = {
    .name = "leases",
    .takes_private = true,
    .summary = "Show who holds what.",
    .example = "farmer leases --farm node7",
    FLAGS(leases_flags),
    .run = run_leases,
};

const struct command check_command = {
    .name = "check",
    .takes_private = true,
    .summary = "Go through the farms, and say what is wrong and how to mend it.",
    .example = "farmer check --env CartPole-v1 --key-file lab.key",
    FLAGS(check_flags),
    .run = run_check,
};

const struct command logs_command = {
    .name = "logs",
    .takes_private = true,
    .summary = "Show what workers have printed.",
    .example = "farmer logs -f --farm node7 --lease 12",
    FLAGS(entry_flags),
    .short_flag = "-f",
    .run = run_entries,
};

const struct command errors_command = {
    .name = "errors",
    .takes_private = true,
    .summary = "Show recent crashes, timeouts and exceptions.",
    .example = "farmer errors --limit 5",
    FLAGS(entry_flags),
    .short_flag = "-f",
    .run = run_entries,
};

const struct command trace_command = {
    .name = "trace",
    .summary = "Record a timeline of every worker, and name the slowest.",
    .example = "farmer trace --seconds 3 -o pool.json",
    FLAGS(trace_flags),
    .short_flag = "-o",
    .run = run_trace,
};
