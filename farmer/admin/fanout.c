#include "farmer/admin/fanout.h"

#include "common/base/quote.h"
#include "common/config/suggest.h"
#include "farmer/net/context.h"

#define SLICE_MS 100
#define SEARCH_SLICE_MS 10
#define LARGEST_ANSWER ((size_t)32 << 20)

static bool gather_listed(struct fanout *fanout)
{
    struct farmer *farmer = fanout->farmer;
    size_t count = 0;

    farmer_lock(farmer);
    struct dialogue *dialogues = calloc(farmer->farm_count + 1, sizeof *dialogues);
    for (size_t i = 0; dialogues && i < farmer->farm_count; i++) {
        if (farmer->farms[i]->listed)
            dialogues[count++].farm = farmer->farms[i];
    }
    fanout->more_may_come = farmer->search.goes_on;
    buffer_assign(&fanout->gaps, buffer_span(&farmer->search.gaps));
    farmer_unlock(farmer);
    fanout->dialogues = dialogues;
    fanout->count = count;
    return dialogues != NULL;
}

static enum farm_status refuse_name(const struct fanout *fanout, const char *name,
                                    struct farm_error *err)
{
    const char **names = (const char **)calloc(fanout->count + 1, sizeof *names);

    if (!names)
        return farm_out_of_memory(err);
    for (size_t i = 0; i < fanout->count; i++) {
        const struct remote_farm *farm = fanout->dialogues[i].farm;
        names[i] = address_names_port(name) ? farm->name : farm->address.host;
    }
    const char *nearest = suggest_nearest(name, names, fanout->count);
    free((void *)names);
    if (nearest)
        return farm_fail(err, FARM_EINVAL, "the list has no farm %s; did you mean \"%s\"?",
                         quote(name).text, nearest);
    return farm_fail(err, FARM_EINVAL, "the list has no farm %s", quote(name).text);
}

/* A port of 0 is any. */
static bool is_at(const struct remote_farm *farm, struct span addresses)
{
    const struct address *wanted = (const struct address *)addresses.data;

    for (size_t i = 0; wanted && i < addresses.size / sizeof *wanted; i++) {
        if (strcmp(farm->address.host, wanted[i].host) == 0 &&
            (!wanted[i].port || farm->address.port == wanted[i].port))
            return true;
    }
    return false;
}

/* Leaves `*found` alone if none is there. */
static enum farm_status find_listed(const struct fanout *fanout, const char *name,
                                    struct span addresses, struct remote_farm **found,
                                    struct farm_error *err)
{
    for (size_t i = 0; i < fanout->count; i++) {
        struct remote_farm *farm = fanout->dialogues[i].farm;
        if (!is_at(farm, addresses))
            continue;
        if (*found)
            return farm_fail(err, FARM_EINVAL, "%s could be %s or %s: give its port",
                             quote(name).text, (*found)->name, farm->name);
        *found = farm;
    }
    return FARM_OK;
}

/* Farms that were found are known by number, while people know their hosts by name. And one that
 * has dropped out, as it does to restart, can still be asked after. */
static enum farm_status find_discovered(const struct fanout *fanout, const char *name,
                                        const struct address *wanted, struct remote_farm **found,
                                        struct farm_error *err)
{
    struct buffer addresses = {0};
    struct remote_farm *farm;

    (void)!resolver_every(wanted, FARMLIST_MAX_FARMS, &addresses, NULL);
    buffer_append(&addresses, wanted, sizeof *wanted);
    enum farm_status status = find_listed(fanout, name, buffer_span(&addresses), found, err);
    bool is_listed = *found != NULL;
    for (size_t i = 0; !is_listed && (farm = farmer_farm_at(fanout->farmer, i)); i++)
        *found = is_at(farm, buffer_span(&addresses)) ? farm : *found;
    buffer_free(&addresses);
    return status;
}

/* A name without a port will do where only one farm is on that host. */
static enum farm_status keep_only(struct fanout *fanout, const char *name, struct farm_error *err)
{
    struct address wanted;
    struct remote_farm *found = NULL;

