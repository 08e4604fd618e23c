#include "farmer/net/remote_farm.h"

#include <stdio.h>

#include "common/base/random.h"
#include "common/msgpack/writer.h"
#include "farmer/net/connection.h"
#include "farmer/net/context.h"

/* So that a release_batch fits the smallest message limit that a farm can have. */
#define MOST_IDS_AT_ONCE 1536
#define MOST_TOKENS_AT_ONCE 128

struct site *site_new(struct farmer *farmer, const struct address *address)
{
    struct site *site = calloc(1, sizeof *site);
    if (!site)
        return NULL;
    site->farmer = farmer;
    site->address = *address;
    address_format(address, site->name);
    site->facts.ttl = FALLBACK_TTL;
    site->duty.silent_since = NEVER;
    random_id(&site->token);
    list_init(&site->idle_links);
    return site;
}

void site_free(struct site *site)
{
    link_close_idle(site);
    lookup_free(site->lookup);
    key_wipe(&site->key);
    free(site->key_file);
    buffer_free(&site->releases);
    buffer_free(&site->cancels);
    free(site);
}

enum farm_status site_find_endpoints(struct site *site, struct endpoints *out,
                                     struct farm_error *err)
{
    enum farm_status status = FARM_OK;

    farmer_lock(site->farmer);
    if (!site->is_private && (site->endpoints_stale || !site->endpoints.count)) {
        if (!site->lookup)
            site->lookup = lookup_start(&site->address);
        status = site->lookup ? lookup_result(site->lookup, &site->endpoints, err)
                              : farm_fail(err, FARM_ESYSTEM, "cannot start to look up its name");
        if (status != FARM_EBUSY) {
            lookup_free(site->lookup);
            site->lookup = NULL;
            site->endpoints_stale = false;
        }
    }
    *out = site->endpoints;
    farmer_unlock(site->farmer);
    return out->count ? FARM_OK : status;
}

void site_doubt_endpoints(struct site *site)
{
    farmer_lock(site->farmer);
    site->endpoints_stale = true;
    farmer_unlock(site->farmer);
}

enum farm_status site_find_key(struct site *site, struct key *key, bool *has_key,
                               struct farm_error *err)
{
    farmer_lock(site->farmer);
    *has_key = site->key_file != NULL;
    char *path = site->key_file ? strdup(site->key_file) : NULL;
    farmer_unlock(site->farmer);
    if (!*has_key)
        return FARM_OK;

    enum farm_status status = path ? key_load(path, key, err) : farm_out_of_memory(err);
    free(path);
    farmer_lock(site->farmer);
    if (status == FARM_OK)
        site->key = *key;
    else if (site->has_key)
        *key = site->key;
    site->has_key |= status == FARM_OK;
    status = site->has_key ? FARM_OK : status;
    farmer_unlock(site->farmer);
    return status;
}

unsigned site_token(struct site *site, struct id *token)
{
    farmer_lock(site->farmer);
    unsigned epoch = site->epoch;
    *token = site->token;
    farmer_unlock(site->farmer);
    return epoch;
}

/* Called with the lock held, and drops it. */
static void end_epoch_and_unlock(struct site *site, const char *cause)
{
    size_t held = site->held;

    (void)snprintf(site->loss, sizeof site->loss, "%.255s", cause);
    site->held = 0;
    buffer_clear(&site->releases);
    buffer_clear(&site->cancels);
    site->draining = false;
    site->epoch++;
    site->farmer->drain_version++;
    farmer_unlock(site->farmer);
    link_close_idle(site);
    if (held)
        farmer_log(site->farmer, FARMER_LOG_WARNING, "%s is lost, with %zu leases: %s", site->name,
                   held, cause);
}

void site_greeted(struct site *site, const struct farm_facts *facts, unsigned *epoch)
{
    farmer_lock(site->farmer);
    bool known = site->facts.boot.text[0] != '\0';
    bool same = strcmp(site->facts.boot.text, facts->boot.text) == 0;
    bool current = *epoch == site->epoch;

    if (current)
        site->facts = *facts;
    if (current && known && !same) {
        ++*epoch;
        end_epoch_and_unlock(site, "the farm has restarted");
    } else {
        farmer_unlock(site->farmer);
    }
}

