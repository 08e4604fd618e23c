#include "farmer/lease/acquisition.h"

#include "common/base/random.h"
#include "farmer/discovery/list_watcher.h"
#include "farmer/lease/exclusion.h"
#include "farmer/lease/inline_route.h"
#include "farmer/lease/queue.h"
#include "farmer/lease/reservation.h"
#include "farmer/net/context.h"

/* How long farms that have not answered hold up asking the next ones. */
#define WAVE_MS 100
/* How long a batch that could do without them waits for them, to spread better. */
#define SPREAD_MS 500
/* Even a single try waits this long for a slow farm, or for others' reservations to clear. */
#define LEAST_PATIENCE_MS 1000
#define MOST_LATE_ROUNDS 8
/* A longer wait for farms to turn up is logged. */
#define QUIET_WAIT_MS 5000

enum stage { STAGE_QUEUED, STAGE_GATHERING, STAGE_COMMITTING };

struct acquisition {
    struct farmer *farmer;
    struct acquisition_request request;
    struct reservation_terms terms;
    enum stage stage;
    struct list_check list_check;
    struct queue_place place;
    /* If it is late, what one ahead of it found in the way. It then gives up without asking. */
    enum farm_status told_status;
    struct buffer told_obstacles;
    struct subscription list_changed, allowance_grown;

    mono_ms round_began, wave_began;
    size_t wave_size;
    unsigned late_rounds; /* Begun after the deadline, because a commit failed. */

    unsigned list_version;
    bool more_may_come, finds_unnamed; /* These three are as in struct search. */
    mono_ms pending_until;
    bool has_warned;
    struct reservation **reservations; /* One for each listed farm, in the order of asking. */
    size_t count;
};

/* Where the reservations stand, taken together. */
struct totals {
    size_t unasked, silent, down, refused, answered, granting;
    bool starting;   /* A silent farm is one that is known to take long. */
    size_t granted;  /* Slots that could be committed now. */
    size_t unleased; /* The same, if others' reservations cleared. */
    size_t possible; /* The same, if every lease ended. */
};

/* ---- Following the list ---- */

static bool is_among(struct reservation *const *reservations, size_t count,
                     const struct remote_farm *farm)
{
    for (size_t i = 0; i < count; i++) {
        if (reservations[i]->farm == farm)
            return true;
    }
    return false;
}

/* With the farmer's lock held. Each goes to a random place among the new ones. */
static bool add_reservations(struct acquisition *acquisition)
{
    struct farmer *farmer = acquisition->farmer;
    const struct remote_farm *only = acquisition->request.only_farm;
    size_t first = acquisition->count;
    struct reservation **all = (struct reservation **)reallocarray(
        (void *)acquisition->reservations, first + farmer->farm_count + 1, sizeof(void *));

    if (!all)
        return false;
    acquisition->reservations = all;
    for (size_t i = 0; i < farmer->farm_count; i++) {
        if ((only && farmer->farms[i] != only) || is_among(all, first, farmer->farms[i]))
            continue;
        struct reservation *added = reservation_make(farmer->farms[i], &acquisition->terms);
        if (!added)
            return false;
        size_t last = acquisition->count++;
        size_t place = first + random_next(&farmer->random_state) % (last - first + 1);
        all[last] = place == last ? added : all[place];
        all[place] = added;
    }
    return true;
}

static bool read_list(struct acquisition *acquisition)
{
    struct farmer *farmer = acquisition->farmer;

    farmer_lock(farmer);
    acquisition->list_version = farmer->list_version;
    if (!acquisition->request.only_farm) {
        acquisition->more_may_come = farmer->search.goes_on;
        acquisition->finds_unnamed = farmer->search.finds_unnamed;
        acquisition->pending_until = farmer->search.pending_until - farmer->loop.paused;
    }
    bool whole = add_reservations(acquisition);
    for (size_t i = 0; i < acquisition->count; i++) {
        struct reservation *reservation = acquisition->reservations[i];
        reservation->listed = reservation->farm->listed;
        reservation->list_capacity = reservation->farm->capacity;
    }
    farmer_unlock(farmer);
    return whole;
}