    if (address_parse(name, false, &wanted, err) != FARM_OK)
        return refuse_name(fanout, name, err);
    if (!address_names_port(name))
        wanted.port = 0;
    enum farm_status status = find_listed(
        fanout, name, (struct span){(const uint8_t *)&wanted, sizeof wanted}, &found, err);
    if (!found && fanout->more_may_come)
        status = find_discovered(fanout, name, &wanted, &found, err);
    if (status != FARM_OK)
        return status;
    if (!found)
        return refuse_name(fanout, name, err);
    fanout->dialogues[0].farm = found;
    fanout->count = 1;
    fanout->gaps.size = 0;
    return FARM_OK;
}

static enum farm_status check_wanted(struct farmer *farmer, struct farm_error *err)
{
    if (farmer->interrupt && farmer->interrupt(farmer->interrupt_context))
        return farm_fail(err, FARM_EINTERRUPTED, "the wait was interrupted");
    return farmer_check_usable(farmer, err);
}

static enum farm_status await_search(struct farmer *farmer, mono_ms deadline,
                                     struct farm_error *err)
{
    enum farm_status status = FARM_OK;

    while (status == FARM_OK) {
        farmer_lock(farmer);
        mono_ms until = clock_min(farmer->search.pending_until, deadline);
        farmer_unlock(farmer);
        if (clock_now() >= until)
            break;
        poll(NULL, 0, SEARCH_SLICE_MS);
        status = check_wanted(farmer, err);
    }
    return status;
}

static enum farm_status begin_dialogue(struct dialogue *dialogue, struct farm_error *err)
{
    INVARIANT(dialogue->farm);
    dialogue->row =
        json_pack("{so sn}", "farm", document_text(span_of_text(dialogue->farm->name)), "error");
    dialogue->connection =
        connection_open(dialogue->farm); /* An idle one may have died unnoticed. */
    return dialogue->row && dialogue->connection ? FARM_OK : farm_out_of_memory(err);
}

enum farm_status fanout_init(struct fanout *fanout, struct farmer *farmer, const char *name,
                             mono_ms patience, struct farm_error *err)
{
    enum farm_status status = await_search(farmer, clock_now() + patience, err);

    *fanout = (struct fanout){.farmer = farmer};
    if (status != FARM_OK)
        return status;
    if (!gather_listed(fanout))
        return farm_out_of_memory(err);
    if (!fanout->count && !fanout->more_may_come)
        return farm_fail(err, FARM_ECONFIG, "the farm list is empty");

    if (name)
        status = keep_only(fanout, name, err);
    for (size_t i = 0; status == FARM_OK && i < fanout->count; i++)
        status = begin_dialogue(&fanout->dialogues[i], err);
    return status;
}

void fanout_free(struct fanout *fanout)
{
    for (size_t i = 0; i < fanout->count; i++) {
        connection_close(&fanout->dialogues[i].connection);
        json_decref(fanout->dialogues[i].row);
    }
    free(fanout->dialogues);
    buffer_free(&fanout->gaps);
}

struct buffer *dialogue_ask(struct dialogue *dialogue, const char *method, size_t params)
{
    dialogue->request = connection_request(dialogue->connection, method, params);
    dialogue->sent = false;
    dialogue->send_at = 0;
    return &dialogue->connection->stream.out;
}

enum farm_status dialogue_check(struct dialogue *dialogue, const struct rpc_message *answer)
{
    if (!wire_is_nil(answer->error))
        return rpc_read_error(answer->error, &dialogue->failure);
    if (wire_type_of(answer->result) != WIRE_MAP || answer->result.size > LARGEST_ANSWER)
        return farm_fail(&dialogue->failure, FARM_EPROTOCOL, "its answer makes no sense");
    return FARM_OK;
}

enum farm_status dialogue_take(struct dialogue *dialogue, const struct rpc_message *answer)
{
    enum farm_status status = dialogue_check(dialogue, answer);

    if (status != FARM_OK)
        return status;
    json_t *result = document_from_wire(answer->result);
    json_object_update_missing(dialogue->row, result);
    json_decref(result);
    return FARM_OK;
}

