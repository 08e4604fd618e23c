#include "farmer/lease/acquisition.h"

#include "common/base/random.h"
#include "farmer/lease/reservation.h"
#include "farmer/net/context.h"

/* How long farms that have not answered hold up asking the next ones. */
#define WAVE_MS 100
/* How long a batch that could do without them waits for them, to spread better. */
#define SPREAD_MS 500
/* Even a single try waits this long for a slow farm, or for others' reservations to clear. */
#define LEAST_PATIENCE_MS 1000
/* The list, and this farmer's other threads, are looked at this often. */
#define RECHECK_MS 20
#define MOST_LATE_ROUNDS 8
/* A longer wait for farms to turn up is logged. */
#define QUIET_WAIT_MS 5000

struct acquisition {
    struct farmer *farmer;
    struct demand demand;
    struct wish wish;
    mono_ms deadline;
    mono_ms round_began, wave_began;
    size_t wave_size;
    unsigned late_rounds; /* Begun after the deadline, because a commit failed. */
    bool committing;
    bool fresh; /* It has something to do without waiting. */

    unsigned list_version;
    bool more_may_come, finds_strangers; /* These three are as in struct search. */
    mono_ms pending_until;
    bool has_warned;
    struct bid *bids; /* In the order of asking. */
    size_t bid_count;
};

/* Where the bids stand, taken together. */
struct standing {
    size_t unasked, silent, down, refused, answered, granting;
    size_t granted;  /* Slots that could be committed now. */
    size_t unleased; /* The same, if others' reservations cleared. */
    size_t possible; /* The same, if every lease ended. */
};

static struct bid *bid_for(const struct acquisition *acquisition, const struct site *site)
{
    for (size_t i = 0; i < acquisition->bid_count; i++) {
        if (acquisition->bids[i].site == site)
            return &acquisition->bids[i];
    }
    return NULL;
}

/* With the lock held. Each goes to a random place among the new ones. */
static void add_bids(struct acquisition *acquisition)
{
    struct farmer *farmer = acquisition->farmer;
    struct bid *bids = acquisition->bids;
    size_t first = acquisition->bid_count;

    for (size_t i = 0; i < farmer->site_count; i++) {
        struct site *site = farmer->sites[i];
        if (!site->listed || (first && bid_for(acquisition, site)))
            continue;
        size_t last = acquisition->bid_count++;
        size_t place = first + random_next(&farmer->random_state) % (last - first + 1);
        if (place != last)
            bids[last] = bids[place];
        bids[place] =
            (struct bid){.site = site, .passed_over = backoff_begin_round(&site->backoff)};
    }
}

static void drop_bid(struct acquisition *acquisition, struct bid *bid)
{
    bid_withdraw(bid, &acquisition->wish);
    buffer_free(&bid->said);
    *bid = acquisition->bids[--acquisition->bid_count];
}

static bool follow_list(struct acquisition *acquisition)
{
    struct farmer *farmer = acquisition->farmer;

    farmer_lock(farmer);
    acquisition->list_version = farmer->list_version;
    acquisition->more_may_come = farmer->search.goes_on;
    acquisition->finds_strangers = farmer->search.finds_strangers;
    acquisition->pending_until = farmer->search.pending_until;
    struct bid *bids = reallocarray(acquisition->bids, farmer->site_count + 1, sizeof *bids);
    if (bids) {
        acquisition->bids = bids;
        add_bids(acquisition);
        for (size_t i = 0; i < acquisition->bid_count; i++) {
            bids[i].listed = bids[i].site->listed;
            bids[i].list_capacity = bids[i].site->capacity;
        }
    }
    farmer_unlock(farmer);

    for (size_t i = acquisition->bid_count; bids && i--;) {
        if (!bids[i].listed)
            drop_bid(acquisition, &bids[i]);
    }
    for (const struct shun *shun = acquisition->demand.shunned; shun; shun = shun->next) {
        struct bid *bid = bid_for(acquisition, shun->site);
        if (bid && bid->state == BID_UNASKED)
            bid_refuse(bid, shun->why.status, shun->why.message);
    }
    return bids != NULL;
}

static void begin_round(struct acquisition *acquisition, mono_ms now)
{
    random_id(&acquisition->wish.token);
    acquisition->round_began = now;
    acquisition->wave_size = acquisition->demand.count;
    acquisition->committing = false;
    acquisition->fresh = true;
}

