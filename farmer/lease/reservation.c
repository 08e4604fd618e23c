#include "farmer/lease/reservation.h"

#include "common/msgpack/writer.h"
#include "farmer/net/context.h"

#define FIRST_RETRY_MS 100
#define LONGEST_RETRY_MS 1000
/* Whatever refused may be restarted, or make way for another farm. */
#define REFUSAL_RETRY_MS 2000
#define LONGEST_WATCH_MS 10000

static void judge(struct bid *bid, enum site_verdict verdict)
{
    if (!bid->judged || verdict == SITE_SERVED)
        site_judge(bid->site, verdict);
    bid->judged = true;
}

void bid_refuse(struct bid *bid, enum farm_status status, const char *why)
{
    bid->state = BID_REFUSED;
    bid->status = status;
    bid->granted = bid->request = 0;
    bid->deadline = NEVER;
    buffer_assign(&bid->said, span_of_text(why));
}

static bool may_pass(enum farm_status status)
{
    return status == FARM_EUNREACHABLE || status == FARM_ELOST || status == FARM_ELIMIT ||
           status == FARM_ESYSTEM || status == FARM_EPROTOCOL;
}

enum bid_state bid_verdict(const struct bid *bid)
{
    if (bid->state != BID_ASKING || !bid->failures)
        return bid->state;
    return may_pass(bid->status) ? BID_DOWN : BID_REFUSED;
}

static void undo_commit(struct bid *bid)
{
    if (bid->state == BID_COMMITTING || bid->state == BID_COMMITTED)
        site_cancel(bid->site, bid->epoch, bid->share, &bid->token);
}

static void fail(struct bid *bid, const struct farm_error *err, mono_ms now)
{
    undo_commit(bid);
    link_close(&bid->link);
    /* A link that lay idle may have been closed long ago, which says nothing about the farm. */
    if (err->status == FARM_ELOST && !bid->redialled) {
        bid->redialled = true;
        link_close_idle(bid->site);
        bid_ask(bid, now);
        return;
    }
    if (!bid->failures)
        farmer_log(bid->site->farmer, FARMER_LOG_DEBUG, "%s: %s", bid->site->name, err->message);
    if (err->status != FARM_ENOENV) /* It may be the best farm for another env. */
        judge(bid, SITE_FAILED);
    bid_refuse(bid, err->status, err->message);
    bid->failures++;
    bid->deadline = now + REFUSAL_RETRY_MS;
    if (may_pass(err->status)) {
        bid->state = BID_DOWN;
        bid->deadline = now + clock_min(FIRST_RETRY_MS * (mono_ms)bid->failures, LONGEST_RETRY_MS);
    }
}

void bid_ask(struct bid *bid, mono_ms now)
{
    bid->link = link_take(bid->site);
    bid->state = BID_ASKING;
    bid->granted = bid->request = 0;
    bid->asked_at = now;
    if (!bid->link)
        bid_refuse(bid, FARM_ENOMEM, "out of memory");
}

void bid_watch(struct bid *bid, struct watch *watch)
{
    if (bid->link)
        link_watch(bid->link, watch);
    if (bid->request || bid->state >= BID_DOWN)
        watch_until(watch, bid->deadline);
}

static enum farm_status take_grant(struct bid *bid, struct span answer, struct farm_error *err)
{
    if (!wire_uint(wire_get(answer, "capacity"), 0))
        return farm_fail(err, FARM_EPROTOCOL, "its answer to a reserve makes no sense");
    bid->state = BID_ANSWERED;
    bid->failures = 0;
    bid->redialled = false;
    bid->granted = size_min(wire_uint(wire_get(answer, "granted"), 0), bid->want);
    bid->unleased = size_min(wire_uint(wire_get(answer, "unleased"), 0), UINT32_MAX);
    bid->most = size_min(wire_uint(wire_get(answer, "most"), 0), UINT32_MAX);
    bid->cpus = size_min(wire_uint(wire_get(answer, "cpus"), 1), UINT32_MAX);
    bid->draining = wire_is_true(wire_get(answer, "draining"));
    bid->held = wire_uint(wire_get(answer, "held"), 0);
    bid->capacity = wire_uint(wire_get(answer, "capacity"), 0);
    if (bid->want && !bid->unleased)
        judge(bid, SITE_FULL);
    return FARM_OK;
}

