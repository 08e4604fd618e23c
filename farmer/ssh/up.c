#include "farmer/ssh/up.h"

#include <errno.h>

#include "common/config/json_file.h"
#include "common/net/key.h"
#include "farmer/ssh/down.h"
#include "farmer/ssh/install.h"
#include "farmer/ssh/list_file.h"
#include "farmer/ssh/tunnel.h"
#include "farmer/ssh/up_plan.h"
#include "farmer/ssh/verify.h"

struct shared {
    char *list;
    struct bundle bundle;
};

/* One host's way up. */
struct launch {
    struct host *host;
    struct shared *shared;
    char *key_path;
    uint16_t tunnel_port;
    struct address listening; /* As the host sees it. */
    struct address farm;      /* As this machine does. */
    long pid;
    bool started;       /* By this run, and not an earlier one. */
    bool opened_tunnel; /* Likewise. */
    bool listed;        /* Likewise. */
};

/* The user's flags come last, since of a flag that is given twice the last one counts. */
static json_t *start_words(const struct launch *launch, const struct installation *installation)
{
    const struct host *host = launch->host;
    const char *any = strchr(host->ssh.host_name, ':') ? "--listen=[::]" : "--listen=0.0.0.0";
    json_t *words =
        json_pack("[sssssss]", "start", launch->shared->bundle.name, installation->python,
                  installation->module_path, installation->library_path, "--allow-code",
                  launch->tunnel_port ? "--listen=127.0.0.1" : any);

    json_array_extend(words, json_object_get(host->record, "flags"));
    return words;
}

static enum farm_status read_start(struct launch *launch, struct farm_error *err)
{
    const struct ssh *ssh = &launch->host->ssh;
    char answer[ADDRESS_TEXT_SIZE];

    ssh_answer(ssh, "difference", answer, sizeof answer);
    if (*answer)
        return farm_fail(err, FARM_EBUSY,
                         "its farm is already running, with %s\nTo replace it, run `farmer down "
                         "%s` first.",
                         answer, ssh->destination);
    ssh_answer(ssh, "started", answer, sizeof answer);
    launch->started = *answer;
    ssh_answer(ssh, "pid", answer, sizeof answer);
    launch->pid = strtol(answer, NULL, 10);
    ssh_answer(ssh, "listening", answer, sizeof answer);
    return address_parse(answer, false, &launch->listening, err);
}

static void explain_failed_start(const struct launch *launch, struct farm_error *err)
{
    error_set(err, FARM_EFAULT, "the farm did not start:\n%s", err->message);
    if (strstr(err->message, error_text(EADDRINUSE)))
        error_set(err, FARM_EFAULT, "%s\nTo choose another port, add `-- --listen %s:PORT`.",
                  err->message, launch->tunnel_port ? "127.0.0.1" : "0.0.0.0");
}

static enum farm_status start_farm(struct launch *launch, const struct installation *installation,
                                   struct farm_error *err)
{
    struct key key;
    enum farm_status status = key_load(launch->key_path, &key, err);

    if (status == FARM_OK)
        status = ssh_call(&launch->host->ssh, start_words(launch, installation),
                          (struct span){key.secret, KEY_SIZE}, err);
    key_wipe(&key);
    if (status == FARM_EFAULT)
        explain_failed_start(launch, err);
    return status == FARM_OK ? read_start(launch, err) : status;
}

static enum farm_status reach_farm(struct launch *launch, struct farm_error *err)
{
    struct ssh *ssh = &launch->host->ssh;

    if (!launch->tunnel_port)
        return ssh_farm_address(ssh, &launch->listening, &launch->farm, err);

    struct address target = launch->listening;
    if (strcmp(target.host, "0.0.0.0") == 0 || strcmp(target.host, "::") == 0)
        span_copy_text(span_of_text("localhost"), target.host, sizeof target.host);
    launch->farm = (struct address){"127.0.0.1", launch->tunnel_port};
    if (launch->started) /* An old tunnel may lead to another port, or to a host's past life. */
        tunnel_close(ssh->destination);
    return tunnel_open(ssh, launch->tunnel_port, &target, &launch->opened_tunnel, err);
}

static bool is_same_key(const char *path, const char *other_path)
{
    struct key key = {0}, other = {0};
    bool same = key_load(path, &key, NULL) == FARM_OK &&
                key_load(other_path, &other, NULL) == FARM_OK && key_equal(&key, &other);

    key_wipe(&key);
    key_wipe(&other);
    return same;
}

/* An entry that was there stays as it was typed, even if trainers will not get in by it. */
static enum farm_status check_entry(const struct launch *launch, struct farm_error *err)
{
    struct farmlist *list;
    enum farm_status status = list_file_load(launch->shared->list, &list, err);
    const struct farmlist_entry *entry = list ? list_file_find(list, &launch->farm) : NULL;
    const char *path = entry && entry->key_file ? entry->key_file : getenv("ENVFARM_KEY_FILE");