struct acquisition *acquisition_new(struct farmer *farmer, const struct demand *demand)
{
    struct acquisition *acquisition = calloc(1, sizeof *acquisition);
    mono_ms now = clock_now();

    if (!acquisition)
        return NULL;
    acquisition->farmer = farmer;
    acquisition->demand = *demand;
    acquisition->wish = (struct wish){.env = demand->env, .ticket = demand->ticket};
    acquisition->deadline = now + demand->timeout;
    begin_round(acquisition, now);
    if (follow_list(acquisition))
        return acquisition;
    acquisition_free(acquisition);
    return NULL;
}

void acquisition_free(struct acquisition *acquisition)
{
    if (!acquisition)
        return;
    while (acquisition->bid_count)
        drop_bid(acquisition, &acquisition->bids[acquisition->bid_count - 1]);
    free(acquisition->bids);
    free(acquisition);
}

void acquisition_extend(struct acquisition *acquisition, mono_ms length)
{
    acquisition->deadline += length;
    acquisition->wave_began += length;
}

void acquisition_watch(struct acquisition *acquisition, struct watch *watch)
{
    for (size_t i = 0; i < acquisition->bid_count; i++)
        bid_watch(&acquisition->bids[i], watch);
    watch_until(watch, acquisition->fresh ? 0 : clock_now() + RECHECK_MS);
}

static struct standing take_stock(struct acquisition *acquisition, mono_ms now)
{
    struct standing standing = {.silent = now < acquisition->pending_until};

    for (size_t i = 0; i < acquisition->bid_count; i++) {
        struct bid *bid = &acquisition->bids[i];
        enum bid_state verdict = bid_verdict(bid);
        bid->allowance = site_allowance(bid->site);
        standing.unasked += verdict == BID_UNASKED;
        standing.silent += verdict == BID_ASKING;
        standing.down += verdict == BID_DOWN;
        standing.refused += verdict == BID_REFUSED;
        if (verdict == BID_ANSWERED || verdict == BID_ASKING)
            standing.possible += size_min(bid->most, bid->list_capacity);
        if (bid->state != BID_ANSWERED)
            continue;
        standing.answered++;
        standing.granting += bid->granted && bid->allowance;
        standing.granted += size_min(bid->granted, bid->allowance);
        standing.unleased += size_min(bid->unleased, bid->allowance);
    }
    return standing;
}

/* Farms that are backed off are asked only in a wave of their own, when no other is left. */
static void ask_next_wave(struct acquisition *acquisition, mono_ms now)
{
    size_t asked = 0;

    for (int passed_over = 0; passed_over < 2 && !asked; passed_over++) {
        for (size_t i = 0; i < acquisition->bid_count && asked < acquisition->wave_size; i++) {
            struct bid *bid = &acquisition->bids[i];
            if (bid->state == BID_UNASKED && bid->passed_over == passed_over) {
                bid_ask(bid, now);
                asked++;
            }
        }
    }
    acquisition->wave_size = size_min(acquisition->wave_size * 2, acquisition->bid_count);
    acquisition->wave_began = now;
}

/* Each slot goes to the farm that would then have the fewest of them for each CPU. */
static void share_out(struct acquisition *acquisition)
{
    for (size_t i = 0; i < acquisition->bid_count; i++)
        acquisition->bids[i].share = 0;
    for (size_t left = acquisition->demand.count; left; left--) {
        struct bid *best = NULL;
        for (size_t i = 0; i < acquisition->bid_count; i++) {
            struct bid *bid = &acquisition->bids[i];
            if (bid->state == BID_ANSWERED && bid->share < size_min(bid->granted, bid->allowance) &&
                (!best || (bid->share + 1) * best->cpus < (best->share + 1) * bid->cpus))
                best = bid;
        }
        INVARIANT(best);
        best->share++;
    }
}