void site_set_draining(struct site *site, bool draining)
{
    if (atomic_exchange(&site->draining, draining) == draining)
        return;
    site->farmer->drain_version++;
    farmer_log(site->farmer, FARMER_LOG_INFO, "%s is %s", site->name,
               draining ? "draining" : "serving again");
}

void site_lose(struct site *site, unsigned epoch, const char *cause)
{
    farmer_lock(site->farmer);
    if (epoch != site->epoch || !site->facts.boot.text[0]) {
        farmer_unlock(site->farmer);
        return;
    }
    /* Under the old token, later heartbeats would keep the abandoned leases alive. */
    random_id(&site->token);
    site->facts.boot.text[0] = '\0';
    end_epoch_and_unlock(site, cause);
}

void site_describe_loss(struct site *site, struct buffer *out)
{
    farmer_lock(site->farmer);
    buffer_printf(out, "%s", site->loss);
    farmer_unlock(site->farmer);
}

static size_t allowance(const struct site *site)
{
    return site->listed ? site->capacity - size_min(site->capacity, site->held) : 0;
}

size_t site_allowance(struct site *site)
{
    farmer_lock(site->farmer);
    size_t count = allowance(site);
    farmer_unlock(site->farmer);
    return count;
}

bool site_hold(struct site *site, unsigned epoch, size_t count)
{
    farmer_lock(site->farmer);
    bool allowed = epoch == site->epoch && count <= allowance(site);
    bool first = allowed && !site->held;
    site->held += allowed ? count : 0;
    farmer_unlock(site->farmer);
    if (first)
        farmer_wake_keeper(site->farmer);
    return allowed;
}

static void let_go(struct site *site, unsigned epoch, size_t count, struct buffer *queue,
                   const struct id *id)
{
    farmer_lock(site->farmer);
    if (epoch == site->epoch) {
        site->held -= count;
        buffer_append(queue, id, sizeof *id);
    }
    farmer_unlock(site->farmer);
}

void site_cancel(struct site *site, unsigned epoch, size_t count, const struct id *token)
{
    let_go(site, epoch, count, &site->cancels, token);
    farmer_wake_keeper(site->farmer);
}

void site_release(struct site *site, unsigned epoch, const struct id *lease)
{
    let_go(site, epoch, 1, &site->releases, lease);
}

static void pack_ids(struct buffer *out, const struct buffer *queue, size_t count)
{
    pack_array(out, count);
    for (size_t i = 0; i < count; i++)
        pack_text(out, ((const struct id *)queue->data)[i].text);
}

bool site_pack_releases(struct site *site, struct buffer *out, size_t *ids, size_t *tokens)
{
    farmer_lock(site->farmer);
    *ids = size_min(site->releases.size / sizeof(struct id), MOST_IDS_AT_ONCE);
    *tokens = size_min(site->cancels.size / sizeof(struct id), MOST_TOKENS_AT_ONCE);
    if (*ids || *tokens) {
        pack_ids(out, &site->releases, *ids);
        pack_ids(out, &site->cancels, *tokens);
    }
    farmer_unlock(site->farmer);
    return *ids || *tokens;
}

void site_releases_done(struct site *site, unsigned epoch, size_t ids, size_t tokens)
{
    farmer_lock(site->farmer);
    if (epoch == site->epoch) {
        buffer_drop_front(&site->releases, ids * sizeof(struct id));
        buffer_drop_front(&site->cancels, tokens * sizeof(struct id));
    }
    farmer_unlock(site->farmer);
}

void site_judge(struct site *site, enum site_verdict verdict)
{
    farmer_lock(site->farmer);
    if (verdict == SITE_SERVED)
        backoff_note_success(&site->backoff);
    else if (verdict == SITE_FULL)
        backoff_note_full(&site->backoff);
    else
        backoff_note_failure(&site->backoff, &site->farmer->random_state);
    farmer_unlock(site->farmer);
}
