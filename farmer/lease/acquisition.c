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
    struct request request;
    struct terms terms;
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
    struct reservation *reservations; /* In the order of asking. */
    size_t reservation_count;
};

/* Where the bids stand, taken together. */
struct standing {
    size_t unasked, silent, down, refused, answered, granting;
    size_t granted;  /* Slots that could be committed now. */
    size_t unleased; /* The same, if others' reservations cleared. */
    size_t possible; /* The same, if every lease ended. */
};

static struct reservation *reservation_for(const struct acquisition *acquisition,
                                           const struct remote_farm *farm)
{
    for (size_t i = 0; i < acquisition->reservation_count; i++) {
        if (acquisition->reservations[i].farm == farm)
            return &acquisition->reservations[i];
    }
    return NULL;
}

/* With the lock held. Each goes to a random place among the new ones. */
static void add_reservations(struct acquisition *acquisition)
{
    struct farmer *farmer = acquisition->farmer;
    struct reservation *reservations = acquisition->reservations;
    size_t first = acquisition->reservation_count;

    for (size_t i = 0; i < farmer->farm_count; i++) {
        struct remote_farm *farm = farmer->farms[i];
        if (!farm->listed || (first && reservation_for(acquisition, farm)))
            continue;
        size_t last = acquisition->reservation_count++;
        size_t place = first + random_next(&farmer->random_state) % (last - first + 1);
        if (place != last)
            reservations[last] = reservations[place];
        reservations[place] =
            (struct reservation){.farm = farm, .passed_over = backoff_begin_round(&farm->backoff)};
    }
}

static void drop_reservation(struct acquisition *acquisition, struct reservation *reservation)
{
    reservation_withdraw(reservation, &acquisition->terms);
    buffer_free(&reservation->said);
    *reservation = acquisition->reservations[--acquisition->reservation_count];
}

static bool follow_list(struct acquisition *acquisition)
{
    struct farmer *farmer = acquisition->farmer;

    farmer_lock(farmer);
    acquisition->list_version = farmer->list_version;
    acquisition->more_may_come = farmer->search.goes_on;
    acquisition->finds_strangers = farmer->search.finds_strangers;
    acquisition->pending_until = farmer->search.pending_until;
    struct reservation *reservations =
        reallocarray(acquisition->reservations, farmer->farm_count + 1, sizeof *reservations);
    if (reservations) {
        acquisition->reservations = reservations;
        add_reservations(acquisition);
        for (size_t i = 0; i < acquisition->reservation_count; i++) {
            reservations[i].listed = reservations[i].farm->listed;
            reservations[i].list_capacity = reservations[i].farm->capacity;
        }
    }
    farmer_unlock(farmer);

    for (size_t i = acquisition->reservation_count; reservations && i--;) {
        if (!reservations[i].listed)
            drop_reservation(acquisition, &reservations[i]);
    }
    for (const struct exclusion *exclusion = acquisition->request.exclusions; exclusion;
         exclusion = exclusion->next) {
        struct reservation *reservation = reservation_for(acquisition, exclusion->farm);
        if (reservation && reservation->state == RESERVATION_UNASKED)
            reservation_refuse(reservation, exclusion->why.status, exclusion->why.message);
    }
    return reservations != NULL;
}

static void begin_round(struct acquisition *acquisition, mono_ms now)
{
    random_id(&acquisition->terms.token);
    acquisition->round_began = now;
    acquisition->wave_size = acquisition->request.count;
    acquisition->committing = false;
    acquisition->fresh = true;
}

struct acquisition *acquisition_new(struct farmer *farmer, const struct request *request)
{
    struct acquisition *acquisition = calloc(1, sizeof *acquisition);
    mono_ms now = clock_now();

    if (!acquisition)
        return NULL;
    acquisition->farmer = farmer;
    acquisition->request = *request;
    acquisition->terms = (struct terms){.env = request->env, .ticket = request->ticket};
    acquisition->deadline = now + request->timeout;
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
    while (acquisition->reservation_count)
        drop_reservation(acquisition,
                         &acquisition->reservations[acquisition->reservation_count - 1]);
    free(acquisition->reservations);
    free(acquisition);
}

void acquisition_extend(struct acquisition *acquisition, mono_ms length)
{
    acquisition->deadline += length;
    acquisition->wave_began += length;
}

void acquisition_watch(struct acquisition *acquisition, struct poll_set *watch)
{
    for (size_t i = 0; i < acquisition->reservation_count; i++)
        reservation_watch(&acquisition->reservations[i], watch);
    watch_until(watch, acquisition->fresh ? 0 : clock_now() + RECHECK_MS);
}