static void commit(struct acquisition *acquisition, mono_ms now)
{
    const struct span *codes = acquisition->demand.codes;

    share_out(acquisition);
    acquisition->committing = true;
    for (size_t i = 0; i < acquisition->bid_count; i++) {
        struct bid *bid = &acquisition->bids[i];
        if (bid->share) {
            bid_commit(bid, &acquisition->wish, acquisition->demand.options, codes, now);
            codes = codes ? codes + bid->share : NULL;
            continue;
        }
        if (bid->state == BID_ASKING && !bid->judged && now >= bid->asked_at + WAVE_MS)
            site_judge(bid->site, SITE_FAILED);
        bid_withdraw(bid, &acquisition->wish);
    }
}

/* The status that all the refusals share, or else that of one which is more than a missing env. */
static enum farm_status refusal_status(const struct acquisition *acquisition)
{
    enum farm_status status = FARM_ENOENV;
    for (size_t i = 0; i < acquisition->bid_count && status == FARM_ENOENV; i++)
        status = acquisition->bids[i].status;
    return status;
}

static void describe_demand(const struct demand *demand, struct buffer *out)
{
    bool shipped = strcmp(demand->env, CODE_ENV_NAME) == 0;

    buffer_printf(out, "%zu slot%s for %s", demand->count, demand->count == 1 ? "" : "s",
                  shipped ? "the trainer's own env" : demand->env);
}

/* A line for each folder or name that falls short, and for each farm. */
static void describe_obstacles(const struct acquisition *acquisition, struct buffer *out,
                               mono_ms now)
{
    struct farmer *farmer = acquisition->farmer;

    farmer_lock(farmer);
    const struct gap *gaps = (const struct gap *)farmer->search.gaps.data;
    for (size_t i = 0; i < farmer->search.gaps.size / sizeof *gaps; i++)
        buffer_printf(out, "\n  %s: %s", gaps[i].place, gaps[i].message);
    farmer_unlock(farmer);
    for (size_t i = 0; i < acquisition->bid_count; i++) {
        buffer_printf(out, "\n  ");
        bid_explain(&acquisition->bids[i], out, now);
    }
}

/* A wrong key or env is not final while other farms may come, but it is told at once. */
static void warn_of_waiting(struct acquisition *acquisition, const struct standing *standing,
                            mono_ms now)
{
    struct buffer text = {0};

    if (acquisition->has_warned || !acquisition->more_may_come || !acquisition->demand.timeout ||
        (now < acquisition->round_began + QUIET_WAIT_MS &&
         (!standing->refused || standing->silent)))
        return;
    acquisition->has_warned = true;
    describe_demand(&acquisition->demand, &text);
    describe_obstacles(acquisition, &text, now);
    farmer_log(acquisition->farmer, FARMER_LOG_WARNING, "waiting for more farms, to lease %s",
               buffer_text(&text));
    buffer_free(&text);
}

static enum farm_status give_up(struct acquisition *acquisition, enum farm_status status,
                                mono_ms now, struct farm_error *err)
{
    const struct demand *demand = &acquisition->demand;
    struct buffer text = {0};

    buffer_printf(&text, "cannot lease ");
    describe_demand(demand, &text);
    if (status == FARM_ENOFIT)
        buffer_printf(&text, ": that many can never fit on the listed farms");
    else if (demand->timeout && now >= acquisition->deadline)
        buffer_printf(&text, " within %g s", clock_to_seconds(demand->timeout));
    if (!acquisition->bid_count && !acquisition->more_may_come)
        buffer_printf(&text, ": the farm list is empty");
    describe_obstacles(acquisition, &text, now);
    error_set(err, status, "%s", buffer_text(&text));
    buffer_free(&text);
    return status;
}

/* FARM_EBUSY if it is worth going on. */
static enum farm_status prospects(const struct acquisition *acquisition,
                                  const struct standing *standing, mono_ms now)
{
    size_t count = acquisition->demand.count;
    bool all_heard = !standing->unasked && !standing->silent && !standing->down;

    if (all_heard && acquisition->bid_count && standing->possible < count) {
        if (standing->answered && !acquisition->more_may_come)
            return FARM_ENOFIT;
        if (!standing->answered && (!acquisition->finds_strangers || now >= acquisition->deadline))
            return refusal_status(acquisition);
    }
    if (now < acquisition->deadline || standing->unasked)
        return FARM_EBUSY;

    bool unsettled = standing->silent || standing->unleased >= count;
    if (unsettled && now < acquisition->wave_began + LEAST_PATIENCE_MS)
        return FARM_EBUSY;
    /* With no other word to go by, a single try takes as long as connecting may. */
    if (standing->silent && !standing->answered &&
        (!acquisition->demand.timeout || acquisition->farmer->private_farm))
        return FARM_EBUSY;
    return standing->answered ? FARM_EFULL : FARM_EUNREACHABLE;
}