static bool follow_list(struct acquisition *acquisition, mono_ms now)
{
    bool whole = read_list(acquisition);
    mono_ms real_now = clock_now();

    for (size_t i = acquisition->count; i--;) {
        struct reservation *reservation = acquisition->reservations[i];
        const struct exclusion *exclusion =
            exclusions_find(acquisition->request.exclusions, reservation->farm);
        if (!reservation->listed) {
            reservation_discard(reservation);
            acquisition->reservations[i] = acquisition->reservations[--acquisition->count];
        } else if (exclusion && real_now < exclusion->until &&
                   reservation->state == RESERVATION_UNASKED) {
            reservation_refuse(reservation, &exclusion->why, now + exclusion->until - real_now);
        }
    }
    return whole;
}

/* ---- Saying what stands in the way ---- */

static void describe_request(const struct acquisition_request *request, struct buffer *out)
{
    bool shipped = strncmp(request->env, CODE_ENV_NAME, strlen(CODE_ENV_NAME)) == 0;

    buffer_printf(out, "%zu slot%s for %s", request->count, request->count == 1 ? "" : "s",
                  shipped ? "the trainer's own env" : request->env);
}

/* A line for each folder or name that falls short, and for each farm. */
static void describe_obstacles(const struct acquisition *acquisition, struct buffer *out,
                               mono_ms now)
{
    struct farmer *farmer = acquisition->farmer;

    if (!acquisition->count && !acquisition->more_may_come)
        buffer_printf(out, ": the farm list is empty");
    farmer_lock(farmer);
    const struct gap *gaps = (const struct gap *)farmer->search.gaps.data;
    for (size_t i = 0; i < farmer->search.gaps.size / sizeof *gaps; i++)
        buffer_printf(out, "\n  %s: %s", gaps[i].place, gaps[i].message);
    farmer_unlock(farmer);
    for (size_t i = 0; i < acquisition->count; i++) {
        buffer_printf(out, "\n  ");
        reservation_explain(acquisition->reservations[i], out, now);
    }
}

/* A wrong key or env is not final while other farms may come, but it is told at once. */
static void warn_of_waiting(struct acquisition *acquisition, const struct totals *totals,
                            mono_ms now)
{
    struct buffer text = {0};

    if (acquisition->has_warned || !acquisition->more_may_come || !acquisition->request.timeout ||
        (now < acquisition->round_began + QUIET_WAIT_MS && (!totals->refused || totals->silent)))
        return;
    acquisition->has_warned = true;
    describe_request(&acquisition->request, &text);
    describe_obstacles(acquisition, &text, now);
    farmer_log(acquisition->farmer, FARMER_LOG_WARNING, "waiting for more farms, to lease %s",
               buffer_text(&text));
    buffer_free(&text);
}

/* Those that wait behind a late acquisition are out of time too, and would hear the same. */
static void tell_late_ones(const struct acquisition *acquisition, enum farm_status status,
                           mono_ms now)
{
    if (!queue_is_late(&acquisition->place) ||
        (status != FARM_EFULL && status != FARM_EUNREACHABLE))
        return;
    for (struct queue_place *next; (next = queue_dismiss_next(&acquisition->place));) {
        struct acquisition *other = list_item(next, struct acquisition, place);
        other->told_status = status;
        describe_obstacles(acquisition, &other->told_obstacles, now);
    }
}

static enum farm_status give_up(struct acquisition *acquisition, enum farm_status status,
                                mono_ms now, struct farm_error *err)
{
    const struct acquisition_request *request = &acquisition->request;
    struct buffer text = {0};

    buffer_printf(&text, "cannot lease ");
    describe_request(request, &text);
    if (status == FARM_ENOFIT)
        buffer_printf(&text, ": that many can never fit on the listed farms");
    else if (request->timeout && now >= request->deadline)
        buffer_printf(&text, " within %g s", clock_to_seconds(request->timeout));
    if (acquisition->told_status != FARM_OK)
        buffer_printf(&text, "%s", buffer_text(&acquisition->told_obstacles));
    else
        describe_obstacles(acquisition, &text, now);
    error_set(err, status, "%s", buffer_text(&text));
    buffer_free(&text);
    tell_late_ones(acquisition, status, now);
    return status;
}

