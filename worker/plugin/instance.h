/* One env of a plug-in, as the files of the plug-in host share it. */
#ifndef WORKER_PLUGIN_INSTANCE_H
#define WORKER_PLUGIN_INSTANCE_H

#include "common/protocol/space.h"
#include "worker/plugin/host.h"
#include "worker/plugin/pcg64.h"

#define ROLE_COUNT 2

/* What lasts only while one of the plug-in's callbacks runs. */
struct callback {
    struct host_failure *failure;
    enum farm_status status;
    bool creating;
    struct span arguments; /* The kwargs or the reset's options: a map, or absent. */
    size_t info_count;
};

struct instance {
    struct farm_env env; /* First, so that the plug-in's handle is the instance. */
    const struct farm_env_type *type;
    void *state;
    size_t slot;
    bool in_episode;
    bool in_shard; /* Its state, observation and action are then parts of the shard's arrays. */
    struct pcg64 generator;

    struct farmer_space *spaces[ROLE_COUNT];
    void *observation;
    void *action;

    struct callback callback;
    /* These are emptied between callbacks and keep their memory, so a step allocates nothing. */
    struct buffer info;    /* Packed keys and values. */
    struct buffer written; /* By save(). */
    struct buffer owned;   /* Pointers to the text that was lent to the callback. */
    struct buffer asked;   /* The names that create() has asked for, as packed text. */
};

static inline struct instance *instance_of(struct farm_env *env)
{
    return (struct instance *)env;
}

/* Defined in host.c. Those that take a `void *` are the members of struct host. */

/* `state` is zeroed memory of a shard, or NULL for an env that has its own. */
enum farm_status instance_make(const struct farm_env_type *type, const struct host_request *request,
                               void *state, struct instance **out, struct host_failure *failure);
enum farm_status instance_reset(struct instance *instance, struct span seed, struct span options,
                                struct host_failure *failure);
enum farm_status instance_call(void *env, struct span request, struct buffer *out,
                               struct host_failure *failure);
enum farm_status instance_save(void *env, struct buffer *out, struct host_failure *failure);
enum farm_status instance_restore(void *env, struct span state, bool diverge,
                                  struct host_failure *failure);
void instance_close(void *env);
/* Refuses a discrete action that is out of range. */
enum farm_status instance_check_action(const struct instance *instance, struct farm_error *err);
/* Runs step() on the instance's action, inside a callback that has begun. */
void instance_step(struct instance *instance, struct farm_env_result *result);
struct farm_env *callback_begin(struct instance *instance, struct span arguments,
                                struct host_failure *failure);
enum farm_status callback_end(struct instance *instance);

/* Defined in columns.c. Appends the rows' latest infos as one map, in Gymnasium's vector layout. */
void columns_pack_infos(struct farm_env *const *rows, size_t count, struct buffer *out);

/* Defined in services.c. */
extern const struct farm_env_services plugin_services;

/* Defined in arguments.c. */
double argument_number(struct farm_env *env, const char *name, double fallback);
int64_t argument_integer(struct farm_env *env, const char *name, int64_t fallback, int64_t least,
                         int64_t most);
bool argument_truth(struct farm_env *env, const char *name, bool fallback);
const char *argument_text(struct farm_env *env, const char *name, const char *fallback);
size_t argument_numbers(struct farm_env *env, const char *name, double *out, size_t least,
                        size_t most);
/* Fails the callback if it was given a kwarg that it has not asked for. */
void arguments_refuse_unasked(struct instance *instance);
void arguments_free_text(struct instance *instance);

/* Defined in spaces.c. */
void declare_box(struct farm_env *env, enum farm_env_role role, enum farm_env_dtype dtype,
                 size_t rank, const size_t *shape, size_t bounds, const double *low,
                 const double *high);
void declare_discrete(struct farm_env *env, enum farm_env_role role, int64_t n);
void declare_multi_discrete(struct farm_env *env, enum farm_env_role role, size_t count,
                            const int64_t *n);
void declare_multi_binary(struct farm_env *env, enum farm_env_role role, size_t count);
const char *role_name(enum farm_env_role role);

#endif
