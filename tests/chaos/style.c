#include "tests/chaos/style.h"

#include <stdio.h>
#include <stdlib.h>

#define FINAL_STEPS 50

atomic_bool style_faults_over;

void must(enum farm_status status, const char *who, const struct farm_error *err)
{
    if (status == FARM_OK)
        return;
    fprintf(stderr, "%s: %s: %s\n", who, farmer_status_name(status), err->message);
    _Exit(EXIT_FAILURE);
}

/* A NULL `value` matches any. */
static bool has_option(const struct style *style, const char *name, const char *value)
{
    for (const struct farmer_option *option = style->options; option->name; option++)
        if (strcmp(option->name, name) == 0)
            return !value || strcmp(option->value, value) == 0;
    return false;
}

static struct ledger_rules rules_of(const struct style *style)
{
    return (struct ledger_rules){
        .same_step = has_option(style, "autoreset", "same_step"),
        .replay = has_option(style, "on_fault", "replay"),
        .replayable = has_option(style, "env_kwargs", LEDGER_KWARGS(true)),
        .checkpoints = !has_option(style, "checkpoint_steps", "0"),
        .small_record = has_option(style, "replay_limit", NULL),
    };
}

static bool is_finished(struct style *style)
{
    bool faults_over = style_faults_over;
    bool finished = true;

    for (size_t i = 0; i < style->count; i++) {
        if (!faults_over)
            style->ledgers[i].steps_since_fault = 0;
        finished &= style->ledgers[i].steps_since_fault >= FINAL_STEPS;
    }
    return finished;
}

static bool is_fault(enum farm_status status)
{
    return status == FARM_EFAULT || status == FARM_ELOST || status == FARM_ESTALE;
}

/* Unless on_fault is "raise", only a run of replacements that fail may be raised. */
static void take_raised_fault(struct style *style, enum farm_status status,
                              const struct farm_error *err)
{
    bool raises = has_option(style, "on_fault", "raise");

    if (!is_fault(status) || !(raises || strstr(err->message, "replacements in a row")))
        must(status, style->name, err);
    fprintf(stderr, "%s: raised: %s\n", style->name, err->message);
    style->raised++;
    for (size_t i = 0; i < style->count; i++) {
        style->ledgers[i].steps_since_fault = 0;
        style->ledgers[i].missed_results = true;
    }
}

static void reset_all(struct style *style)
{
    struct farm_error err;
    enum farm_status status;

    while ((status = farmer_batch_reset(style->batch, NULL, NULL, NULL, &err)) != FARM_OK)
        take_raised_fault(style, status, &err);
    for (size_t i = 0; i < STYLE_ENVS; i++)
        ledger_begin_episode(&style->ledgers[i], farmer_batch_result(style->batch, i));
}

/* Returns whether the call gave results. If it did not, every env has begun a new episode. */
static bool check_batch_call(struct style *style, enum farm_status status,
                             const struct farm_error *err)
{
    if (status == FARM_OK)
        return true;
    take_raised_fault(style, status, err);
    reset_all(style);
    return false;
}

static void take_step(struct style *style, size_t index)
{
    ledger_take_step(&style->ledgers[index], farmer_batch_result(style->batch, index));
}

static void train_in_lock_step(struct style *style)
{
    struct probe_action actions[STYLE_ENVS];
    struct farm_error err;

    while (!is_finished(style)) {
        for (size_t i = 0; i < STYLE_ENVS; i++)
            actions[i] = ledger_next_action(&style->ledgers[i]);
        enum farm_status status = farmer_batch_step(style->batch, actions, sizeof actions, &err);
        if (check_batch_call(style, status, &err))
            for (size_t i = 0; i < STYLE_ENVS; i++)
                take_step(style, i);
    }
}

static void send_steps(struct style *style, const size_t *indices, size_t count)
{
    struct probe_action actions[STYLE_ENVS];
    struct farm_error err;

    for (size_t i = 0; i < count; i++)
        actions[i] = ledger_next_action(&style->ledgers[indices[i]]);
    must(farmer_batch_send(style->batch, indices, count, actions, count * sizeof *actions, &err),
         style->name, &err);
}

static void train_first_ready(struct style *style)
{
    enum { HALF = STYLE_ENVS / 2 };
    size_t all[STYLE_ENVS], ready[HALF];
    struct farm_error err;

    for (size_t i = 0; i < STYLE_ENVS; i++)
        all[i] = i;
    send_steps(style, all, STYLE_ENVS);
    while (!is_finished(style)) {
        enum farm_status status = farmer_batch_recv(style->batch, ready, HALF, STYLE_TIMEOUT, &err);
        if (!check_batch_call(style, status, &err)) {
            send_steps(style, all, STYLE_ENVS);
            continue;
        }
        for (size_t i = 0; i < HALF; i++)
            take_step(style, ready[i]);
        send_steps(style, ready, HALF);
    }
}