/* ---- Gathering ---- */

static void begin_round(struct acquisition *acquisition, mono_ms now)
{
    random_id(&acquisition->terms.token);
    acquisition->round_began = now;
    acquisition->wave_size = acquisition->request.count;
    acquisition->stage = STAGE_GATHERING;
}

static struct totals sum_up(struct acquisition *acquisition, mono_ms now)
{
    struct totals totals = {.silent = now < acquisition->pending_until};

    for (size_t i = 0; i < acquisition->count; i++) {
        struct reservation *each = acquisition->reservations[i];
        enum reservation_state verdict = reservation_verdict(each);
        each->allowance = remote_farm_allowance(each->farm);
        totals.unasked += verdict == RESERVATION_UNASKED;
        totals.silent += verdict == RESERVATION_ASKING;
        totals.down += verdict == RESERVATION_DOWN;
        totals.refused += verdict == RESERVATION_REFUSED;
        totals.starting |= remote_farm_is_starting(each->farm);
        if (verdict == RESERVATION_ANSWERED || verdict == RESERVATION_ASKING)
            totals.possible += size_min(each->most, each->list_capacity);
        if (each->state != RESERVATION_ANSWERED)
            continue;
        totals.answered++;
        totals.granting += each->granted && each->allowance;
        totals.granted += size_min(each->granted, each->allowance);
        totals.unleased += size_min(each->unleased, each->allowance);
    }
    return totals;
}

/* Farms that are backed off are asked only in a wave of their own, when no other is left. */
static void ask_next_wave(struct acquisition *acquisition, mono_ms now)
{
    size_t asked = 0;

    for (int backed_off = 0; backed_off < 2 && !asked; backed_off++) {
        for (size_t i = 0; i < acquisition->count && asked < acquisition->wave_size; i++) {
            struct reservation *reservation = acquisition->reservations[i];
            if (reservation->state == RESERVATION_UNASKED &&
                reservation->backed_off == backed_off) {
                reservation_ask(reservation, now);
                asked++;
            }
        }
    }
    acquisition->wave_size = size_min(acquisition->wave_size * 2, acquisition->count);
    acquisition->wave_began = now;
}

/* The status that all the refusals share, or else that of one which is more than a missing env. */
static enum farm_status refusal_status(const struct acquisition *acquisition)
{
    enum farm_status status = FARM_ENOENV;
    for (size_t i = 0; i < acquisition->count && status == FARM_ENOENV; i++)
        status = acquisition->reservations[i]->status;
    return status;
}

/* FARM_EBUSY if it is worth going on. */
static enum farm_status judge_prospects(const struct acquisition *acquisition,
                                        const struct totals *totals, mono_ms now)
{
    const struct acquisition_request *request = &acquisition->request;
    bool all_heard = !totals->unasked && !totals->silent && !totals->down;

    if (all_heard && acquisition->count && totals->possible < request->count) {
        if (totals->answered && !acquisition->more_may_come)
            return FARM_ENOFIT;
        if (!totals->answered && (!acquisition->finds_unnamed || now >= request->deadline))
            return refusal_status(acquisition);
    }
    if (now < request->deadline || totals->unasked)
        return FARM_EBUSY;

    bool unsettled = totals->silent || totals->unleased >= request->count;
    if (unsettled && now < acquisition->wave_began + LEAST_PATIENCE_MS)
        return FARM_EBUSY;
    /* With no other word to go by, a single try takes as long as connecting may. */
    if (totals->silent && !totals->answered && (!request->timeout || totals->starting))
        return FARM_EBUSY;
    return totals->answered ? FARM_EFULL : FARM_EUNREACHABLE;
}

/* While the farms that are up could not serve the request even if they were empty, it reserves no
 * slots, so that it keeps nobody else waiting. */
static void keep_reserving(struct acquisition *acquisition, const struct totals *totals,
                           mono_ms now)
{
    size_t count = acquisition->request.count;
    bool hopeless = !totals->unasked && totals->possible < count;

    if (hopeless)
        warn_of_waiting(acquisition, totals, now);
    for (size_t i = 0; i < acquisition->count; i++) {
        struct reservation *each = acquisition->reservations[i];
        bool wants_none = hopeless && each->capacity && (!totals->silent || !each->want);
        reservation_keep_open(each, wants_none ? 0 : size_min(count, each->allowance), now);
    }
}

