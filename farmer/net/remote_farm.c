#include "farmer/net/remote_farm.h"

#include <stdio.h>

#include "common/base/random.h"
#include "common/msgpack/writer.h"
#include "farmer/net/context.h"
#include "farmer/net/key_file.h"

/* So that a release_batch fits the smallest message limit that a farm can have. */
#define MOST_IDS_AT_ONCE 1536
#define MOST_TOKENS_AT_ONCE 128

struct remote_farm *remote_farm_new(struct farmer *farmer, const struct address *address)
{
    struct remote_farm *farm = calloc(1, sizeof *farm);
    if (!farm)
        return NULL;
    farm->farmer = farmer;
    farm->address = *address;
    address_format(address, farm->name);
    farm->facts.ttl = FALLBACK_TTL;
    random_id(&farm->token);
    notice_init(&farm->epoch_ended);
    list_init(&farm->channels);
    list_init(&farm->changed_link);
    return farm;
}

void remote_farm_free(struct remote_farm *farm)
{
    job_drop(farm->lookup);
    key_file_drop(farm->key_file);
    notice_free(&farm->epoch_ended);
    buffer_free(&farm->abandoned);
    buffer_free(&farm->releases);
    buffer_free(&farm->cancels);
    free(farm);
}

bool remote_farm_is_listed(struct remote_farm *farm)
{
    farmer_lock(farm->farmer);
    bool listed = farm->listed;
    farmer_unlock(farm->farmer);
    return listed;
}

/* With the lock held. A look-up that fails leaves the endpoints that there were. */
static enum farm_status refresh_endpoints(struct remote_farm *farm, struct farm_error *err)
{
    enum farm_status status = FARM_OK;
    struct endpoints numeric;

    if (!farm->lookup && resolver_parse(&farm->address, &numeric))
        farm->endpoints = numeric;
    else if (farm->lookup ||
             (farm->lookup = resolver_start(&farm->address, &farm->farmer->job_done)))
        status = resolver_result(farm->lookup, &farm->endpoints, err);
    else
        status = farm_fail(err, FARM_ESYSTEM, "cannot start to look up its name");
    if (status != FARM_EBUSY) {
        job_drop(farm->lookup);
        farm->lookup = NULL;
        farm->endpoints_stale = false;
    }
    return status;
}

enum farm_status remote_farm_find_endpoints(struct remote_farm *farm, struct endpoints *out,
                                            struct farm_error *err)
{
    enum farm_status status = FARM_OK;

    farmer_lock(farm->farmer);
    if (!remote_farm_has_unix_socket(farm) && (farm->endpoints_stale || !farm->endpoints.count))
        status = refresh_endpoints(farm, err);
    *out = farm->endpoints;
    farmer_unlock(farm->farmer);
    return out->count ? FARM_OK : status;
}

void remote_farm_doubt_endpoints(struct remote_farm *farm)
{
    farmer_lock(farm->farmer);
    farm->endpoints_stale = true;
    farmer_unlock(farm->farmer);
}

enum farm_status remote_farm_find_key(struct remote_farm *farm, uint64_t *read, struct key *key,
                                      bool *has_key, struct farm_error *err)
{
    farmer_lock(farm->farmer);
    *has_key = farm->key_file != NULL;
    enum farm_status status = *has_key ? key_file_get(farm->key_file, read, key, err) : FARM_OK;
    farmer_unlock(farm->farmer);
    return status;
}

/* With the lock held. */
static void note_holdings_changed(struct remote_farm *farm)
{
    if (list_is_empty(&farm->changed_link))
        list_append(&farm->farmer->changed_farms, &remote_farm_retain(farm)->changed_link);
}

struct remote_farm *remote_farm_next_changed(struct farmer *farmer)
{
    farmer_lock(farmer);
    struct list *node = list_shift(&farmer->changed_farms);
    farmer_unlock(farmer);
    return node ? list_item(node, struct remote_farm, changed_link) : NULL;
}

/* With the lock held. */
static void stop_holding(struct remote_farm *farm, size_t count)
{
    farm->held -= count;
    note_holdings_changed(farm);
    if (count && farm->capacity != FARMLIST_UNLIMITED)
        notice_post(&farm->farmer->allowance_grown);
}

unsigned remote_farm_token(struct remote_farm *farm, struct id *token)
{
    farmer_lock(farm->farmer);
    unsigned epoch = farm->epoch;
    *token = farm->token;
    farmer_unlock(farm->farmer);
    return epoch;
}

/* Called with the lock held, and drops it. */
static void end_epoch_and_unlock(struct remote_farm *farm, const char *cause)
{
    size_t held = farm->held;

    (void)snprintf(farm->loss, sizeof farm->loss, "%.255s", cause);
    stop_holding(farm, held);
    buffer_clear(&farm->releases);
    buffer_clear(&farm->cancels);
    farm->draining = false;
    farm->epoch++;
    farm->farmer->drain_version++;
    farmer_unlock(farm->farmer);
    notice_post(&farm->epoch_ended);
    notice_post(&farm->farmer->drain_changed);
    farmer_wake_heartbeat(farm->farmer);
    if (held)
        farmer_log(farm->farmer, FARMER_LOG_WARNING, "%s is lost, with %zu leases: %s", farm->name,
                   held, cause);
}