static bool can_commit(const struct acquisition *acquisition, const struct standing *standing,
                       mono_ms now)
{
    size_t count = acquisition->demand.count;
    return standing->granted >= count && (!standing->silent || standing->granting >= count ||
                                          now >= acquisition->round_began + SPREAD_MS);
}

static enum farm_status gather(struct acquisition *acquisition, mono_ms now, struct farm_error *err)
{
    size_t count = acquisition->demand.count;

    if (acquisition->list_version != acquisition->farmer->list_version && !follow_list(acquisition))
        return farm_out_of_memory(err);
    struct standing standing = take_stock(acquisition, now);
    if (can_commit(acquisition, &standing, now)) {
        commit(acquisition, now);
        acquisition->fresh = true;
        return FARM_EBUSY;
    }
    enum farm_status status = prospects(acquisition, &standing, now);
    if (status != FARM_EBUSY)
        return give_up(acquisition, status, now, err);
    if (standing.unasked && standing.granted < count &&
        (!standing.silent || now >= acquisition->wave_began + WAVE_MS))
        ask_next_wave(acquisition, now);

    /* While the farms that are up could not serve it even if empty, it keeps nobody else waiting.
     */
    bool hopeless = !standing.unasked && standing.possible < count;
    if (hopeless)
        warn_of_waiting(acquisition, &standing, now);
    for (size_t i = 0; i < acquisition->bid_count; i++) {
        struct bid *bid = &acquisition->bids[i];
        bool stands_back = hopeless && bid->capacity && !standing.silent;
        bool stays_back = hopeless && bid->capacity && !bid->want;
        bid_reserve(bid, &acquisition->wish,
                    stands_back || stays_back ? 0 : size_min(count, bid->allowance), now);
    }
    return FARM_EBUSY;
}

static void hand_over(struct bid *bid, struct grant *grants)
{
    struct reader reader = reader_of(buffer_span(&bid->said));

    for (size_t workers = read_array(&reader); workers; workers--) {
        for (size_t i = 0, ids = read_array(&reader); i < ids; i++, grants++) {
            *grants = (struct grant){.site = bid->site, .epoch = bid->epoch, .new_worker = i == 0};
            span_copy_text(read_text(&reader), grants->id.text, sizeof grants->id.text);
        }
    }
    bid->state = BID_UNASKED;
}

static enum farm_status await_commits(struct acquisition *acquisition, mono_ms now,
                                      struct grant *grants, struct farm_error *err)
{
    bool waiting = false;
    bool failed = false;

    for (size_t i = 0; i < acquisition->bid_count; i++) {
        const struct bid *bid = &acquisition->bids[i];
        waiting |= bid->state == BID_COMMITTING;
        failed |= bid->share && bid->state != BID_COMMITTING && bid->state != BID_COMMITTED;
    }
    if (failed && now >= acquisition->deadline && ++acquisition->late_rounds > MOST_LATE_ROUNDS)
        return give_up(acquisition, FARM_EFULL, now, err);
    if (failed) {
        for (size_t i = 0; i < acquisition->bid_count; i++)
            bid_withdraw(&acquisition->bids[i], &acquisition->wish);
        begin_round(acquisition, now);
    }
    if (failed || waiting)
        return FARM_EBUSY;

    for (size_t i = 0; i < acquisition->bid_count; i++) {
        if (acquisition->bids[i].share)
            hand_over(&acquisition->bids[i], grants);
        grants += acquisition->bids[i].share;
    }
    return FARM_OK;
}

enum farm_status acquisition_advance(struct acquisition *acquisition, const struct watch *watch,
                                     mono_ms now, struct grant *grants, struct farm_error *err)
{
    acquisition->fresh = false;
    for (size_t i = 0; i < acquisition->bid_count; i++)
        bid_advance(&acquisition->bids[i], watch, now);
    return acquisition->committing ? await_commits(acquisition, now, grants, err)
                                   : gather(acquisition, now, err);
}
