/* farm-worker: the process in which a farm runs built-in envs and C plug-ins. */
#include <stdio.h>

#include "worker/plugin.h"
#include "worker/plugin_random.h"
#include "worker/worker.h"

/* Workers fork from one template, and would otherwise all draw the same numbers. */
static enum farm_status seed_c_library(struct farm_error *err)
{
    struct generator generator;
    enum farm_status status = generator_seed_from_system(&generator, err);
    if (status != FARM_OK)
        return status;
    srand((unsigned)generator_next(&generator));
    srandom((unsigned)generator_next(&generator));
    srand48((long)(generator_next(&generator) >> 1));
    return FARM_OK;
}

static int give_up(const char *cause)
{
    (void)fprintf(stderr, "%s\n", cause);
    return 1;
}

int main(int argc, char **argv)
{
    struct farm_env_type type;
    struct farm_error err;

    if (argc != 2 || !worker_begin())
        return give_up("farm-worker is started by a farm. Try: farm serve --env cartpole");
    /* Standard output is a pipe, and what an env printed just before a crash should not be lost. */
    (void)setvbuf(stdout, NULL, _IOLBF, 0);
    if (plugin_load(argv[1], &type, &err) != FARM_OK)
        return give_up(err.message);

    worker_become(&(struct fork_hooks){0}, argv);
    if (seed_c_library(&err) != FARM_OK)
        return give_up(err.message);
    struct host host = plugin_host(&type);
    return worker_serve(&host);
}