void remote_farm_greeted(struct remote_farm *farm, const struct farm_facts *facts, unsigned *epoch)
{
    farmer_lock(farm->farmer);
    bool known = farm->facts.boot.text[0] != '\0';
    bool same = strcmp(farm->facts.boot.text, facts->boot.text) == 0;
    bool current = *epoch == farm->epoch;

    farm->has_answered = true;
    if (current)
        farm->facts = *facts;
    if (current && known && !same) {
        ++*epoch;
        end_epoch_and_unlock(farm, "the farm has restarted");
    } else {
        farmer_unlock(farm->farmer);
    }
}

void remote_farm_set_draining(struct remote_farm *farm, bool draining)
{
    if (atomic_exchange(&farm->draining, draining) == draining)
        return;
    farm->farmer->drain_version++;
    notice_post(&farm->farmer->drain_changed);
    farmer_log(farm->farmer, FARMER_LOG_INFO, "%s is %s", farm->name,
               draining ? "draining" : "serving again");
}

void remote_farm_lose(struct remote_farm *farm, unsigned epoch, const char *cause)
{
    farmer_lock(farm->farmer);
    if (epoch != farm->epoch || !farm->facts.boot.text[0]) {
        farmer_unlock(farm->farmer);
        return;
    }
    if (farm->facts.ttl >= NEVER)
        buffer_append(&farm->abandoned, &farm->token, sizeof farm->token);
    /* Under the old token, later heartbeats would keep the abandoned leases alive. */
    random_id(&farm->token);
    farm->facts.boot.text[0] = '\0';
    end_epoch_and_unlock(farm, cause);
}

void remote_farm_forget_abandoned(struct remote_farm *farm)
{
    farmer_lock(farm->farmer);
    buffer_drop_front(&farm->abandoned, sizeof(struct id));
    farmer_unlock(farm->farmer);
}

void remote_farm_describe_loss(struct remote_farm *farm, struct buffer *out)
{
    farmer_lock(farm->farmer);
    buffer_printf(out, "%s", farm->loss);
    farmer_unlock(farm->farmer);
}

static size_t allowance(const struct remote_farm *farm)
{
    return farm->listed ? farm->capacity - size_min(farm->capacity, farm->held) : 0;
}

size_t remote_farm_allowance(struct remote_farm *farm)
{
    farmer_lock(farm->farmer);
    size_t count = allowance(farm);
    farmer_unlock(farm->farmer);
    return count;
}

bool remote_farm_hold(struct remote_farm *farm, unsigned epoch, size_t count)
{
    farmer_lock(farm->farmer);
    bool allowed = epoch == farm->epoch && count <= allowance(farm);
    bool first = allowed && !farm->held;
    farm->held += allowed ? count : 0;
    if (first)
        note_holdings_changed(farm);
    farmer_unlock(farm->farmer);
    if (first)
        farmer_wake_heartbeat(farm->farmer);
    return allowed;
}

static void let_go(struct remote_farm *farm, unsigned epoch, size_t count, struct buffer *queue,
                   const struct id *id)
{
    farmer_lock(farm->farmer);
    if (epoch == farm->epoch) {
        stop_holding(farm, count);
        buffer_append(queue, id, sizeof *id);
    }
    farmer_unlock(farm->farmer);
}

void remote_farm_cancel(struct remote_farm *farm, unsigned epoch, size_t count,
                        const struct id *token)
{
    let_go(farm, epoch, count, &farm->cancels, token);
    farmer_wake_heartbeat(farm->farmer);
}

void remote_farm_release(struct remote_farm *farm, unsigned epoch, const struct id *lease)
{
    let_go(farm, epoch, 1, &farm->releases, lease);
}

static void pack_ids(struct buffer *out, const struct buffer *queue, size_t count)
{
    pack_array(out, count);
    for (size_t i = 0; i < count; i++)
        pack_text(out, ((const struct id *)queue->data)[i].text);
}

bool remote_farm_pack_releases(struct remote_farm *farm, struct buffer *out, size_t *ids,
                               size_t *tokens)
{
    farmer_lock(farm->farmer);
    *ids = size_min(farm->releases.size / sizeof(struct id), MOST_IDS_AT_ONCE);
    *tokens = size_min(farm->cancels.size / sizeof(struct id), MOST_TOKENS_AT_ONCE);
    if (*ids || *tokens) {
        pack_ids(out, &farm->releases, *ids);
        pack_ids(out, &farm->cancels, *tokens);
    }
    farmer_unlock(farm->farmer);
    return *ids || *tokens;
}

void remote_farm_releases_done(struct remote_farm *farm, unsigned epoch, size_t ids, size_t tokens)
{
    farmer_lock(farm->farmer);
    if (epoch == farm->epoch) {
        buffer_drop_front(&farm->releases, ids * sizeof(struct id));
        buffer_drop_front(&farm->cancels, tokens * sizeof(struct id));
    }
    farmer_unlock(farm->farmer);
}

void remote_farm_judge(struct remote_farm *farm, enum remote_farm_verdict verdict)
{
    farmer_lock(farm->farmer);
    if (verdict == REMOTE_FARM_SERVED)
        backoff_note_success(&farm->backoff);
    else if (verdict == REMOTE_FARM_FULL)
        backoff_note_full(&farm->backoff);
    else
        backoff_note_failure(&farm->backoff, &farm->farmer->random_state);
    farmer_unlock(farm->farmer);
}