static bool holds_ids(struct span workers, size_t count)
{
    struct reader reader = reader_of(workers);
    size_t found = 0;

    for (size_t left = read_array(&reader); left && !reader.failed; left--) {
        for (size_t ids = read_array(&reader); ids && !reader.failed; ids--, found++) {
            struct span id = read_text(&reader);
            reader.failed |= id.size != ID_LENGTH || memchr(id.data, 0, id.size);
        }
    }
    return !reader.failed && found == count;
}

static enum farm_status take_reply(struct bid *bid, const struct rpc_message *reply,
                                   struct farm_error *err)
{
    enum farm_status status =
        wire_is_nil(reply->error) ? FARM_OK : rpc_read_error(reply->error, err);

    bid->request = 0;
    if (bid->state != BID_COMMITTING)
        return status == FARM_OK ? take_grant(bid, reply->result, err) : status;
    if (status == FARM_EFULL) { /* An older ticket took the slots in between. */
        undo_commit(bid);
        bid->state = BID_ASKING;
        return FARM_OK;
    }
    if (status != FARM_OK)
        return status;
    buffer_assign(&bid->said, reply->result);
    if (!holds_ids(buffer_span(&bid->said), bid->share))
        return farm_fail(err, FARM_EPROTOCOL, "its answer to a commit makes no sense");
    bid->state = BID_COMMITTED;
    judge(bid, SITE_SERVED);
    link_give_back(&bid->link);
    return FARM_OK;
}

static enum farm_status work_link(struct bid *bid, const struct watch *watch, mono_ms now,
                                  struct farm_error *err)
{
    mono_ms patience = bid->site->farmer->connect_timeout;
    enum farm_status status = link_advance(bid->link, watch, now, err);
    struct rpc_message reply;

    if (status == FARM_OK && bid->state == BID_COMMITTING &&
        bid->moved != bid->link->stream.moved) {
        bid->moved = bid->link->stream.moved; /* Shipping code can take a while. */
        bid->deadline = now + patience;
    }
    while (status == FARM_OK && bid->link && bid->link->state == LINK_READY &&
           (status = link_next_reply(bid->link, &reply, err)) == FARM_OK && reply.id) {
        if (reply.id == bid->request)
            status = take_reply(bid, &reply, err);
    }
    if (status == FARM_OK && bid->request && now >= bid->deadline)
        return farm_fail(err, FARM_EUNREACHABLE, "no answer within %g s",
                         clock_to_seconds(patience));
    return status;
}

void bid_advance(struct bid *bid, const struct watch *watch, mono_ms now)
{
    struct farm_error err;

    if (bid->state >= BID_DOWN && now >= bid->deadline)
        bid_ask(bid, now);
    if (bid->link && work_link(bid, watch, now, &err) != FARM_OK)
        fail(bid, &err, now);
}

static void send_request(struct bid *bid, mono_ms wait, mono_ms now)
{
    struct farm_error err;

    bid->deadline = now + wait + bid->site->farmer->connect_timeout;
    if (link_flush(bid->link, &err) != FARM_OK)
        fail(bid, &err, now);
}

