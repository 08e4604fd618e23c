#include "farmer/admin/fanout.h"

#include "common/base/quote.h"
#include "common/config/suggest.h"
#include "farmer/net/context.h"

#define SLICE_MS 100
#define SEARCH_SLICE_MS 10
#define LARGEST_ANSWER ((size_t)32 << 20)

static bool gather_listed(struct canvass *canvass)
{
    struct farmer *farmer = canvass->farmer;
    size_t count = 0;

    farmer_lock(farmer);
    struct inquiry *inquiries = calloc(farmer->site_count + 1, sizeof *inquiries);
    for (size_t i = 0; inquiries && i < farmer->site_count; i++) {
        if (farmer->sites[i]->listed)
            inquiries[count++].site = farmer->sites[i];
    }
    canvass->more_may_come = farmer->search.goes_on;
    buffer_assign(&canvass->gaps, buffer_span(&farmer->search.gaps));
    farmer_unlock(farmer);
    canvass->inquiries = inquiries;
    canvass->count = count;
    return inquiries != NULL;
}

static enum farm_status refuse_name(const struct canvass *canvass, const char *name,
                                    struct farm_error *err)
{
    const char **names = (const char **)calloc(canvass->count + 1, sizeof *names);

    if (!names)
        return farm_out_of_memory(err);
    for (size_t i = 0; i < canvass->count; i++) {
        const struct site *site = canvass->inquiries[i].site;
        names[i] = address_names_port(name) ? site->name : site->address.host;
    }
    const char *nearest = suggest_nearest(name, names, canvass->count);
    free((void *)names);
    if (nearest)
        return farm_fail(err, FARM_EINVAL, "the list has no farm %s; did you mean \"%s\"?",
                         quote(name).text, nearest);
    return farm_fail(err, FARM_EINVAL, "the list has no farm %s", quote(name).text);
}

/* A port of 0 is any. */
static bool is_at(const struct site *site, struct span addresses)
{
    const struct address *wanted = (const struct address *)addresses.data;

    for (size_t i = 0; wanted && i < addresses.size / sizeof *wanted; i++) {
        if (strcmp(site->address.host, wanted[i].host) == 0 &&
            (!wanted[i].port || site->address.port == wanted[i].port))
            return true;
    }
    return false;
}

/* Leaves `*found` alone if none is there. */
static enum farm_status find_listed(const struct canvass *canvass, const char *name,
                                    struct span addresses, struct site **found,
                                    struct farm_error *err)
{
    for (size_t i = 0; i < canvass->count; i++) {
        struct site *site = canvass->inquiries[i].site;
        if (!is_at(site, addresses))
            continue;
        if (*found)
            return farm_fail(err, FARM_EINVAL, "%s could be %s or %s: give its port",
                             quote(name).text, (*found)->name, site->name);
        *found = site;
    }
    return FARM_OK;
}

/* Farms that were found are known by number, while people know their hosts by name. And one that
 * has dropped out, as it does to restart, can still be asked after. */
static enum farm_status find_discovered(const struct canvass *canvass, const char *name,
                                        const struct address *wanted, struct site **found,
                                        struct farm_error *err)
{
    struct buffer addresses = {0};
    struct site *site;

    (void)!lookup_every(wanted, FARMLIST_MAX_FARMS, &addresses, NULL);
    buffer_append(&addresses, wanted, sizeof *wanted);
    enum farm_status status = find_listed(canvass, name, buffer_span(&addresses), found, err);
    bool is_listed = *found != NULL;
    for (size_t i = 0; !is_listed && (site = farmer_site_at(canvass->farmer, i)); i++)
        *found = is_at(site, buffer_span(&addresses)) ? site : *found;
    buffer_free(&addresses);
    return status;
}

/* A name without a port will do where only one farm is on that host. */
static enum farm_status keep_only(struct canvass *canvass, const char *name, struct farm_error *err)
{
    struct address wanted;
    struct site *found = NULL;

    if (address_parse(name, false, &wanted, err) != FARM_OK)
        return refuse_name(canvass, name, err);
    if (!address_names_port(name))
        wanted.port = 0;
    enum farm_status status = find_listed(
        canvass, name, (struct span){(const uint8_t *)&wanted, sizeof wanted}, &found, err);
    if (!found && canvass->more_may_come)
        status = find_discovered(canvass, name, &wanted, &found, err);
    if (status != FARM_OK)
        return status;
    if (!found)
        return refuse_name(canvass, name, err);
    canvass->inquiries[0].site = found;
    canvass->count = 1;
    canvass->gaps.size = 0;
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

static enum farm_status begin_inquiry(struct inquiry *inquiry, struct farm_error *err)
{
    INVARIANT(inquiry->site);
    inquiry->row =
        json_pack("{so sn}", "farm", document_text(span_of_text(inquiry->site->name)), "error");
    inquiry->link = link_new(inquiry->site); /* An idle one may have died unnoticed. */
    return inquiry->row && inquiry->link ? FARM_OK : farm_out_of_memory(err);
}

enum farm_status canvass_init(struct canvass *canvass, struct farmer *farmer, const char *name,
                              mono_ms patience, struct farm_error *err)
{
    enum farm_status status = await_search(farmer, clock_now() + patience, err);

    *canvass = (struct canvass){.farmer = farmer};
    if (status != FARM_OK)
        return status;
    if (!gather_listed(canvass))
        return farm_out_of_memory(err);
    if (!canvass->count && !canvass->more_may_come)
        return farm_fail(err, FARM_ECONFIG, "the farm list is empty");

    if (name)
        status = keep_only(canvass, name, err);
    for (size_t i = 0; status == FARM_OK && i < canvass->count; i++)
        status = begin_inquiry(&canvass->inquiries[i], err);
    return status;
}

void canvass_free(struct canvass *canvass)
{
    for (size_t i = 0; i < canvass->count; i++) {
        link_close(&canvass->inquiries[i].link);
        json_decref(canvass->inquiries[i].row);
    }
    free(canvass->inquiries);
    buffer_free(&canvass->gaps);
}

struct buffer *inquiry_ask(struct inquiry *inquiry, const char *method, size_t params)
{
    inquiry->request = link_request(inquiry->link, method, params);
    inquiry->sent = false;
    inquiry->send_at = 0;
    return &inquiry->link->stream.out;
}

enum farm_status inquiry_check(struct inquiry *inquiry, const struct rpc_message *answer)
{
    if (!wire_is_nil(answer->error))
        return rpc_read_error(answer->error, &inquiry->failure);
    if (wire_type_of(answer->result) != WIRE_MAP || answer->result.size > LARGEST_ANSWER)
        return farm_fail(&inquiry->failure, FARM_EPROTOCOL, "its answer makes no sense");
    return FARM_OK;
}

enum farm_status inquiry_take(struct inquiry *inquiry, const struct rpc_message *answer)
{
    enum farm_status status = inquiry_check(inquiry, answer);