    if (entry && !(path && is_same_key(path, launch->key_path)))
        host_say(launch->host,
                 "warning: the list already has %s, but not with this farm's key\nGive that entry "
                 "\"key_file\": \"%s\".",
                 text_at(launch->host->record, "farm"), text_at(launch->host->record, "key_file"));
    farmlist_free(list);
    return status;
}

static enum farm_status list_farm(struct launch *launch, struct farm_error *err)
{
    struct host *host = launch->host;
    const char *old_name = text_at(host->earlier, "farm");
    char name[ADDRESS_TEXT_SIZE];
    enum farm_status status = FARM_OK;

    address_format(&launch->farm, name);
    json_object_set_new(host->record, "farm", json_string(name));
    if (*old_name && strcmp(old_name, name) != 0)
        status = down_unlist(host->earlier, launch->shared->list, err);
    if (status == FARM_OK && !json_equal(host->record, host->earlier))
        status = record_save(host->record, err);
    if (status == FARM_OK)
        status = list_file_add(launch->shared->list, &launch->farm,
                               text_at(host->record, "key_file"), &launch->listed, err);
    return status == FARM_OK && !launch->listed ? check_entry(launch, err) : status;
}

/* Takes back what this run did for a host that failed. Where it cannot know that no farm runs, the
 * record stays, for `down`. */
static void undo(struct launch *launch, enum farm_status status)
{
    struct host *host = launch->host;
    struct farm_error ignored;
    bool nothing_runs = status == FARM_EFAULT || status == FARM_EBUSY;

    if (launch->opened_tunnel)
        tunnel_close(host->name);
    if (launch->started)
        nothing_runs = down_stop_farm(host, false, &ignored) == FARM_OK;
    if (nothing_runs && !host->earlier)
        record_remove(host->name);
}

static void report_success(const struct launch *launch)
{
    struct host *host = launch->host;
    bool changed = launch->started || launch->opened_tunnel || launch->listed;
    const char *name = text_at(host->record, "farm");
    double slots = number_at(host->result, "capacity");

    json_object_update_new(host->result,
                           json_pack("{ss ss ss ss sb}", "farm", name, "user", host->ssh.user,
                                     "key_file", text_at(host->record, "key_file"), "list",
                                     launch->shared->list, "changed", changed));
    host_say(host, "%s as %s%s, with %.0f slot%s", changed ? "up" : "already up", name,
             launch->tunnel_port ? " (a tunnel)" : "", slots, slots == 1 ? "" : "s");
}

static enum farm_status launch_farm(struct launch *launch, const struct installation *installation,
                                    struct farm_error *err)
{
    struct host *host = launch->host;
    /* From here on `down` can find the farm, even if this run is cut short. */
    enum farm_status status = host->earlier ? FARM_OK : record_save(host->record, err);

    if (status == FARM_OK)
        status = start_farm(launch, installation, err);
    if (status == FARM_OK && launch->started)
        host_say(host, "started a farm with %s", installation->python);
    if (status == FARM_OK)
        status = reach_farm(launch, err);
    if (status == FARM_OK)
        status = verify_farm(host, &launch->farm, launch->key_path, launch->pid, err);
    if (status == FARM_OK)
        status = list_farm(launch, err);
    if (status == FARM_OK)
        report_success(launch);
    else if (status != FARM_EINTERRUPTED)
        undo(launch, status);
    return status;
}

static enum farm_status bring_up(struct host *host, void *context, struct farm_error *err)
{
    struct launch launch = {.host = host,
                            .shared = context,
                            .key_path = json_file_path(NULL, text_at(host->record, "key_file")),
                            .tunnel_port = (uint16_t)number_at(host->record, "tunnel_port")};
    struct installation installation;

    host_say(host, "connecting");
    enum farm_status status =
        launch.key_path ? install_on_host(host, &launch.shared->bundle, &installation, err)
                        : farm_out_of_memory(err);
    if (status == FARM_OK)
        status = launch_farm(&launch, &installation, err);
    free(launch.key_path);
    return status;
}

enum farm_status up_run(const struct up_request *request, struct hosts *hosts,
                        struct farm_error *err)
{
    struct shared shared = {0};
    enum farm_status status = list_file_locate(request->list, &shared.list, err);

    if (status == FARM_OK)
        status = up_plan(request, shared.list, hosts, err);
    if (status == FARM_OK)
        status = bundle_open(&shared.bundle, err);
    if (status == FARM_OK)
        status = up_plan_make_keys(hosts, err);
    if (status == FARM_OK)
        hosts_run(hosts, bring_up, &shared);
    bundle_close(&shared.bundle);
    free(shared.list);
    return status;
}