static bool is_holding_back(const struct dialogue *dialogue)
{
    return dialogue->request && !dialogue->sent;
}

static enum farm_status listen_to(struct dialogue *dialogue, const struct poll_set *watch,
                                  mono_ms patience, dialogue_step *converse, void *context)
{
    struct rpc_message answer = {0};
    enum farm_status status =
        connection_advance(dialogue->connection, watch, clock_now(), &dialogue->failure);
    bool begun = dialogue->request != 0;

    if (status != FARM_OK || dialogue->connection->state != CONNECTION_READY)
        return status;
    while (begun && answer.id != dialogue->request) {
        status = connection_next_reply(dialogue->connection, &answer, &dialogue->failure);
        if (status != FARM_OK || !answer.id)
            return status;
    }
    dialogue->turn += begun;
    dialogue->request = 0;
    dialogue->patience = patience;
    return converse(context, dialogue, begun ? &answer : NULL);
}

static enum farm_status speak_to(struct dialogue *dialogue)
{
    mono_ms now = clock_now();

    if (!is_holding_back(dialogue)) {
        if (now < dialogue->asked_at + dialogue->patience)
            return FARM_OK;
        return farm_fail(&dialogue->failure, FARM_ETIMEOUT, "no answer within %g s",
                         clock_to_seconds(dialogue->patience));
    }
    if (now < dialogue->send_at)
        return FARM_OK;
    dialogue->sent = true;
    dialogue->asked_at = now;
    dialogue->asked_us = clock_us();
    return connection_send(dialogue->connection, &dialogue->failure);
}

static void advance(struct dialogue *dialogue, const struct poll_set *watch, mono_ms patience,
                    dialogue_step *converse, void *context)
{
    enum farm_status status = is_holding_back(dialogue)
                                  ? FARM_OK
                                  : listen_to(dialogue, watch, patience, converse, context);
    bool finished = dialogue->connection->state == CONNECTION_READY && !dialogue->request;

    if (status == FARM_OK && !finished)
        status = speak_to(dialogue);
    dialogue->failure.status = status;
    dialogue->reached = dialogue->connection->state;
    dialogue->was_refused = dialogue->connection->was_refused;
    if (status != FARM_OK || finished)
        connection_close(&dialogue->connection);
}

/* False if every inquiry is over. */
static bool watch_all(struct fanout *fanout, struct poll_set *watch)
{
    bool any = false;

    for (size_t i = 0; i < fanout->count; i++) {
        struct dialogue *dialogue = &fanout->dialogues[i];
        if (!dialogue->connection)
            continue;
        any = true;
        if (is_holding_back(dialogue)) {
            watch_until(watch, dialogue->send_at);
        } else {
            connection_watch(dialogue->connection, watch);
            watch_until(watch, dialogue->asked_at + dialogue->patience);
        }
    }
    return any;
}

enum farm_status fanout_run(struct fanout *fanout, mono_ms patience, dialogue_step *converse,
                            void *context, struct farm_error *err)
{
    struct farmer *farmer = fanout->farmer;
    struct poll_set watch = {0};
    enum farm_status status = FARM_OK;
    mono_ms look_up_at = clock_now() + SLICE_MS;

    for (size_t i = 0; i < fanout->count; i++) {
        fanout->dialogues[i].asked_at = clock_now();
        fanout->dialogues[i].patience = patience;
    }
    while (status == FARM_OK) {
        watch_begin(&watch, look_up_at);
        if (!watch_all(fanout, &watch))
            break;
        bool signalled = !watch_wait(&watch);
        for (size_t i = 0; i < fanout->count; i++) {
            if (fanout->dialogues[i].connection)
                advance(&fanout->dialogues[i], &watch, patience, converse, context);
        }
        if (!signalled && clock_now() < look_up_at)
            continue;
        look_up_at = clock_now() + SLICE_MS;
        status = check_wanted(farmer, err);
    }
    watch_free(&watch);
    return status;
}