static bool can_commit(const struct acquisition *acquisition, const struct totals *totals,
                       mono_ms now)
{
    size_t count = acquisition->request.count;
    return totals->granted >= count && (!totals->silent || totals->granting >= count ||
                                        now >= acquisition->round_began + SPREAD_MS);
}

/* Each slot goes to the farm that would then have the fewest of them for each CPU. */
static void share_out(struct acquisition *acquisition)
{
    for (size_t i = 0; i < acquisition->count; i++)
        acquisition->reservations[i]->share = 0;
    for (size_t left = acquisition->request.count; left; left--) {
        struct reservation *best = NULL;
        for (size_t i = 0; i < acquisition->count; i++) {
            struct reservation *each = acquisition->reservations[i];
            if (each->state == RESERVATION_ANSWERED &&
                each->share < size_min(each->granted, each->allowance) &&
                (!best || (each->share + 1) * best->cpus < (best->share + 1) * each->cpus))
                best = each;
        }
        INVARIANT(best);
        best->share++;
    }
}

static void commit(struct acquisition *acquisition, mono_ms now)
{
    const struct span *codes = acquisition->request.codes;

    share_out(acquisition);
    acquisition->stage = STAGE_COMMITTING;
    for (size_t i = 0; i < acquisition->count; i++) {
        struct reservation *each = acquisition->reservations[i];
        if (each->share) {
            reservation_send_commit(each, acquisition->request.options, codes, now);
            codes = codes ? codes + each->share : NULL;
            continue;
        }
        if (each->state == RESERVATION_ASKING && !each->judged && now >= each->asked_at + WAVE_MS)
            remote_farm_judge(each->farm, REMOTE_FARM_FAILED);
        reservation_withdraw(each);
    }
    task_wake(acquisition->terms.task); /* A commit may have failed already. */
}

static enum farm_status gather(struct acquisition *acquisition, mono_ms now, struct farm_error *err)
{
    if (acquisition->list_version != acquisition->farmer->list_version &&
        !follow_list(acquisition, now))
        return farm_out_of_memory(err);
    struct totals totals = sum_up(acquisition, now);
    if (can_commit(acquisition, &totals, now)) {
        commit(acquisition, now);
        return FARM_EBUSY;
    }
    enum farm_status status = judge_prospects(acquisition, &totals, now);
    if (status != FARM_EBUSY)
        return give_up(acquisition, status, now, err);
    if (totals.unasked && totals.granted < acquisition->request.count &&
        (!totals.silent || now >= acquisition->wave_began + WAVE_MS))
        ask_next_wave(acquisition, now);
    keep_reserving(acquisition, &totals, now);
    return FARM_EBUSY;
}

/* ---- Committing ---- */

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

static enum farm_status start_over(struct acquisition *acquisition, mono_ms now,
                                   struct farm_error *err)
{
    if (now >= acquisition->request.deadline && ++acquisition->late_rounds > MOST_LATE_ROUNDS)
        return give_up(acquisition, FARM_EFULL, now, err);
    for (size_t i = 0; i < acquisition->count; i++)
        reservation_withdraw(acquisition->reservations[i]);
    begin_round(acquisition, now);
    task_wake(acquisition->terms.task);
    return FARM_EBUSY;
}

static enum farm_status await_commits(struct acquisition *acquisition, mono_ms now,
                                      struct grant *grants, struct farm_error *err)
{
    bool waiting = false;

    for (size_t i = 0; i < acquisition->count; i++) {
        const struct reservation *each = acquisition->reservations[i];
        waiting |= each->state == RESERVATION_COMMITTING;
        if (each->share && each->state != RESERVATION_COMMITTING &&
            each->state != RESERVATION_COMMITTED)
            return start_over(acquisition, now, err);
    }
    if (waiting)
        return FARM_EBUSY;
    for (size_t i = 0; i < acquisition->count; i++) {
        if (acquisition->reservations[i]->share)
            hand_over(acquisition->reservations[i], grants);
        grants += acquisition->reservations[i]->share;
    }
    return FARM_OK;
}

