#include "farmer/cli/views.h"

#include <time.h>

#include "farmer/cli/table.h"

#define SLOWEST_SHOWN 10
#define LATEST_TIME 1e11

static void add_text(struct table *table, const json_t *object, const char *key)
{
    table_cell(table, "%s", *text_at(object, key) ? text_at(object, key) : "-");
}

/* Adds a dash, unless there is a number under `key`. */
static bool has_number(struct table *table, const json_t *object, const char *key)
{
    bool present = json_is_number(json_object_get(object, key));
    if (!present)
        table_cell(table, "-");
    return present;
}

static void add_count(struct table *table, const json_t *object, const char *key)
{
    if (has_number(table, object, key))
        table_cell(table, "%.0f", number_at(object, key));
}

struct unit {
    const char *name;
    double size;
};

/* In the largest of `units` that fits. They are in rising order, and end with a NULL name. */
static void add_amount(struct table *table, const json_t *object, const char *key,
                       const struct unit *unit)
{
    double amount = number_at(object, key);

    while (unit[1].name && amount >= unit[1].size)
        unit++;
    amount /= unit->size;
    if (has_number(table, object, key))
        table_cell(table, "%.*f%s", amount > 0 && amount<9.95, amount, amount> 0 ? unit->name : "");
}

static void add_time(struct table *table, const json_t *object, const char *key)
{
    static const struct unit units[] = {{"us", 1e-6}, {"ms", 1e-3}, {"s", 1}, {"m", 60},
                                        {"h", 3600},  {"d", 86400}, {NULL, 0}};
    add_amount(table, object, key, units);
}

static void add_memory(struct table *table, const json_t *object)
{
    static const struct unit units[] = {{"K", 0x1p10}, {"M", 0x1p20}, {"G", 0x1p30}, {NULL, 0}};
    add_amount(table, object, "memory", units);
}

/* The first line follows what is printed already. */
static void print_lines(FILE *stream, const char *text, const char *indent)
{
    for (; *text; text++) {
        if (*text != '\n')
            (void)fputc(*text, stream);
        else if (text[1])
            (void)fprintf(stream, "\n%s", indent);
    }
    (void)fputc('\n', stream);
}

static void print_findings(FILE *stream, const json_t *findings, const char *label)
{
    const json_t *finding;

    document_each (finding, findings) {
        (void)fprintf(stream, "%s: %s: ", label, text_at(finding, "farm"));
        print_lines(stream, text_at(finding, "message"), "    ");
        (void)fprintf(stream, "  %s\n", text_at(finding, "remedy"));
    }
}

void view_findings(FILE *stream, const json_t *document)
{
    const json_t *problems = json_object_get(document, "problems");
    const json_t *hints = json_object_get(document, "hints");

    if (stream == stdout && json_array_size(problems) + json_array_size(hints))
        putchar('\n');
    print_findings(stream, problems, "problem");
    print_findings(stream, hints, "hint");
}

static void add_speed(struct table *table, const json_t *object)
{
    add_count(table, object, "steps_per_second");
    add_time(table, object, "step_p50");
    add_time(table, object, "step_p99");
    add_count(table, json_object_get(object, "counters"), "restarts");
}

static void add_load(struct table *table, const json_t *object)
{
    table_cell(table, "%.0f/%.0f", number_at(object, "free"), number_at(object, "capacity"));
    add_count(table, object, "waiting");
    add_speed(table, object);
    add_memory(table, object);
    table_end_row(table, "");
}

static void print_envs(const json_t *farms)
{
    static const char *const headings[] = {"FARM", "ENV",  "CODE",      ">LEASED",     ">STEPS/S",
                                           ">P50", ">P99", ">RESTARTS", ">EXCEPTIONS", NULL};
    const json_t *row, *env;
    struct table table;

    table_begin(&table, headings);
    document_each (row, farms) {
        document_each (env, json_object_get(row, "envs")) {
            add_text(&table, row, "farm");
            add_text(&table, env, "name");
            add_text(&table, env, "fingerprint");
            add_count(&table, env, "leased");
            add_speed(&table, env);
            add_count(&table, json_object_get(env, "counters"), "exceptions");
            table_end_row(&table, "");
        }
    }
    putchar('\n');
    table_finish(&table);
}

