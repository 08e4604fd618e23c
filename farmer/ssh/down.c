#include "farmer/ssh/down.h"

#include "common/base/quote.h"
#include "farmer/ssh/list_file.h"
#include "farmer/ssh/tunnel.h"

struct shared {
    char *list;
    bool force;
};

enum farm_status down_stop_farm(struct host *host, bool at_once, struct farm_error *err)
{
    return ssh_call(&host->ssh, json_pack("[ss]", "stop", at_once ? "QUIT" : "TERM"),
                    (struct span){0}, err);
}

static bool find_address(const json_t *record, struct address *out)
{
    struct farm_error ignored;

    return address_parse(text_at(record, "farm"), false, out, &ignored) == FARM_OK;
}

enum farm_status down_unlist(const json_t *record, const char *list, struct farm_error *err)
{
    struct address farm;
    const json_t *other;
    bool changed;

    if (!find_address(record, &farm))
        return FARM_OK;
    enum farm_status status = list_file_remove(list, &farm, &changed, err);
    document_each (other, json_object_get(record, "lists"))
        if (status == FARM_OK && json_is_string(other))
            status = list_file_remove(json_string_value(other), &farm, &changed, err);
    return status;
}

/* For a farm that `up` started from another machine, or under another name for its host. */
static void learn_address(struct host *host)
{
    char text[ADDRESS_TEXT_SIZE];
    struct address listening, farm;
    struct farm_error ignored;

    ssh_answer(&host->ssh, "listening", text, sizeof text);
    if (address_parse(text, false, &listening, &ignored) == FARM_OK &&
        ssh_farm_address(&host->ssh, &listening, &farm, &ignored) == FARM_OK) {
        address_format(&farm, text);
        json_object_set_new(host->record, "farm", json_string(text));
    }
}

/* The farm may still run, so its record stays for a later `down`. */
static enum farm_status give_up(const struct host *host, enum farm_status status,
                                struct farm_error *err)
{
    if (!host->earlier)
        return status;
    return farm_fail(
        err, status,
        "%s\nIt is off the list, but its farm may still run. Run `farmer down %s` when "
        "it is back, or add --force to forget it.",
        err->message, host->name);
}

static enum farm_status bring_down(struct host *host, void *context, struct farm_error *err)
{
    const struct shared *shared = context;
    char stopped[8];

    host_say(host, shared->force ? "stopping" : "draining");
    enum farm_status status = down_stop_farm(host, shared->force, err);
    if (status == FARM_EINTERRUPTED)
        return status;
    ssh_answer(&host->ssh, "stopped", stopped, sizeof stopped);
    if (status == FARM_OK && !host->earlier && !*stopped)
        return farm_fail(err, FARM_EFAULT,
                         "`farmer up` has no farm there, and any other is left as it is");
    if (!host->earlier)
        learn_address(host);
    json_object_set(host->result, "farm", json_object_get(host->record, "farm"));

    tunnel_close(host->name);
    if (down_unlist(host->record, shared->list, err) != FARM_OK)
        return FARM_ECONFIG;
    if (status != FARM_OK && !(shared->force && host->earlier))
        return give_up(host, status, err);
    record_remove(host->name);
    if (status != FARM_OK)
        host_say(host, "forgotten, though its farm may still run: %s", err->message);
    else
        host_say(host, *stopped ? "down" : "down; its farm had already ended");
    return FARM_OK;
}

/* A farm goes by the name that `up` was given, its address in the list, or the host in that. */
static bool is_called(const json_t *record, const char *name)
{
    struct address farm, typed;
    struct farm_error ignored;

    if (strcmp(text_at(record, "host"), name) == 0)
        return true;
    if (!find_address(record, &farm) || address_parse(name, false, &typed, &ignored) != FARM_OK)
        return false;
    if (address_names_port(name))
        return address_equal(&farm, &typed);
    return number_at(record, "tunnel_port") == 0 && strcmp(farm.host, typed.host) == 0;
}

static enum farm_status add_named(struct hosts *hosts, const char *name, const json_t *records,
                                  struct farm_error *err)
{
    enum farm_status status = FARM_OK;
    const json_t *record;
    bool known = false;

    document_each (record, records) {
        if (status == FARM_OK && is_called(record, name)) {
            status = hosts_add(hosts, text_at(record, "host"), records, err);
            known = true;
        }
    }
    if (known)
        return status;
    if (address_names_port(name))
        return farm_fail(err, FARM_EINVAL,
                         "`farmer up` has not started %s from this machine; if it has from "
                         "another, name the host as ssh knows it",
                         quote(name).text);
    return hosts_add(hosts, name, records, err);
}

/* Someone who is in the wrong folder must not think that all farms are down. */
static void report_other_lists(const struct hosts *hosts, const json_t *records)
{
    struct buffer line = {0};
    const json_t *record;

    document_each (record, records) {
        const char *list = json_string_value(json_array_get(json_object_get(record, "lists"), 0));

        buffer_clear(&line);
        buffer_printf(&line, "left running, as a farm of %s; `farmer down %s` stops it",
                      list ? list : "another list", text_at(record, "host"));
        hosts->report(text_at(record, "host"), buffer_text(&line));
    }
    buffer_free(&line);
}

static enum farm_status choose_hosts(const struct down_request *request, const char *list,
                                     struct hosts *hosts, struct farm_error *err)
{
    json_t *records = NULL, *record;
    struct farmlist *listed;
    struct address farm;
    enum farm_status status = list_file_load(list, &listed, err);

    if (status == FARM_OK)
        status = record_load_all(&records, err);
    for (const char *const *name = request->names; status == FARM_OK && *name; name++)
        status = add_named(hosts, *name, records, err);
    document_each (record, request->names[0] ? NULL : records)
        if (status == FARM_OK && (record_has_list(record, list) ||
                                  (find_address(record, &farm) && list_file_find(listed, &farm))))
            status = hosts_add(hosts, text_at(record, "host"), records, err);
    if (status == FARM_OK && !hosts->count)
        report_other_lists(hosts, records);
    json_decref(records);
    farmlist_free(listed);
    return status;
}

enum farm_status down_run(const struct down_request *request, struct hosts *hosts,
                          struct farm_error *err)
{
    struct shared shared = {.force = request->force};
    enum farm_status status = list_file_locate(request->list, &shared.list, err);

    if (status == FARM_OK)
        status = choose_hosts(request, shared.list, hosts, err);
    if (status == FARM_OK)
        hosts_run(hosts, bring_down, &shared);
    free(shared.list);
    return status;
}