/* ---- Its life ---- */

struct acquisition *acquisition_new(struct farmer *farmer,
                                    const struct acquisition_request *request, struct task *task)
{
    struct acquisition *acquisition = calloc(1, sizeof *acquisition);

    if (!acquisition)
        return NULL;
    acquisition->farmer = farmer;
    acquisition->request = *request;
    acquisition->terms = (struct reservation_terms){.env = request->env,
                                                    .shared_data = request->shared_data,
                                                    .project = request->project,
                                                    .ticket = request->ticket,
                                                    .release_grace = request->release_grace,
                                                    .task = task};
    if (request->is_new) {
        list_check_begin(&acquisition->list_check, farmer->list_watcher);
        queue_join(&acquisition->place, farmer, request->env, request->count, task);
    }
    return acquisition;
}

/* One whose time is up asks the farms out of turn, to learn what to tell the trainer. */
static bool may_begin(struct acquisition *acquisition, mono_ms now)
{
    struct queue_place *place = &acquisition->place;

    if (queue_is_waiting(place) && now < acquisition->request.deadline)
        task_wake_at(acquisition->terms.task, acquisition->request.deadline);
    else if (queue_is_waiting(place) && !queue_is_late(place))
        queue_mark_late(place);
    return !queue_is_waiting(place) &&
           list_check_is_over(&acquisition->list_check, acquisition->terms.task, now);
}

static bool begin(struct acquisition *acquisition, mono_ms now)
{
    struct farmer *farmer = acquisition->farmer;
    struct task *task = acquisition->terms.task;

    notice_subscribe(&farmer->list_changed, &acquisition->list_changed, task);
    notice_subscribe(&farmer->allowance_grown, &acquisition->allowance_grown, task);
    begin_round(acquisition, now);
    return follow_list(acquisition, now);
}

/* These are all the times at which a decision above can change without any news. */
static void set_timer(struct acquisition *acquisition, mono_ms now)
{
    const mono_ms times[] = {
        acquisition->request.deadline,        acquisition->pending_until,
        acquisition->wave_began + WAVE_MS,    acquisition->wave_began + LEAST_PATIENCE_MS,
        acquisition->round_began + SPREAD_MS, acquisition->round_began + QUIET_WAIT_MS};
    mono_ms due = NEVER;

    for (size_t i = 0; i < sizeof times / sizeof *times; i++)
        due = times[i] > now ? clock_min(due, times[i]) : due;
    for (size_t i = 0; i < acquisition->count; i++)
        due = clock_min(due, reservation_due(acquisition->reservations[i]));
    task_wake_at(acquisition->terms.task, due);
}

enum farm_status acquisition_advance(struct acquisition *acquisition, mono_ms now,
                                     struct grant *grants, struct farm_error *err)
{
    if (acquisition->farmer->inline_worker)
        return inline_route_grant(acquisition->farmer, &acquisition->request, grants, err);
    if (acquisition->told_status != FARM_OK)
        return give_up(acquisition, acquisition->told_status, now, err);
    if (acquisition->stage == STAGE_QUEUED && !may_begin(acquisition, now))
        return FARM_EBUSY;
    if (acquisition->stage == STAGE_QUEUED && !begin(acquisition, now))
        return farm_out_of_memory(err);

    for (size_t i = 0; i < acquisition->count; i++)
        reservation_advance(acquisition->reservations[i], now);
    enum farm_status status = acquisition->stage == STAGE_COMMITTING
                                  ? await_commits(acquisition, now, grants, err)
                                  : gather(acquisition, now, err);
    if (status == FARM_EBUSY)
        set_timer(acquisition, now);
    return status;
}

void acquisition_free(struct acquisition *acquisition)
{
    if (!acquisition)
        return;
    list_check_end(&acquisition->list_check);
    queue_leave(&acquisition->place);
    notice_unsubscribe(&acquisition->list_changed);
    notice_unsubscribe(&acquisition->allowance_grown);
    for (size_t i = 0; i < acquisition->count; i++)
        reservation_discard(acquisition->reservations[i]);
    free((void *)acquisition->reservations);
    buffer_free(&acquisition->told_obstacles);
    free(acquisition);
}
