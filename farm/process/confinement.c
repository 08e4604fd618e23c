#include "farm/process/confinement.h"

#include <errno.h>
#include <fnmatch.h>
#include <limits.h>
#include <linux/seccomp.h>
#include <unistd.h>

#include "common/base/syscalls.h"
#include "common/config/path_rules.h"
#include "farm/process/scratch.h"

#define LANDLOCK_ASK_VERSION 1

struct confinement {
    struct confinement_request request;
    struct buffer paths; /* Those of every worker. */
    struct scratch *scratch;
};

static enum farm_status check_landlock(int *abi, struct farm_error *err)
{
    static const char needs[] = "--confine needs Landlock, as Linux 6.12 and later have it";

    *abi = (int)syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_ASK_VERSION);
    if (*abi < 0 && errno == EOPNOTSUPP)
        return farm_fail(err, FARM_ESYSTEM,
                         "%s, but it is switched off; add landlock to the kernel's lsm= option",
                         needs);
    if (*abi < 0)
        return farm_fail(err, FARM_ESYSTEM,
                         "%s, but this kernel lacks it or a container forbids it (%s)", needs,
                         error_text(errno));
    if (*abi < LEAST_LANDLOCK_ABI)
        return farm_fail(err, FARM_ESYSTEM,
                         "%s, but this kernel's is version %d, which cannot stop signals; that "
                         "takes version %d",
                         needs, *abi, LEAST_LANDLOCK_ABI);
    return FARM_OK;
}

/* A kernel that takes filters gets as far as finding that none was given. */
static enum farm_status check_seccomp(struct farm_error *err)
{
    if (CAN_FILTER_SOCKETS && syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, NULL) < 0 &&
        errno == EFAULT)
        return FARM_OK;
    return farm_fail(err, FARM_ESYSTEM,
                     "--confine needs seccomp filters, on x86-64 or ARM64, to take the network "
                     "away, and they cannot be used here; --allow-network does without them");
}

static void hide(struct confinement *confinement, const char *path)
{
    char resolved[PATH_MAX];

    if (path && realpath(path, resolved) &&
        !paths_cover(buffer_span(&confinement->paths), PATH_HIDE, resolved))
        paths_append(&confinement->paths, PATH_HIDE, resolved);
}

void confinement_hide_keys(struct confinement *confinement, const struct config *config)
{
    for (size_t i = 0; confinement && i < config->key_count; i++)
        hide(confinement, config->keys[i].file);
}

/* The last three are what a trainer that shares the farm's folder and variables would use. */
static void hide_own_files(struct confinement *confinement, const struct config *config)
{
    confinement_hide_keys(confinement, config);
    hide(confinement, config->file);
    hide(confinement, config->registry);
    hide(confinement, scratch_root(confinement->scratch));
    hide(confinement, getenv("ENVFARM_KEY_FILE"));
    hide(confinement, getenv("ENVFARM_LIST"));
    hide(confinement, "farmlist.json");
}

/* Nothing could be created in a folder that has something hidden in it. */
static enum farm_status allow(struct confinement *confinement, const char *path,
                              enum path_rule rule, struct farm_error *err)
{
    const char *flag = rule == PATH_READ ? "--allow-read" : "--allow-write";
    struct span paths = buffer_span(&confinement->paths);
    char resolved[PATH_MAX];

    if (!realpath(path, resolved))
        return farm_fail(err, FARM_ECONFIG, "%s: %s: %s", flag, path, error_text(errno));
    if (paths_cover(paths, PATH_HIDE, resolved))
        return farm_fail(err, FARM_ECONFIG,
                         "%s: %s is one of the farm's own files, which are kept from workers", flag,
                         path);

    const char *hidden = rule == PATH_WRITE ? paths_find_within(paths, PATH_HIDE, resolved) : NULL;
    if (hidden)
        return farm_fail(err, FARM_ECONFIG,
                         "%s: %s holds %s, which is kept from workers; allow a folder that holds "
                         "none of the farm's keys, config, list or scratch folders",
                         flag, path, hidden);
    paths_append(&confinement->paths, rule, resolved);
    return FARM_OK;
}