static struct standing take_stock(struct acquisition *acquisition, mono_ms now)
{
    struct standing standing = {.silent = now < acquisition->pending_until};

    for (size_t i = 0; i < acquisition->reservation_count; i++) {
        struct reservation *reservation = &acquisition->reservations[i];
        enum reservation_state verdict = reservation_verdict(reservation);
        reservation->allowance = remote_farm_allowance(reservation->farm);
        standing.unasked += verdict == RESERVATION_UNASKED;
        standing.silent += verdict == RESERVATION_ASKING;
        standing.down += verdict == RESERVATION_DOWN;
        standing.refused += verdict == RESERVATION_REFUSED;
        if (verdict == RESERVATION_ANSWERED || verdict == RESERVATION_ASKING)
            standing.possible += size_min(reservation->most, reservation->list_capacity);
        if (reservation->state != RESERVATION_ANSWERED)
            continue;
        standing.answered++;
        standing.granting += reservation->granted && reservation->allowance;
        standing.granted += size_min(reservation->granted, reservation->allowance);
        standing.unleased += size_min(reservation->unleased, reservation->allowance);
    }
    return standing;
}

/* Farms that are backed off are asked only in a wave of their own, when no other is left. */
static void ask_next_wave(struct acquisition *acquisition, mono_ms now)
{
    size_t asked = 0;

    for (int passed_over = 0; passed_over < 2 && !asked; passed_over++) {
        for (size_t i = 0; i < acquisition->reservation_count && asked < acquisition->wave_size;
             i++) {
            struct reservation *reservation = &acquisition->reservations[i];
            if (reservation->state == RESERVATION_UNASKED &&
                reservation->passed_over == passed_over) {
                reservation_ask(reservation, now);
                asked++;
            }
        }
    }
    acquisition->wave_size = size_min(acquisition->wave_size * 2, acquisition->reservation_count);
    acquisition->wave_began = now;
}

/* Each slot goes to the farm that would then have the fewest of them for each CPU. */
static void share_out(struct acquisition *acquisition)
{
    for (size_t i = 0; i < acquisition->reservation_count; i++)
        acquisition->reservations[i].share = 0;
    for (size_t left = acquisition->request.count; left; left--) {
        struct reservation *best = NULL;
        for (size_t i = 0; i < acquisition->reservation_count; i++) {
            struct reservation *reservation = &acquisition->reservations[i];
            if (reservation->state == RESERVATION_ANSWERED &&
                reservation->share < size_min(reservation->granted, reservation->allowance) &&
                (!best ||
                 (reservation->share + 1) * best->cpus < (best->share + 1) * reservation->cpus))
                best = reservation;
        }
        INVARIANT(best);
        best->share++;
    }
}

static void commit(struct acquisition *acquisition, mono_ms now)
{
    const struct span *codes = acquisition->request.codes;

    share_out(acquisition);
    acquisition->committing = true;
    for (size_t i = 0; i < acquisition->reservation_count; i++) {
        struct reservation *reservation = &acquisition->reservations[i];
        if (reservation->share) {
            reservation_send_commit(reservation, &acquisition->terms, acquisition->request.options,
                                    codes, now);
            codes = codes ? codes + reservation->share : NULL;
            continue;
        }
        if (reservation->state == RESERVATION_ASKING && !reservation->judged &&
            now >= reservation->asked_at + WAVE_MS)
            remote_farm_judge(reservation->farm, REMOTE_FARM_FAILED);
        reservation_withdraw(reservation, &acquisition->terms);
    }
}

/* The status that all the refusals share, or else that of one which is more than a missing env. */
static enum farm_status refusal_status(const struct acquisition *acquisition)
{
    enum farm_status status = FARM_ENOENV;
    for (size_t i = 0; i < acquisition->reservation_count && status == FARM_ENOENV; i++)
        status = acquisition->reservations[i].status;
    return status;
}

static void describe_demand(const struct request *request, struct buffer *out)
{
    bool shipped = strcmp(request->env, CODE_ENV_NAME) == 0;

    buffer_printf(out, "%zu slot%s for %s", request->count, request->count == 1 ? "" : "s",
                  shipped ? "the trainer's own env" : request->env);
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
    for (size_t i = 0; i < acquisition->reservation_count; i++) {
        buffer_printf(out, "\n  ");
        reservation_explain(&acquisition->reservations[i], out, now);
    }
}

