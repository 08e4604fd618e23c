#include "farmer/ssh/install.h"

static enum farm_status check_system(const struct host *host, const struct bundle *bundle,
                                     struct farm_error *err)
{
    char system[BUNDLE_WORD_SIZE];

    ssh_answer(&host->ssh, "system", system, sizeof system);
    if (strcmp(system, bundle->system) == 0)
        return FARM_OK;
    return farm_fail(err, FARM_EVERSION,
                     "it runs %s, and this envfarm is built for %s\nBuild envfarm there, start "
                     "`farm serve` yourself, and add it to the list.",
                     system, bundle->system);
}

static enum farm_status check_python(const struct host *host, const struct bundle *bundle,
                                     const char *python, struct farm_error *err)
{
    const char *given = text_at(host->record, "python"), *ours = bundle->python_version;
    char theirs[BUNDLE_WORD_SIZE];

    ssh_answer(&host->ssh, "python_version", theirs, sizeof theirs);
    if (!*theirs && *given)
        return farm_fail(err, FARM_ECONFIG, "--python %s is not a Python that runs there", given);
    if (!*theirs)
        return farm_fail(err, FARM_ECONFIG,
                         "it has no python3 on the PATH that ssh gives\nInstall Python %s there, "
                         "or name it with --python PATH.",
                         ours);
    if (strverscmp(theirs, bundle->oldest_python) < 0)
        return farm_fail(err, FARM_EVERSION,
                         "%s is Python %s, and this envfarm needs %s or later\nName a Python %s "
                         "with --python PATH.",
                         python, theirs, bundle->oldest_python, ours);
    if (strcmp(theirs, ours) == 0)
        return FARM_OK;
    if (!*given)
        return farm_fail(err, FARM_EVERSION,
                         "%s is Python %s, and cannot run the functions that Python %s sends from "
                         "here\nName a Python %s with --python PATH, or this one to use it anyway.",
                         python, theirs, ours, ours);
    host_say(host, "warning: its Python %s cannot run the functions that Python %s sends from here",
             theirs, ours);
    return FARM_OK;
}

static enum farm_status send_bundle(struct host *host, struct bundle *bundle,
                                    struct farm_error *err)
{
    struct span archive;
    enum farm_status status = bundle_archive(bundle, &archive, err);

    if (status != FARM_OK)
        return status;
    host_say(host, "installing envfarm %s (%.1f MB)", bundle->name, (double)archive.size / 1e6);
    status = ssh_call(&host->ssh, json_pack("[ss]", "unpack", bundle->name), archive, err);
    if (status == FARM_EFAULT)
        error_prefix(err, "cannot install envfarm in ~/.envfarm");
    return status;
}

/* Without `may_install`, a host that lacks packages only names them. */
static enum farm_status prepare(struct host *host, const struct bundle *bundle, bool may_install,
                                struct installation *out, struct farm_error *err)
{
    json_t *words = json_pack("[sssss]", "prepare", bundle->name, out->python,
                              may_install ? "install" : "look", bundle->requirements);
    enum farm_status status = ssh_call(&host->ssh, words, (struct span){0}, err);

    ssh_answer(&host->ssh, "modules", out->module_path, sizeof out->module_path);
    ssh_answer(&host->ssh, "libraries", out->library_path, sizeof out->library_path);
    return status;
}

enum farm_status install_on_host(struct host *host, struct bundle *bundle, struct installation *out,
                                 struct farm_error *err)
{
    json_t *words = json_pack("[sssss]", "survey", bundle->name, bundle->python_version,
                              bundle->python, text_at(host->record, "python"));
    enum farm_status status = ssh_call(&host->ssh, words, (struct span){0}, err);
    char installed[8], lacking[512];

    ssh_answer(&host->ssh, "installed", installed, sizeof installed);
    ssh_answer(&host->ssh, "python", out->python, sizeof out->python);
    if (status == FARM_OK)
        status = check_system(host, bundle, err);
    if (status == FARM_OK)
        status = check_python(host, bundle, out->python, err);
    if (status == FARM_OK && !*installed)
        status = send_bundle(host, bundle, err);
    if (status == FARM_OK)
        status = prepare(host, bundle, false, out, err);
    ssh_answer(&host->ssh, "lacking", lacking, sizeof lacking);
    if (status != FARM_OK || !*lacking)
        return status;
    host_say(host, "installing %s with pip", lacking);
    return prepare(host, bundle, true, out, err);
}