    if (status != FARM_OK)
        return status;
    json_t *result = document_from_wire(answer->result);
    json_object_update_missing(inquiry->row, result);
    json_decref(result);
    return FARM_OK;
}

static bool is_holding_back(const struct inquiry *inquiry)
{
    return inquiry->request && !inquiry->sent;
}

static enum farm_status listen_to(struct inquiry *inquiry, const struct watch *watch,
                                  mono_ms patience, dialogue *converse, void *context)
{
    struct rpc_message answer = {0};
    enum farm_status status = link_advance(inquiry->link, watch, clock_now(), &inquiry->failure);
    bool begun = inquiry->request != 0;

    if (status != FARM_OK || inquiry->link->state != LINK_READY)
        return status;
    while (begun && answer.id != inquiry->request) {
        status = link_next_reply(inquiry->link, &answer, &inquiry->failure);
        if (status != FARM_OK || !answer.id)
            return status;
    }
    inquiry->turn += begun;
    inquiry->request = 0;
    inquiry->patience = patience;
    return converse(context, inquiry, begun ? &answer : NULL);
}

static enum farm_status speak_to(struct inquiry *inquiry)
{
    mono_ms now = clock_now();

    if (!is_holding_back(inquiry)) {
        if (now < inquiry->asked_at + inquiry->patience)
            return FARM_OK;
        return farm_fail(&inquiry->failure, FARM_ETIMEOUT, "no answer within %g s",
                         clock_to_seconds(inquiry->patience));
    }
    if (now < inquiry->send_at)
        return FARM_OK;
    inquiry->sent = true;
    inquiry->asked_at = now;
    inquiry->asked_us = clock_us();
    return link_flush(inquiry->link, &inquiry->failure);
}

static void advance(struct inquiry *inquiry, const struct watch *watch, mono_ms patience,
                    dialogue *converse, void *context)
{
    enum farm_status status =
        is_holding_back(inquiry) ? FARM_OK : listen_to(inquiry, watch, patience, converse, context);
    bool finished = inquiry->link->state == LINK_READY && !inquiry->request;

    if (status == FARM_OK && !finished)
        status = speak_to(inquiry);
    inquiry->failure.status = status;
    inquiry->reached = inquiry->link->state;
    inquiry->was_refused = inquiry->link->was_refused;
    if (status != FARM_OK || finished)
        link_close(&inquiry->link);
}

/* False if every inquiry is over. */
static bool watch_all(struct canvass *canvass, struct watch *watch)
{
    bool any = false;

    for (size_t i = 0; i < canvass->count; i++) {
        struct inquiry *inquiry = &canvass->inquiries[i];
        if (!inquiry->link)
            continue;
        any = true;
        if (is_holding_back(inquiry)) {
            watch_until(watch, inquiry->send_at);
        } else {
            link_watch(inquiry->link, watch);
            watch_until(watch, inquiry->asked_at + inquiry->patience);
        }
    }
    return any;
}

enum farm_status canvass_run(struct canvass *canvass, mono_ms patience, dialogue *converse,
                             void *context, struct farm_error *err)
{
    struct farmer *farmer = canvass->farmer;
    struct watch watch = {0};
    enum farm_status status = FARM_OK;
    mono_ms look_up_at = clock_now() + SLICE_MS;

    for (size_t i = 0; i < canvass->count; i++) {
        canvass->inquiries[i].asked_at = clock_now();
        canvass->inquiries[i].patience = patience;
    }
    while (status == FARM_OK) {
        watch_begin(&watch, look_up_at);
        if (!watch_all(canvass, &watch))
            break;
        bool signalled = !watch_wait(&watch);
        for (size_t i = 0; i < canvass->count; i++) {
            if (canvass->inquiries[i].link)
                advance(&canvass->inquiries[i], &watch, patience, converse, context);
        }
        if (!signalled && clock_now() < look_up_at)
            continue;
        look_up_at = clock_now() + SLICE_MS;
        status = check_wanted(farmer, err);
    }
    watch_free(&watch);
    return status;
}