/* A wrong key or env is not final while other farms may come, but it is told at once. */
static void warn_of_waiting(struct acquisition *acquisition, const struct standing *standing,
                            mono_ms now)
{
    struct buffer text = {0};

    if (acquisition->has_warned || !acquisition->more_may_come || !acquisition->request.timeout ||
        (now < acquisition->round_began + QUIET_WAIT_MS &&
         (!standing->refused || standing->silent)))
        return;
    acquisition->has_warned = true;
    describe_demand(&acquisition->request, &text);
    describe_obstacles(acquisition, &text, now);
    farmer_log(acquisition->farmer, FARMER_LOG_WARNING, "waiting for more farms, to lease %s",
               buffer_text(&text));
    buffer_free(&text);
}

static enum farm_status give_up(struct acquisition *acquisition, enum farm_status status,
                                mono_ms now, struct farm_error *err)
{
    const struct request *request = &acquisition->request;
    struct buffer text = {0};

    buffer_printf(&text, "cannot lease ");
    describe_demand(request, &text);
    if (status == FARM_ENOFIT)
        buffer_printf(&text, ": that many can never fit on the listed farms");
    else if (request->timeout && now >= acquisition->deadline)
        buffer_printf(&text, " within %g s", clock_to_seconds(request->timeout));
    if (!acquisition->reservation_count && !acquisition->more_may_come)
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
    size_t count = acquisition->request.count;
    bool all_heard = !standing->unasked && !standing->silent && !standing->down;

    if (all_heard && acquisition->reservation_count && standing->possible < count) {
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
        (!acquisition->request.timeout || acquisition->farmer->private_farm))
        return FARM_EBUSY;
    return standing->answered ? FARM_EFULL : FARM_EUNREACHABLE;
}

static bool can_commit(const struct acquisition *acquisition, const struct standing *standing,
                       mono_ms now)
{
    size_t count = acquisition->request.count;
    return standing->granted >= count && (!standing->silent || standing->granting >= count ||
                                          now >= acquisition->round_began + SPREAD_MS);
}

static enum farm_status gather(struct acquisition *acquisition, mono_ms now, struct farm_error *err)
{
    size_t count = acquisition->request.count;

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
    for (size_t i = 0; i < acquisition->reservation_count; i++) {
        struct reservation *reservation = &acquisition->reservations[i];
        bool stands_back = hopeless && reservation->capacity && !standing.silent;
        bool stays_back = hopeless && reservation->capacity && !reservation->want;
        reservation_keep_open(
            reservation, &acquisition->terms,
            stands_back || stays_back ? 0 : size_min(count, reservation->allowance), now);
    }
    return FARM_EBUSY;
}

static void hand_over(struct reservation *reservation, struct grant *grants)
{
    struct reader reader = reader_of(buffer_span(&reservation->said));

    for (size_t workers = read_array(&reader); workers; workers--) {
        for (size_t i = 0, ids = read_array(&reader); i < ids; i++, grants++) {
            *grants = (struct grant){
                .farm = reservation->farm, .epoch = reservation->epoch, .new_worker = i == 0};
            span_copy_text(read_text(&reader), grants->id.text, sizeof grants->id.text);
        }
    }
    reservation->state = RESERVATION_UNASKED;
}

static enum farm_status await_commits(struct acquisition *acquisition, mono_ms now,
                                      struct grant *grants, struct farm_error *err)
{
    bool waiting = false;
    bool failed = false;

    for (size_t i = 0; i < acquisition->reservation_count; i++) {
        const struct reservation *reservation = &acquisition->reservations[i];
        waiting |= reservation->state == RESERVATION_COMMITTING;
        failed |= reservation->share && reservation->state != RESERVATION_COMMITTING &&
                  reservation->state != RESERVATION_COMMITTED;
    }
    if (failed && now >= acquisition->deadline && ++acquisition->late_rounds > MOST_LATE_ROUNDS)
        return give_up(acquisition, FARM_EFULL, now, err);
    if (failed) {
        for (size_t i = 0; i < acquisition->reservation_count; i++)
            reservation_withdraw(&acquisition->reservations[i], &acquisition->terms);
        begin_round(acquisition, now);
    }
    if (failed || waiting)
        return FARM_EBUSY;

    for (size_t i = 0; i < acquisition->reservation_count; i++) {
        if (acquisition->reservations[i].share)
            hand_over(&acquisition->reservations[i], grants);
        grants += acquisition->reservations[i].share;
    }
    return FARM_OK;
}

enum farm_status acquisition_advance(struct acquisition *acquisition, const struct poll_set *watch,
                                     mono_ms now, struct grant *grants, struct farm_error *err)
{
    acquisition->fresh = false;
    for (size_t i = 0; i < acquisition->reservation_count; i++)
        reservation_advance(&acquisition->reservations[i], watch, now);
    return acquisition->committing ? await_commits(acquisition, now, grants, err)
                                   : gather(acquisition, now, err);
}
