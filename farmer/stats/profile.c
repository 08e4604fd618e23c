#include "farmer/stats/profile.h"

#include <math.h>
#include <stdlib.h>

#define WINDOW_SECONDS 10
#define WINDOW_ROUNDS 10
#define GAIN_WORTH_TELLING 1.5
/* A turn of the trainer is a pause if it passes this multiple of a usual one by these seconds. */
#define PAUSE_FACTOR 10
#define PAUSE_SECONDS 0.02

struct window {
    struct time_use use;
    double other_waits; /* The part of the pauses that went to waiting for resets and calls. */
    double steps, rows, first_ready_steps;
};

struct profiled_env {
    struct placement placement;
    struct timing current, previous;
};

struct profile {
    struct setup setup;
    bool has_begun;
    enum activity activity;
    uint64_t since;
    double usual_turn; /* A running mean, in which a pause counts for little. */
    struct window current, previous;
    double older_paused, older_steps; /* Of every window before the current one. */
    enum advice_kind candidate;       /* What the last window found worth telling. */
    bool has_told;

    size_t env_count;
    struct profiled_env *envs;
    struct env_load *scratch;
};

struct profile *profile_new(size_t env_count, struct setup setup)
{
    struct profile *profile = calloc(1, sizeof *profile);

    if (!profile)
        return NULL;
    profile->setup = setup;
    profile->env_count = env_count;
    profile->envs = calloc(env_count, sizeof *profile->envs);
    profile->scratch = calloc(env_count, sizeof *profile->scratch);
    if (profile->envs && profile->scratch)
        return profile;
    profile_free(profile);
    return NULL;
}

void profile_free(struct profile *profile)
{
    if (!profile)
        return;
    free(profile->envs);
    free(profile->scratch);
    free(profile);
}

void profile_keep_lock_step(struct profile *profile)
{
    profile->setup.lock_step_only = true;
}

/* ---- Keeping the account ---- */

static bool is_wait(enum activity activity)
{
    return activity == ACTIVITY_STEPS || activity == ACTIVITY_OTHER;
}

static double seconds_since(const struct profile *profile, uint64_t now)
{
    return profile->has_begun && now > profile->since ? (double)(now - profile->since) / 1e6 : 0;
}

static void add_wait(struct window *window, enum activity activity, double seconds)
{
    if (activity == ACTIVITY_STEPS) {
        window->use.waiting += seconds;
    } else {
        window->use.paused += seconds;
        window->other_waits += seconds;
    }
}

static void add_turn(struct profile *profile, double seconds)
{
    struct time_use *use = &profile->current.use;
    double limit = PAUSE_FACTOR * profile->usual_turn + PAUSE_SECONDS;

    if (seconds > limit)
        use->paused += seconds;
    else if (profile->activity == ACTIVITY_SERIAL)
        use->serial += seconds;
    else
        use->overlapped += seconds;
    profile->usual_turn += (fmin(seconds, limit) - profile->usual_turn) / 16;
}

void profile_switch(struct profile *profile, enum activity activity, uint64_t now)
{
    if (is_wait(profile->activity))
        add_wait(&profile->current, profile->activity, seconds_since(profile, now));
    else
        add_turn(profile, seconds_since(profile, now));
    profile->has_begun |= activity == ACTIVITY_STEPS;
    profile->activity = activity;
    profile->since = now;
}

void profile_count_steps(struct profile *profile, size_t steps, size_t rows, bool first_ready)
{
    profile->current.steps += (double)steps;
    profile->current.rows += (double)rows;
    profile->current.first_ready_steps += first_ready ? (double)steps : 0;
}

void profile_add_timing(struct profile *profile, size_t env, struct placement placement,
                        const struct timing *timing)
{
    profile->envs[env].placement = placement;
    timing_add(&profile->envs[env].current, timing);
}

/* ---- Reading it ---- */

static struct window both_windows(const struct profile *profile)
{
    const struct window *a = &profile->current, *b = &profile->previous;

    return (struct window){.use = {a->use.waiting + b->use.waiting, a->use.serial + b->use.serial,
                                   a->use.overlapped + b->use.overlapped,
                                   a->use.paused + b->use.paused},
                           .other_waits = a->other_waits + b->other_waits,
                           .steps = a->steps + b->steps,
                           .rows = a->rows + b->rows,
                           .first_ready_steps = a->first_ready_steps + b->first_ready_steps};
}

/* Puts the envs that have told their times in `scratch`, and counts them. */
static size_t gather_loads(struct profile *profile)
{
    size_t count = 0;

    for (size_t i = 0; i < profile->env_count; i++) {
        struct env_load load = {i, profile->envs[i].placement, profile->envs[i].current};
        timing_add(&load.timing, &profile->envs[i].previous);
        if (load.timing.steps > 0)
            profile->scratch[count++] = load;
    }
    return count;
}

static struct advice advise(struct profile *profile, const struct window *window)
{
    const struct time_use *use = &window->use;
    double rounds = window->steps / (double)profile->env_count;
    struct advice_facts facts = {.setup = profile->setup,
                                 .rounds = rounds,
                                 .is_first_ready = window->first_ready_steps > window->steps / 2};
    struct load load;

    if (rounds > 0)
        facts.round = (struct time_use){use->waiting / rounds, use->serial / rounds,
                                        use->overlapped / rounds, use->paused / rounds};
    if (gather_loads(profile) == profile->env_count) {
        load = load_of(profile->scratch, profile->env_count);
        facts.load = &load;
    }
    return advice_for(&facts);
}

struct stats profile_read(struct profile *profile, uint64_t now)
{
    struct window window = both_windows(profile);
    struct stats stats = {.advice = advise(profile, &window)};
    size_t timed = gather_loads(profile);

    if (is_wait(profile->activity))
        add_wait(&window, profile->activity, seconds_since(profile, now));
    stats.seconds = time_use_total(&window.use);
    if (stats.seconds > 0) {
        stats.steps_per_second = window.rows / stats.seconds;
        stats.waiting = (window.use.waiting + window.other_waits) / stats.seconds;
    }
    stats.has_step_times = timed > 0;
    if (timed)
        stats.step_times = step_times_of(profile->scratch, timed);
    return stats;
}

/* ---- Telling the user ---- */

static void begin_window(struct profile *profile)
{
    profile->previous = profile->current;
    profile->current = (struct window){0};
    for (struct profiled_env *env = profile->envs; env < profile->envs + profile->env_count;
         env++) {
        env->previous = env->current;
        env->current = (struct timing){0};
    }
}

/* A learner's updates may be further apart than a window, so the whole run's pauses count too. */
static bool is_worth_telling(struct profile *profile, struct advice *advice)
{
    struct window window = profile->current;
    enum advice_kind before = profile->candidate;

    window.use.paused =
        fmax(window.use.paused, window.steps * profile->older_paused / profile->older_steps);
    *advice = advise(profile, &window);
    bool is_worth = advice_is_a_change(advice->kind) && advice->gain >= GAIN_WORTH_TELLING;
    profile->candidate = is_worth ? advice->kind : ADVICE_UNKNOWN;
    return is_worth && advice->kind == before;
}

bool profile_review(struct profile *profile, struct advice *advice)
{
    if (time_use_total(&profile->current.use) < WINDOW_SECONDS ||
        profile->current.steps < WINDOW_ROUNDS * (double)profile->env_count)
        return false;
    profile->older_paused += profile->current.use.paused;
    profile->older_steps += profile->current.steps;
    bool tells = !profile->has_told && is_worth_telling(profile, advice);
    profile->has_told |= tells;
    begin_window(profile);
    return tells;
}
