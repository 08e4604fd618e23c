#include "farmer/ssh/bundle.h"

#include <stdio.h>
#include <unistd.h>

#define MODULE "envfarm._deploy.bundle"

/* The one that `farm` would choose: that of the package that this program came with, the
 * environment that `make test` has set up in this build folder, or the one on PATH. */
static void choose_python(char *out, size_t size)
{
    const char *given = getenv("ENVFARM_PYTHON");
    char folder[PATH_MAX / 2];
    ssize_t length = readlink("/proc/self/exe", folder, sizeof folder);
    const char *slash = length > 0 ? memrchr(folder, '/', (size_t)length) : NULL;

    (void)snprintf(out, size, "%.*s/../obj/../venv/bin/python", slash ? (int)(slash - folder) : 0,
                   folder);
    if (given && *given)
        span_copy_text(span_of_text(given), out, size);
    else if (access(out, X_OK) != 0)
        span_copy_text(span_of_text("python3"), out, size);
}

static enum farm_status ask(const struct bundle *bundle, const char *request,
                            struct subprocess *run, struct farm_error *err)
{
    const char *argv[] = {bundle->python, "-P", "-m", MODULE, request, bundle->name, NULL};
    enum farm_status status = subprocess_run(run, argv, (struct span){0}, err);

    return status == FARM_OK && run->exit_code ? subprocess_fail(run, FARM_ECONFIG, err) : status;
}

enum farm_status bundle_open(struct bundle *bundle, struct farm_error *err)
{
    struct subprocess run = {0};

    *bundle = (struct bundle){.packing = PTHREAD_MUTEX_INITIALIZER};
    choose_python(bundle->python, sizeof bundle->python);
    enum farm_status status = ask(bundle, "describe", &run, err);
    if (status != FARM_OK)
        error_set(err, status,
                  "%s\n`farmer up` sends the Python package envfarm, and %s must have it. Use the "
                  "`farmer` that pip installed, or in a checkout `make python` and "
                  "PYTHONPATH=python.",
                  err->message, bundle->python);
    subprocess_find_line(&run, "name ", bundle->name, sizeof bundle->name);
    subprocess_find_line(&run, "system ", bundle->system, sizeof bundle->system);
    subprocess_find_line(&run, "python ", bundle->python, sizeof bundle->python);
    subprocess_find_line(&run, "version ", bundle->python_version, sizeof bundle->python_version);
    subprocess_find_line(&run, "oldest ", bundle->oldest_python, sizeof bundle->oldest_python);
    subprocess_find_line(&run, "requirements ", bundle->requirements, sizeof bundle->requirements);
    subprocess_free(&run);
    return status;
}

enum farm_status bundle_archive(struct bundle *bundle, struct span *out, struct farm_error *err)
{
    pthread_mutex_lock(&bundle->packing);
    enum farm_status status =
        bundle->is_packed ? FARM_OK : ask(bundle, "pack", &bundle->packed, err);
    bundle->is_packed = status == FARM_OK;
    *out = buffer_span(&bundle->packed.output);
    pthread_mutex_unlock(&bundle->packing);
    return status;
}

void bundle_close(struct bundle *bundle)
{
    subprocess_free(&bundle->packed);
}
