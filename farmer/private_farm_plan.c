#include "farmer/private_farm_plan.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <unistd.h>

#include "common/config/units.h"
#include "common/protocol/private_farm.h"
#include "farmer/base/options.h"
#include "farmer/batch/config.h"
#include "farmer/net/context.h"

#define LONGEST_LOCAL_DEADLINE_MS ((mono_ms)7 * 24 * 3600 * 1000)

/* The flags of `farm serve`, one after another in `text`, each with its terminating zero. */
struct flag_list {
    struct buffer text;
    size_t count;
};

static void end_flag(struct flag_list *flags)
{
    buffer_append(&flags->text, "", 1);
    flags->count++;
}

/* The value is joined to the name, so that the farm cannot take it for another flag. */
static void add_text(struct flag_list *flags, const char *name, const char *value)
{
    buffer_printf(&flags->text, "--%s=%s", name, value);
    end_flag(flags);
}

static void add_number(struct flag_list *flags, const char *name, uint64_t value, const char *unit)
{
    buffer_printf(&flags->text, "--%s=%" PRIu64 "%s", name, value, unit);
    end_flag(flags);
}

static mono_ms usual_deadline(void)
{
    mono_ms deadline = 0;

    INVARIANT(units_parse_duration(FARM_DEFAULT_DEADLINE, &deadline, NULL) == FARM_OK);
    return deadline;
}

/* A lease gets no longer than its farm allows, so the farm's deadline is raised. It is never
 * lowered, because the farm also loads the env's modules within its own construct deadline. */
static void allow_deadline(struct flag_list *flags, const char *name, mono_ms wanted)
{
    if (wanted > usual_deadline())
        add_number(flags, name, (uint64_t)wanted, "ms");
}

/* While a snapshot is restored, the env keeps its old instance until the new one is verified. */
static uint64_t capacity_for(const struct batch_config *config)
{
    bool asks_for_snapshots = wire_is_true(buffer_span(&config->values[OPTION_SNAPSHOTS]));
    return size_min(config->count * (asks_for_snapshots ? 2 : 1) + config->spares,
                    MAX_FARM_CAPACITY);
}

static void add_batch_flags(struct flag_list *flags, const struct batch_config *config)
{
    if (config->codes)
        add_text(flags, "allow-code", "true");
    else
        add_text(flags, "private-env", config->env);
    if (config->shared_data.content.size)
        add_text(flags, "private-shared-data", config->shared_data.name.text);
    add_number(flags, "capacity", capacity_for(config), "");
    allow_deadline(flags, "construct-timeout", config->construct_timeout);
    allow_deadline(flags, "reset-timeout", config->reset_timeout);
    allow_deadline(flags, "step-timeout", config->step_timeout);
}

static void add_setup_flags(struct flag_list *flags, const struct private_farm_setup *setup)
{
    add_text(flags, "log-level", "warning");
    if (setup->python)
        add_text(flags, "python", setup->python);
    if (setup->exec_workers)
        add_text(flags, "start-method", "exec");
    for (const char *const *module = setup->preload; module && *module; module++)
        add_text(flags, "preload", *module);
}

static enum farm_status open_with_flags(const struct flag_list *flags, const int *shared_data,
                                        const struct private_farm_setup *setup, struct farmer **out,
                                        struct farm_error *err)
{
    const char **arguments =
        flags->text.failed ? NULL : (const char **)calloc(flags->count + 1, sizeof(char *));
    const char *next = (const char *)flags->text.data;

    if (!arguments)
        return farm_out_of_memory(err);
    for (size_t i = 0; i < flags->count; i++, next += strlen(next) + 1)
        arguments[i] = next;
    struct private_command command = {setup->program, arguments, setup->environment, shared_data,
                                      setup->fork};
    enum farm_status status = farmer_open_private_with(&command, out, err);
    free((void *)arguments);
    return status;
}

enum farm_status farmer_open_for_batch(const struct batch_request *request,
                                       const struct private_farm_setup *setup, struct farmer **out,
                                       struct farm_error *err)
{
    struct batch_config config = {0};
    struct flag_list flags = {0};
    enum farm_status status = batch_config_read(request, &config, err);

    *out = NULL;
    if (status == FARM_OK) {
        add_batch_flags(&flags, &config);
        add_setup_flags(&flags, setup);
        status = open_with_flags(
            &flags, request->shared_data_name ? &request->shared_data_fd : NULL, setup, out, err);
    }
    buffer_free(&flags.text);
    batch_config_free(&config);
    return status;
}

/* ---- A farm for envs that are not known yet ---- */

struct local_settings {
    uint64_t capacity; /* 0 leaves it to the farm. */
    bool confine;
    struct private_farm_setup setup;
    struct flag_list flags; /* Reading the options adds the rules of confinement here. */
};

static enum farm_status read_capacity(const char *text, void *field, struct farm_error *err)
{
    enum farm_status status = option_count(text, field, err);
    const uint64_t *capacity = field;