void view_status(const json_t *document)
{
    static const char *const headings[] = {"FARM",  "STATE",     "VERSION",  ">UP",
                                           ">FREE", ">WAITING",  ">STEPS/S", ">P50",
                                           ">P99",  ">RESTARTS", ">MEMORY",  NULL};
    const json_t *farms = json_object_get(document, "farms"), *row;
    const json_t *totals = json_object_get(document, "totals");
    struct table table;

    table_begin(&table, headings);
    document_each (row, farms) {
        add_text(&table, row, "farm");
        add_text(&table, row, "state");
        if (*text_at(row, "error")) {
            table_end_row(&table, "");
            continue;
        }
        add_text(&table, row, "release");
        add_time(&table, row, "uptime");
        add_load(&table, row);
    }
    table_cell(&table, "total");
    table_cell(&table, "%.0f of %.0f up", number_at(totals, "reachable"),
               number_at(totals, "farms"));
    add_text(&table, totals, "release");
    add_time(&table, totals, "uptime");
    add_load(&table, totals);
    table_finish(&table);
    if (number_at(totals, "reachable") > 0)
        print_envs(farms);
}

/* As "name (user@host, pid 7)". */
static const char *describe_holder(struct buffer *out, const json_t *object)
{
    const json_t *holder = json_object_get(object, "holder");
    const char *name = text_at(holder, "name"), *user = text_at(holder, "user");

    buffer_clear(out);
    if (json_is_object(holder))
        buffer_printf(out, "%s%s%s%s%s, pid %.0f%s", name, *name ? " (" : "", user,
                      *user ? "@" : "", text_at(holder, "host"), number_at(holder, "pid"),
                      *name ? ")" : "");
    return buffer_text(out);
}

static void add_unreachable(struct table *table, const json_t *document)
{
    const json_t *row;

    document_each (row, json_object_get(document, "farms")) {
        if (*text_at(row, "error")) {
            add_text(table, row, "farm");
            table_end_row(table, "unreachable");
        }
    }
}

void view_leases(const json_t *document)
{
    static const char *const headings[] = {"FARM",    ">LEASE",  "ENV",    "STATE",
                                           ">AGE",    ">IDLE",   ">STEPS", ">STEP",
                                           ">WORKER", ">MEMORY", "HOLDER", NULL};
    struct buffer holder = {0};
    const json_t *lease;
    struct table table;

    table_begin(&table, headings);
    document_each (lease, json_object_get(document, "leases")) {
        add_text(&table, lease, "farm");
        add_count(&table, lease, "lease");
        add_text(&table, lease, "env");
        add_text(&table, lease, "state");
        add_time(&table, lease, "age");
        add_time(&table, lease, "idle");
        add_count(&table, lease, "steps");
        add_time(&table, lease, "step_time");
        add_count(&table, lease, "pid");
        add_memory(&table, lease);
        table_end_row(&table, describe_holder(&holder, lease));
    }
    add_unreachable(&table, document);
    table_finish(&table);
    buffer_free(&holder);
}

/* Begins a row with when and where an entry was made. */
static void add_origin(struct table *table, const json_t *entry)
{
    double seconds = number_at(entry, "time");
    time_t whole = seconds > 0 && seconds < LATEST_TIME ? (time_t)seconds : 0;
    struct tm local;
    char text[32];

    (void)strftime(text, sizeof text, "%m-%d %H:%M:%S", localtime_r(&whole, &local));
    table_cell(table, "%s", text);
    add_text(table, entry, "farm");
    add_text(table, entry, "env");
    if (json_is_number(json_object_get(entry, "lease")))
        table_cell(table, "lease %.0f", number_at(entry, "lease"));
    else
        table_cell(table, "no lease");
}

