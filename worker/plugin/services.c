/* The table through which a plug-in calls its host, and the services that are too small for a file
 * of their own. */
#include <stdio.h>

#include "common/msgpack/writer.h"
#include "worker/plugin/instance.h"
#include "worker/worker.h"

_Static_assert(FARM_ENV_PORT_COUNT == WORKER_PORT_COUNT, "the public header states the count");

__attribute__((format(printf, 3, 0))) static void report(struct farm_env *env, bool fault,
                                                         const char *format, va_list arguments)
{
    struct callback *callback = &instance_of(env)->callback;
    enum farm_status status = fault ? FARM_EFAULT : FARM_EENV;
    if (callback->status == status || callback->status == FARM_EFAULT)
        return;

    struct farm_error *error = &callback->failure->error;
    error->status = callback->status = status;
    (void)vsnprintf(error->message, sizeof error->message, format, arguments);
    for (char *at = error->message; (at = strchr(at, '\n'));)
        *at = at[1] ? ' ' : '\0';
}

static bool failed(struct farm_env *env)
{
    return instance_of(env)->callback.status != FARM_OK;
}

/* Gives the buffer to which the caller appends the value. */
static struct buffer *info_field(struct farm_env *env, const char *key)
{
    struct instance *instance = instance_of(env);
    instance->callback.info_count++;
    pack_text(&instance->info, key);
    return &instance->info;
}

static void info_number(struct farm_env *env, const char *key, double number)
{
    pack_real(info_field(env, key), number);
}

static void info_integer(struct farm_env *env, const char *key, int64_t number)
{
    pack_int(info_field(env, key), number);
}

static void info_text(struct farm_env *env, const char *key, const char *text)
{
    pack_text(info_field(env, key), text);
}

static void info_array(struct farm_env *env, const char *key, enum farm_env_dtype dtype,
                       size_t rank, const size_t *shape, const void *data)
{
    if (dtype < FARM_ENV_INT8 || dtype > FARM_ENV_FLOAT64 || rank > VALUE_MAX_RANK)
        farm_env_error(env, "the info's array \"%s\" has an unknown dtype, or a rank above %d", key,
                       VALUE_MAX_RANK);
    else
        value_pack_array(info_field(env, key), (enum farmer_dtype)dtype, rank, shape, data);
}

static uint64_t random_bits(struct farm_env *env)
{
    return pcg64_next(&instance_of(env)->generator);
}

static void write_saved(struct farm_env *env, const void *data, size_t size)
{
    buffer_append(&instance_of(env)->written, data, size);
}

static size_t slot(struct farm_env *env)
{
    return instance_of(env)->slot;
}

static uint16_t ports(struct farm_env *env)
{
    struct farm_error err;
    uint16_t first;
    if (instance_of(env)->in_shard)
        error_set(&err, FARM_EINVAL, "the instances of a shard cannot have ports of their own");
    else if (worker_ports(&first, &err) == FARM_OK)
        return first;
    farm_env_error(env, "%s", err.message);
    return 0;
}

const struct farm_env_services plugin_services = {
    .report = report,
    .failed = failed,
    .box = declare_box,
    .discrete = declare_discrete,
    .multi_discrete = declare_multi_discrete,
    .multi_binary = declare_multi_binary,
    .number = argument_number,
    .integer = argument_integer,
    .truth = argument_truth,
    .text = argument_text,
    .numbers = argument_numbers,
    .info_number = info_number,
    .info_integer = info_integer,
    .info_text = info_text,
    .random = random_bits,
    .write = write_saved,
    .slot = slot,
    .ports = ports,
    .info_array = info_array,
};