static enum farm_status list_paths(struct confinement *confinement, const struct config *config,
                                   struct farm_error *err)
{
    enum farm_status status = FARM_OK;

    hide_own_files(confinement, config);
    for (size_t i = 0; status == FARM_OK && i < config->allow_read.count; i++)
        status = allow(confinement, config->allow_read.items[i], PATH_READ, err);
    for (size_t i = 0; status == FARM_OK && i < config->allow_write.count; i++)
        status = allow(confinement, config->allow_write.items[i], PATH_WRITE, err);
    return status;
}

enum farm_status confinement_open(const struct config *config, struct confinement **out,
                                  struct farm_error *err)
{
    *out = NULL;
    if (!config->confine)
        return FARM_OK;

    struct confinement *confinement = *out = must_allocate(1, sizeof *confinement);
    confinement->request.network = config->allow_network;
    confinement->request.memory = config->memory_limit;
    enum farm_status status = check_landlock(&confinement->request.landlock_abi, err);
    if (status == FARM_OK && !config->allow_network)
        status = check_seccomp(err);
    if (status == FARM_OK)
        status = scratch_open(&confinement->scratch, err);
    return status == FARM_OK ? list_paths(confinement, config, err) : status;
}

void confinement_free(struct confinement *confinement)
{
    if (!confinement)
        return;
    scratch_free(confinement->scratch);
    buffer_free(&confinement->paths);
    free(confinement);
}

void confinement_sweep(struct confinement *confinement)
{
    if (confinement)
        scratch_sweep(confinement->scratch);
}

bool confinement_plan(const struct confinement *confinement, struct progress *progress,
                      struct confinement_request *request, struct id *scratch)
{
    if (!confinement)
        return true;

    struct buffer paths = {.data = outbox_of(progress), .capacity = OUTBOX_SIZE, .lent = true};
    struct buffer folder = {0};
    scratch_choose(confinement->scratch, scratch, &folder);
    buffer_append(&paths, confinement->paths.data, confinement->paths.size);
    paths_append(&paths, PATH_SCRATCH, buffer_text(&folder));
    *request = confinement->request;
    request->paths_size = paths.size;

    bool whole = paths.lent && !paths.failed && !folder.failed && !confinement->paths.failed;
    buffer_free(&paths);
    buffer_free(&folder);
    errno = E2BIG;
    return whole;
}

void confinement_release(struct confinement *confinement, const struct id *scratch)
{
    if (scratch->text[0])
        scratch_remove(confinement->scratch, scratch);
}

/* A private farm's ENVFARM_TRAINER_ variables hold its trainer's command line and a key. */
static bool is_harmless(const char *name)
{
    static const char kept[] =
        "@(PATH|HOME|USER|LOGNAME|TERM|TZ|LANG|LANGUAGE|LC_*|LD_LIBRARY_PATH|LD_PRELOAD|"
        "PYTHON+([A-Z])|VIRTUAL_ENV|CONDA_PREFIX|*_NUM_THREADS|*SAN_OPTIONS|CUDA_VISIBLE_DEVICES|"
        "MUJOCO_GL|ENVFARM_!(KEY_FILE|LIST|TRAINER_*))";

    return fnmatch(kept, name, FNM_EXTMATCH) == 0;
}

static bool is_among(const char *name, const struct text_list *names)
{
    for (size_t i = 0; i < names->count; i++) {
        if (strcmp(name, names->items[i]) == 0)
            return true;
    }
    return false;
}

/* Workers get another HOME, so Python is told where the user's own packages are. */
void confinement_filter_environment(const struct config *config)
{
    struct buffer text = {0};
    size_t kept = 0;

    for (char **variable = environ; *variable; variable++) {
        buffer_assign(&text, (struct span){(uint8_t *)*variable, strcspn(*variable, "=")});
        if (is_harmless(buffer_text(&text)) || is_among(buffer_text(&text), &config->allow_env))
            environ[kept++] = *variable;
    }
    environ[kept] = NULL;

    const char *home = getenv("HOME");
    if (home) {
        buffer_clear(&text);
        buffer_printf(&text, "%s/.local", home);
        setenv("PYTHONUSERBASE", buffer_text(&text), 0);
    }
    buffer_free(&text);
}