    if (status == FARM_OK && (*capacity < 1 || *capacity > MAX_FARM_CAPACITY))
        return farm_fail(err, FARM_EINVAL, "%s is outside 1..%d", text, MAX_FARM_CAPACITY);
    return status;
}

static enum farm_status add_rule(void *flags, const char *flag, const char *text,
                                 struct farm_error *err)
{
    if (!*text)
        return farm_fail(err, FARM_EINVAL, "it is empty");
    add_text(flags, flag, text);
    return FARM_OK;
}

static enum farm_status read_allow_read(const char *text, void *flags, struct farm_error *err)
{
    return add_rule(flags, "allow-read", text, err);
}

static enum farm_status read_allow_write(const char *text, void *flags, struct farm_error *err)
{
    return add_rule(flags, "allow-write", text, err);
}

static enum farm_status read_allow_env(const char *text, void *flags, struct farm_error *err)
{
    return add_rule(flags, "allow-env", text, err);
}

static enum farm_status read_allow_network(const char *text, void *flags, struct farm_error *err)
{
    bool allowed = false;
    enum farm_status status = option_bool(text, &allowed, err);

    return status == FARM_OK && allowed ? add_rule(flags, "allow-network", "true", err) : status;
}

static enum farm_status read_memory_limit(const char *text, void *flags, struct farm_error *err)
{
    enum farm_status status = option_size(text, &(uint64_t){0}, err);

    return status == FARM_OK ? add_rule(flags, "memory-limit", text, err) : status;
}

static enum farm_status read_program(const char *text, void *field, struct farm_error *err)
{
    *(const char **)field = text;
    return *text ? FARM_OK : farm_fail(err, FARM_EINVAL, "it is empty");
}

static const struct option_rule local_rules[] = {
    {"program", read_program, offsetof(struct local_settings, setup.program)},
    {"python", read_program, offsetof(struct local_settings, setup.python)},
    {"capacity", read_capacity, offsetof(struct local_settings, capacity)},
    {"confine", option_bool, offsetof(struct local_settings, confine)},
    {"allow_read", read_allow_read, offsetof(struct local_settings, flags)},
    {"allow_write", read_allow_write, offsetof(struct local_settings, flags)},
    {"allow_env", read_allow_env, offsetof(struct local_settings, flags)},
    {"allow_network", read_allow_network, offsetof(struct local_settings, flags)},
    {"memory_limit", read_memory_limit, offsetof(struct local_settings, flags)},
};

static void add_local_flags(struct flag_list *flags, const struct local_settings *settings)
{
    add_text(flags, "private-on-demand", "true");
    if (settings->capacity)
        add_number(flags, "capacity", settings->capacity, "");
    if (settings->confine)
        add_text(flags, "confine", "true");
    allow_deadline(flags, "construct-timeout", LONGEST_LOCAL_DEADLINE_MS);
    allow_deadline(flags, "reset-timeout", LONGEST_LOCAL_DEADLINE_MS);
    allow_deadline(flags, "step-timeout", LONGEST_LOCAL_DEADLINE_MS);
}

enum farm_status farmer_open_local_with(const struct farmer_option *options,
                                        const struct private_farm_setup *setup, struct farmer **out,
                                        struct farm_error *err)
{
    struct local_settings settings = {.setup = *setup};
    struct flag_list *flags = &settings.flags;
    enum farm_status status = options_read(
        options, local_rules, sizeof local_rules / sizeof *local_rules, &settings, err);

    *out = NULL;
    if (status == FARM_OK && flags->count && !settings.confine)
        status = farm_fail(err, FARM_EINVAL,
                           "memory_limit and the allow_ options are rules for confined workers; "
                           "add confine=True");
    if (status == FARM_OK) {
        add_local_flags(flags, &settings);
        add_setup_flags(flags, &settings.setup);
        status = open_with_flags(flags, NULL, &settings.setup, out, err);
    }
    if (status == FARM_OK)
        (*out)->default_deadline = usual_deadline();
    buffer_free(&flags->text);
    return status;
}

/* The `farm` that was installed with this library, or else the one on the PATH. */
static const char *find_farm(struct buffer *path)
{
    Dl_info library;
    const char *slash = dladdr(local_rules, &library) ? strrchr(library.dli_fname, '/') : NULL;

    if (!slash)
        return "farm";
    buffer_printf(path, "%.*s/../bin/farm", (int)(slash - library.dli_fname), library.dli_fname);
    return access(buffer_text(path), X_OK) == 0 ? buffer_text(path) : "farm";
}

enum farm_status farmer_open_local(const struct farmer_option *options, struct farmer **out,
                                   struct farm_error *err)
{
    struct buffer path = {0};
    struct private_farm_setup setup = {.program = find_farm(&path)};
    enum farm_status status = farmer_open_local_with(options, &setup, out, err);

    buffer_free(&path);
    return status;
}
