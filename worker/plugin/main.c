/* farm-worker: the process in which a farm runs built-in envs and C plug-ins. */
#include <stdio.h>

#include "worker/plugin/host.h"
#include "worker/worker.h"

static int give_up(const char *cause)
{
    (void)fprintf(stderr, "%s\n", cause);
    return 1;
}

/* A built-in env's code is that of the release. */
static void note_code(const char *source)
{
    char name[64];

    (void)snprintf(name, sizeof name, "%s " FARMER_VERSION, source);
    if (plugin_built_in(source))
        worker_note_code(name, NULL, 0);
    else
        worker_note_code("", &source, 1);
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

    note_code(argv[1]);
    worker_become(&(struct fork_hooks){0}, argv);
    struct host host = plugin_host(&type);
    struct host shards = plugin_shard_host(&type);
    host.for_shards = &shards;
    return worker_serve(&host);
}
