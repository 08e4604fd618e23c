#include "farmer/ssh/verify.h"

#include <stdio.h>

#include "common/protocol/rpc.h"

static enum farm_status ask(struct farmer *farmer, const char *topic, json_t **out,
                            struct farm_error *err)
{
    static const struct farmer_option options[] = {{"timeout", "10s"}, {NULL, NULL}};
    char *text;
    enum farm_status status = farmer_ask(farmer, topic, options, &text, err);

    if (status != FARM_OK)
        return status;
    *out = json_loads(text, 0, NULL);
    free(text);
    return *out ? FARM_OK : farm_out_of_memory(err);
}

static enum farm_status take_status(struct host *host, const json_t *document, long pid,
                                    struct farm_error *err)
{
    const json_t *row = json_array_get(json_object_get(document, "farms"), 0), *env;
    const char *remedy =
        number_at(host->record, "tunnel_port") > 0
            ? "The tunnel needs `AllowTcpForwarding yes` in the host's sshd_config."
            : "Open that port to this machine, or add --tunnel to go through ssh.";
    bool allows_code = false;

    if (*text_at(row, "error"))
        return farm_fail(err, FARM_EUNREACHABLE, "the farm runs, but cannot be used as %s: %s\n%s",
                         text_at(row, "farm"), text_at(row, "error"), remedy);
    if ((long)number_at(row, "pid") != pid)
        return farm_fail(
            err, FARM_EUNREACHABLE,
            "%s leads to another farm than this host's\nAdd --tunnel to go through ssh.",
            text_at(row, "farm"));
    document_each (env, json_object_get(row, "envs"))
        allows_code |= strcmp(text_at(env, "name"), CODE_ENV_NAME) == 0;
    json_object_update_new(host->result, json_pack("{sI sb sb}", "capacity",
                                                   (json_int_t)number_at(row, "capacity"), "admin",
                                                   json_is_true(json_object_get(row, "admin")),
                                                   "allow_code", allows_code));
    return FARM_OK;
}

static void report_findings(const struct host *host, const json_t *findings)
{
    const json_t *finding;

    document_each (finding, findings)
        host_say(host, "warning: %s\n%s", text_at(finding, "message"), text_at(finding, "remedy"));
}

enum farm_status verify_farm(struct host *host, const struct address *address, const char *key_file,
                             long pid, struct farm_error *err)
{
    const struct farmer_option options[] = {{"key_file", key_file}, {NULL, NULL}};
    char name[ADDRESS_TEXT_SIZE], list[ADDRESS_TEXT_SIZE + 4];
    json_t *state = NULL, *check = NULL;
    struct farmer *farmer;

    address_format(address, name);
    (void)snprintf(list, sizeof list, "[\"%s\"]", name);
    enum farm_status status = farmer_open(list, options, &farmer, err);
    if (status != FARM_OK)
        return status;
    farmer_set_interrupt(farmer, subprocess_is_interrupted, NULL);
    status = ask(farmer, "status", &state, err);
    if (status == FARM_OK)
        status = take_status(host, state, pid, err);
    if (status == FARM_OK)
        status = ask(farmer, "check", &check, err);
    report_findings(host, json_object_get(check, "problems"));
    report_findings(host, json_object_get(check, "hints"));
    json_decref(check);
    json_decref(state);
    farmer_close(farmer);
    return status;
}