static const char *const no_headings[] = {"", "", "", "", "", NULL};

void view_logs(const json_t *document)
{
    const json_t *entry;
    struct table table = {.headings = no_headings};

    document_each (entry, json_object_get(document, "entries")) {
        add_origin(&table, entry);
        table_end_row(&table, text_at(entry, "text"));
    }
    table_finish(&table);
}

void view_errors(const json_t *document)
{
    struct buffer holder = {0};
    const json_t *entry;

    document_each (entry, json_object_get(document, "entries")) {
        struct table heading = {.headings = no_headings};
        add_origin(&heading, entry);
        add_text(&heading, entry, "kind");
        table_end_row(&heading, describe_holder(&holder, entry));
        table_finish(&heading);
        printf("  ");
        print_lines(stdout, text_at(entry, "message"), "  ");
        if (*text_at(entry, "traceback")) {
            printf("  | ");
            print_lines(stdout, text_at(entry, "traceback"), "  | ");
        }
    }
    buffer_free(&holder);
}

void view_trace(const json_t *document)
{
    static const char *const headings[] = {"FARM",  "ENV",      ">SLOT",  ">WORKER", ">STEPS",
                                           ">STEP", ">LONGEST", "HOLDER", NULL};
    const json_t *workers = json_object_get(document, "workers");
    struct buffer holder = {0};
    struct table table;

    table_begin(&table, headings);
    for (size_t i = 0; i < size_min(json_array_size(workers), SLOWEST_SHOWN); i++) {
        const json_t *worker = json_array_get(workers, i);
        add_text(&table, worker, "farm");
        add_text(&table, worker, "env");
        add_count(&table, worker, "slot");
        add_count(&table, worker, "pid");
        add_count(&table, worker, "steps");
        add_time(&table, worker, "step_time");
        add_time(&table, worker, "longest");
        table_end_row(&table, describe_holder(&holder, worker));
    }
    table_finish(&table);
    if (json_array_size(workers) > SLOWEST_SHOWN)
        printf("and %zu quicker workers\n", json_array_size(workers) - SLOWEST_SHOWN);
    buffer_free(&holder);
}

/* The kinds of a farm's problems, each once, or "ok". */
static void add_result(struct table *table, const json_t *document, const json_t *row)
{
    struct buffer kinds = {0};
    const json_t *problem;

    document_each (problem, json_object_get(document, "problems")) {
        if (strcmp(text_at(problem, "farm"), text_at(row, "farm")) == 0 &&
            !strstr(buffer_text(&kinds), text_at(problem, "kind")))
            buffer_printf(&kinds, "%s%s",
                          kinds.size ? ", " : "problem: ", text_at(problem, "kind"));
    }
    table_cell(table, "%s", kinds.size ? buffer_text(&kinds) : "ok");
    buffer_free(&kinds);
}

void view_check(const json_t *document)
{
    static const char *const headings[] = {"FARM",    "RESULT", ">ROUND TRIP",
                                           "VERSION", "ENVS",   NULL};
    struct buffer envs = {0};
    const json_t *row, *env;
    struct table table;

    table_begin(&table, headings);
    document_each (row, json_object_get(document, "farms")) {
        add_text(&table, row, "farm");
        add_result(&table, document, row);
        add_time(&table, row, "round_trip");
        add_text(&table, row, "release");
        buffer_clear(&envs);
        document_each (env, json_object_get(row, "envs"))
            buffer_printf(&envs, "%s%s", envs.size ? ", " : "", text_at(env, "name"));
        table_end_row(&table, envs.size ? buffer_text(&envs) : "-");
    }
    table_finish(&table);
    buffer_free(&envs);
}