static enum farm_status play_episode(struct farmer_lease *lease, struct ledger *ledger,
                                     struct farm_error *err)
{
    const struct farmer_result *result;
    enum farm_status status = farmer_reset(lease, NULL, NULL, &result, err);

    if (status == FARM_OK)
        ledger_begin_episode(ledger, result);
    while (status == FARM_OK && !ledger->over) {
        struct probe_action action = ledger_next_action(ledger);
        if ((status = farmer_step(lease, &action, sizeof action, &result, err)) == FARM_OK)
            ledger_take_step(ledger, result);
    }
    return status;
}

static void release_lease(struct style *style, struct farmer_lease *lease)
{
    style->replays += farmer_lease_counter(lease, "replays");
    style->fallbacks += farmer_lease_counter(lease, "fallbacks");
    style->moves += farmer_lease_counter(lease, "moves");
    farmer_release(lease);
}

static enum farm_status play_lease(struct style *style, struct farm_error *err)
{
    struct farmer_lease *lease;
    enum farm_status status =
        farmer_acquire(style->farmer, "probe", STYLE_TIMEOUT, style->options, &lease, err);

    if (status != FARM_OK)
        return status;
    style->ledgers[0].replaced = true;
    for (unsigned i = 0; i < style->episodes_per_lease; i++)
        if (status == FARM_OK && !is_finished(style))
            status = play_episode(lease, &style->ledgers[0], err);
    release_lease(style, lease);
    return status;
}

static void train_on_single_leases(struct style *style)
{
    struct farm_error err;

    while (!is_finished(style)) {
        enum farm_status status = play_lease(style, &err);
        if (status != FARM_OK)
            take_raised_fault(style, status, &err);
    }
}

void style_begin(struct style *style, struct farmer *farmer, unsigned first_id)
{
    struct farm_error err;

    style->farmer = farmer;
    style->count = style->loop == SINGLE_LEASE ? 1 : STYLE_ENVS;
    for (unsigned i = 0; i < style->count; i++)
        style->ledgers[i] = (struct ledger){.id = first_id + i, .rules = rules_of(style)};
    if (style->loop == SINGLE_LEASE)
        return;
    must(farmer_batch_acquire(farmer, "probe", STYLE_ENVS, STYLE_TIMEOUT, style->options,
                              &style->batch, &err),
         style->name, &err);
    reset_all(style);
}

static void release_batch(struct style *style)
{
    style->replays = farmer_batch_counter(style->batch, "replays");
    style->fallbacks = farmer_batch_counter(style->batch, "fallbacks");
    style->moves = farmer_batch_counter(style->batch, "moves");
    farmer_batch_release(style->batch);
}

static struct ledger_counts total_counts(const struct style *style)
{
    struct ledger_counts total = {0};

    for (size_t i = 0; i < style->count; i++) {
        const struct ledger_counts *counts = &style->ledgers[i].counts;
        total.steps += counts->steps;
        total.episodes += counts->episodes;
        total.cut_short += counts->cut_short;
        total.continued += counts->continued;
        total.from_checkpoint += counts->from_checkpoint;
        total.restarted += counts->restarted;
    }
    return total;
}

/* The library must have counted all that the ledgers saw. It may count more, since a ledger cannot
 * see a replay between two episodes, or two replays within one step. */
static void check_counters(const struct style *style)
{
    struct ledger_counts seen = total_counts(style);
    unsigned long broken = rules_of(style).replay ? seen.cut_short + seen.restarted : 0;

    if (seen.continued <= style->replays + style->moves && broken <= style->fallbacks)
        return;
    fprintf(stderr,
            "%s: %lu episodes changed process and %lu broke, but the counters have %lu replays, "
            "%lu moves and %lu fallbacks\n",
            style->name, seen.continued, broken, style->replays, style->moves, style->fallbacks);
    _Exit(EXIT_FAILURE);
}

void style_train(struct style *style)
{
    switch (style->loop) {
    case LOCK_STEP:
        train_in_lock_step(style);
        break;
    case FIRST_READY:
        train_first_ready(style);
        break;
    case SINGLE_LEASE:
        train_on_single_leases(style);
        break;
    }
    if (style->batch)
        release_batch(style);
    check_counters(style);
}

void style_print_heading(void)
{
    puts("style\tsteps\tepisodes\tcut short\traised\treplays\tfallbacks\tmoves\tcontinued\t"
         "checkpoint");
}

void style_print_figures(const struct style *style)
{
    struct ledger_counts seen = total_counts(style);

    printf("%s\t%lu\t%lu\t%lu\t%lu\t%lu\t%lu\t%lu\t%lu\t%lu\n", style->name, seen.steps,
           seen.episodes, seen.cut_short, style->raised, style->replays, style->fallbacks,
           style->moves, seen.continued, seen.from_checkpoint);
}