void bid_reserve(struct bid *bid, const struct wish *wish, size_t want, mono_ms now)
{
    if (!bid->link || bid->link->state != LINK_READY || (bid->request && want == bid->want))
        return;
    struct buffer *out = &bid->link->stream.out;
    bool watching = bid->state == BID_ANSWERED && want == bid->want;
    mono_ms wait = watching ? clock_min(link_patience(bid->link) / 3, LONGEST_WATCH_MS) : 0;
    size_t ids;
    size_t tokens;

    /* The keeper sends these too. Here they make sure that a slot just released is seen as free. */
    link_request_releases(bid->link, &ids, &tokens);
    bid->state = watching ? BID_ANSWERED : BID_ASKING;
    bid->want = want;
    bid->granted = size_min(bid->granted, want);
    bid->request = link_request(bid->link, "reserve", 1);
    pack_map(out, 5 + (size_t)watching);
    pack_field_text(out, "env", wish->env);
    pack_field_text(out, "token", wish->token.text);
    pack_field_uint(out, "ticket", wish->ticket);
    pack_field_uint(out, "want", want);
    pack_field_real(out, "wait", clock_to_seconds(wait));
    if (watching)
        pack_field_uint(out, "seen", bid->granted);
    send_request(bid, wait, now);
}

void bid_commit(struct bid *bid, const struct wish *wish, struct span options,
                const struct span *codes, mono_ms now)
{
    struct buffer *out = &bid->link->stream.out;
    size_t mark = out->size;
    struct farm_error err;

    bid->epoch = bid->link->epoch;
    bid->token = wish->token;
    if (!site_hold(bid->site, bid->epoch, bid->share))
        return;
    bid->state = BID_COMMITTING;
    bid->request = link_request(bid->link, "commit", codes ? 4 : 3);
    pack_text(out, wish->token.text);
    pack_uint(out, bid->share);
    pack_raw(out, options);
    if (codes)
        pack_array(out, bid->share);
    for (size_t i = 0; codes && i < bid->share; i++)
        pack_bin(out, codes[i].data, codes[i].size);

    if (out->size - mark <= bid->link->facts.max_message) {
        send_request(bid, 0, now);
        return;
    }
    error_set(&err, FARM_EINVAL, "the env's arguments and code, %zu bytes, pass its --max-message",
              out->size - mark);
    fail(bid, &err, now);
}

void bid_withdraw(struct bid *bid, const struct wish *wish)
{
    undo_commit(bid);
    if (bid->link && bid->link->state == LINK_READY) {
        link_request(bid->link, "release_batch", 2);
        pack_array(&bid->link->stream.out, 0);
        pack_array(&bid->link->stream.out, 1);
        pack_text(&bid->link->stream.out, wish->token.text);
        if (link_flush(bid->link, NULL) != FARM_OK)
            link_close(&bid->link);
    }
    link_give_back(&bid->link);
    if (bid->state < BID_DOWN)
        bid->state = BID_UNASKED;
    bid->granted = bid->request = 0;
}

static void explain_room(const struct bid *bid, struct buffer *out)
{
    size_t open = size_min(bid->unleased, bid->allowance);

    if (open)
        buffer_printf(out, "room for only %zu", open);
    else
        buffer_printf(out, bid->draining ? "draining" : "full");
    buffer_printf(out, ", and you hold %zu of its %zu", bid->held, bid->capacity);
    if (bid->most < bid->capacity)
        buffer_printf(out, "; your key's quota is %zu", bid->most);
    if (bid->allowance < bid->unleased)
        buffer_printf(out, "; the capacity in your list allows %zu more", bid->allowance);
    if (bid->granted < size_min(open, bid->want))
        buffer_printf(out, "; %zu are promised to earlier requests",
                      size_min(open, bid->want) - bid->granted);
}

void bid_explain(const struct bid *bid, struct buffer *out, mono_ms now)
{
    buffer_printf(out, "%s: ", bid->site->name);
    if (bid->state >= BID_DOWN || bid->failures)
        buffer_append(out, bid->said.data, bid->said.size);
    else if (bid->capacity)
        explain_room(bid, out);
    else
        buffer_printf(out, "no answer within %.1f s", clock_to_seconds(now - bid->asked_at));
}
