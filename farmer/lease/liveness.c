#include "farmer/lease/liveness.h"

#include "farmer/net/context.h"

void liveness_reset(struct liveness *liveness)
{
    liveness->trouble_since = liveness->sent_at = liveness->answered_at = NEVER;
    liveness->probed_at = liveness->shortest_deadline = NEVER;
    liveness->longest_replay = 0;
}

void liveness_note_item(struct liveness *liveness, const struct farm_facts *facts,
                        const struct item *item)
{
    const struct deadlines *farms = &facts->deadlines;
    mono_ms deadline = item->op == OP_STEP      ? farms->step
                       : item->op == OP_INSPECT ? farms->construct
                                                : farms->reset;

    liveness->shortest_deadline =
        clock_min(liveness->shortest_deadline, clock_min(deadline, item->deadline));
    if (item->operations > liveness->longest_replay)
        liveness->longest_replay = item->operations;
}

/* True once `due` has passed. Until then it has the channel woken for that. */
static bool is_past(struct channel *channel, mono_ms due, mono_ms now)
{
    if (now <= due)
        task_wake_at(&channel->task, clock_min(due + 1, NEVER));
    return now > due;
}

static mono_ms later(mono_ms a, mono_ms b)
{
    return a > b ? a : b;
}

/* The time by which a farm that works has answered something, even if every env hangs in turn. */
static mono_ms overrun_at(const struct liveness *liveness, size_t leases, mono_ms ttl)
{
    const struct deadlines *deadlines = &liveness->facts.deadlines;
    double longest = (double)(deadlines->construct + deadlines->reset + deadlines->step) *
                     (double)(leases + 1) * (double)(liveness->longest_replay + 1);

    return longest > 0 && longest < (double)NEVER
               ? liveness->answered_at + 2 * ttl + (mono_ms)longest
               : NEVER;
}

/* An env may be waiting its turn when its deadline passes, so silence alone proves nothing. But a
 * farm that works answers a heartbeat at once. */
static void probe(struct liveness *liveness, struct channel *channel, unsigned epoch,
                  mono_ms quiet_since, mono_ms now)
{
    struct remote_farm *farm = channel->farm;
    mono_ms patience = farm->is_private ? PRIVATE_FARM_PATIENCE_MS : farm->farmer->connect_timeout;

    if (quiet_since >= liveness->probed_at)
        liveness->probed_at = NEVER;
    if (liveness->probed_at == NEVER &&
        is_past(channel, quiet_since + liveness->shortest_deadline, now)) {
        connection_request(channel->connection, "heartbeat", 0);
        liveness->probed_at = now;
    }
    if (is_past(channel, liveness->probed_at + patience, now))
        remote_farm_lose(farm, epoch, FARM_IS_FROZEN);
}

static void check_silence(struct liveness *liveness, struct channel *channel, unsigned epoch,
                          mono_ms now)
{
    mono_ms quiet_since =
        later(liveness->sent_at, later(channel->heard_at, channel->transferring_at));

    if (liveness->facts.ttl >= NEVER)
        probe(liveness, channel, epoch, quiet_since, now);
    /* A slow step and a connection that has silently died look alike. Asking again does no harm. */
    else if (is_past(channel, quiet_since + liveness->facts.ttl / 2, now))
        channel_doubt(channel, "no answer yet");
}

void liveness_check(struct liveness *liveness, struct channel *channel, unsigned epoch, mono_ms now)
{
    bool ready = connection_is_ready(channel->connection);

    if (ready)
        liveness->facts = channel->connection->facts;
    liveness->trouble_since = ready ? NEVER : clock_min(liveness->trouble_since, now);

    mono_ms ttl = liveness->facts.ttl;
    ttl = ttl && ttl < NEVER ? ttl : FALLBACK_TTL;
    if (is_past(channel, liveness->trouble_since + 2 * ttl, now))
        remote_farm_lose(channel->farm, epoch, "no connection to it can be made for stepping");
    else if (is_past(channel, overrun_at(liveness, channel->leases, ttl), now))
        remote_farm_lose(channel->farm, epoch, "it has overrun all its own deadlines");
    else if (ready)
        check_silence(liveness, channel, epoch, now);
}
