/* Finding the env that a source names, and checking that this host can run it. */
#include <dlfcn.h>

#include "common/config/native_env.h"
#include "worker/plugin/envs/builtin.h"
#include "worker/plugin/host.h"

#define SYMBOL "farm_env_plugin"

/* Every plug-in of this ABI version has the fields up to here. */
#define SMALLEST_TYPE offsetof(struct farm_env_type, destroy)

static enum farm_status open_library(const char *path, const struct farm_env_type **found,
                                     size_t *whole_size, struct farm_error *err)
{
    /* Without a slash, dlopen() would search the system's folders and not ours. */
    struct buffer exact = {0};
    buffer_printf(&exact, "%s%s", strchr(path, '/') ? "" : "./", path);
    void *library = dlopen(buffer_text(&exact), RTLD_NOW | RTLD_LOCAL);
    buffer_free(&exact);
    if (!library)
        return farm_fail(err, FARM_ECONFIG, "cannot load the plug-in: %s", dlerror());

    *found = dlsym(library, SYMBOL);
    if (!*found)
        return farm_fail(err, FARM_ECONFIG,
                         "%s is not a plug-in: it does not export `" SYMBOL "` (see farm_env.h)",
                         path);
    uint32_t *services_size = dlsym(library, "farm_env_services_size");
    if (services_size)
        *services_size = sizeof(struct farm_env_services);
    const uint32_t *size = dlsym(library, "farm_env_type_size");
    bool has_usual_head = (*found)->size == offsetof(struct farm_env_type, step_many);
    *whole_size = size && has_usual_head ? *size : (*found)->size;
    return FARM_OK;
}

static enum farm_status adopt(const struct farm_env_type *found, size_t whole_size,
                              struct farm_env_type *type, struct farm_error *err)
{
    if (found->abi == 0 || (found->abi == FARM_ENV_ABI && found->size < SMALLEST_TYPE))
        return farm_fail(err, FARM_ECONFIG, "`" SYMBOL "` must begin with FARM_ENV_HEAD");
    if (found->abi != FARM_ENV_ABI)
        return farm_fail(err, FARM_ECONFIG,
                         "it was built for plug-in ABI version %u, and this farm has version %d; "
                         "rebuild it with this farm's farm_env.h",
                         found->abi, FARM_ENV_ABI);
    if (found->size > sizeof *type || found->services_size > sizeof(struct farm_env_services))
        return farm_fail(err, FARM_ECONFIG,
                         "it was built with a newer farm_env.h than this farm's; upgrade the farm, "
                         "or rebuild it with this farm's header");

    *type = (struct farm_env_type){0};
    memcpy(type, found, whole_size < sizeof *type ? whole_size : sizeof *type);
    if (!type->create || !type->reset || !type->step)
        return farm_fail(err, FARM_ECONFIG, "it must have create, reset and step");
    if (!type->save != !type->restore)
        return farm_fail(err, FARM_ECONFIG, "it must have both save and restore, or neither");
    return FARM_OK;
}

const struct farm_env_type *plugin_built_in(const char *source)
{
    static const struct farm_env_type *const types[BUILTIN_COUNT] = {
        [BUILTIN_CARTPOLE] = &builtin_cartpole, [BUILTIN_PENDULUM] = &builtin_pendulum};

    return types[native_env_builtin(source)];
}

enum farm_status plugin_load(const char *source, struct farm_env_type *type, struct farm_error *err)
{
    const struct farm_env_type *found = plugin_built_in(source);
    size_t whole_size = sizeof *type;
    enum farm_status status = found ? FARM_OK : open_library(source, &found, &whole_size, err);
    if (status != FARM_OK)
        return status;

    status = adopt(found, whole_size, type, err);
    if (status != FARM_OK)
        error_prefix(err, "%s", source);
    return status;
}
