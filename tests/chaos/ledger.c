#include "tests/chaos/ledger.h"

#include <stdio.h>
#include <stdlib.h>

#define REQUIRE(condition) ((condition) ? (void)0 : reject(ledger, seen, #condition))

static void show(const char *title, const struct probe_observation *shown)
{
    fprintf(stderr, "  %s: step %g (%g in all) of episode %g, sum %f, last %f, pid %g, slot %g\n",
            title, shown->steps, shown->all_steps, shown->episode, shown->sum, shown->last,
            shown->pid, shown->slot);
}

static void reject(const struct ledger *ledger, const struct probe_observation *seen,
                   const char *condition)
{
    fprintf(stderr, "env %u, sent %f, breaks %s\n", ledger->id, ledger->action.value, condition);
    show("before", &ledger->last);
    show("now", seen);
    _Exit(EXIT_FAILURE);
}

/* Values are multiples of a power of two, so their sums are exact. */
struct probe_action ledger_next_action(struct ledger *ledger)
{
    unsigned long scattered = (++ledger->actions * 2531 + ledger->id * 977) % 4096;

    ledger->action.value = 8 + (double)(scattered * LEDGER_MOST_ENVS + ledger->id) / 16384;
    ledger->action.command = scattered % 61 ? PROBE_SLEEP : PROBE_END;
    return ledger->action;
}

static void check_whole(const struct ledger *ledger, const struct probe_observation *seen)
{
    const double *elements = (const double *)seen;
    size_t first = sizeof *seen / sizeof *elements;

    for (size_t i = first; i < first + LEDGER_EXTRA_ELEMENTS; i++)
        REQUIRE(elements[i] == (double)i + seen->steps);
}

/* A replayable probe names its instance in the info, which a replay does not compare. */
static struct ledger_instance instance_of(const struct ledger *ledger,
                                          const struct farmer_result *result)
{
    const struct probe_observation *seen = result->observation;
    struct ledger_instance instance = {seen->pid, seen->all_steps};

    if (ledger->rules.replayable) {
        REQUIRE(farmer_info_number(result, "pid", &instance.pid));
        REQUIRE(farmer_info_number(result, "all_steps", &instance.steps));
    }
    return instance;
}

/* Without replay, an episode begins on the last one's env, or on an env that has never stepped. */
static void check_unused_or_same(const struct ledger *ledger, const struct probe_observation *seen)
{
    bool same_env = ledger->missed_results ||
                    (seen->pid == ledger->last.pid && seen->all_steps == ledger->last.all_steps);

    REQUIRE(seen->all_steps == 0 || (same_env && !ledger->replaced));
}

void ledger_begin_episode(struct ledger *ledger, const struct farmer_result *result)
{
    const struct probe_observation *seen = result->observation;

    check_whole(ledger, seen);
    REQUIRE(seen->steps == 0 && seen->sum == 0);
    if (!ledger->rules.replay)
        check_unused_or_same(ledger, seen);
    else if (!ledger->replaced && !ledger->missed_results)
        ledger->counts.restarted += seen->episode != ledger->last.episode + 1;
    ledger->last = *seen;
    ledger->instance = instance_of(ledger, result);
    ledger->over = ledger->replaced = ledger->missed_results = false;
    ledger->counts.episodes++;
}

void ledger_take_failure(struct ledger *ledger)
{
    ledger->over = ledger->replaced = true;
    ledger->steps_since_fault = 0;
}

/* The reasons are those of docs/replay.md that this env and its options can give rise to. */
static bool explains_fallback(const struct ledger_rules *rules, const char *fault)
{
    if (!strstr(fault, "not replayed"))
        return false;
    return strstr(fault, "ended its worker") || strstr(fault, "too many replays") ||
           (rules->small_record && strstr(fault, "replay_limit")) ||
           (!rules->replayable && strstr(fault, "other results"));
}

static void take_fault(struct ledger *ledger, const struct farmer_result *result,
                       const struct probe_observation *seen)
{
    fprintf(stderr, "env %u is cut short: %s\n", ledger->id, result->fault);
    REQUIRE(result->fault[0] && result->truncated && !result->terminated && result->reward == 0);
    REQUIRE(seen->draw == ledger->last.draw && seen->sum == ledger->last.sum);
    REQUIRE(!ledger->rules.replay || explains_fallback(&ledger->rules, result->fault));
    ledger_take_failure(ledger);
    ledger->counts.cut_short++;
}

/* An instance that takes over has run each step of the episode once, or those since a checkpoint.
 */
static void follow_instance(struct ledger *ledger, const struct farmer_result *result)
{
    const struct probe_observation *seen = result->observation;
    struct ledger_instance instance = instance_of(ledger, result);

    if (instance.pid == ledger->instance.pid) {
        REQUIRE(instance.steps == ledger->instance.steps + 1);
    } else {
        bool skipped_steps = instance.steps < seen->steps;
        REQUIRE(instance.steps == seen->steps || (ledger->rules.checkpoints && skipped_steps));
        ledger->counts.continued++;
        ledger->counts.from_checkpoint += skipped_steps;
    }
    ledger->instance = instance;
}

static void take_plain_step(struct ledger *ledger, const struct farmer_result *result,
                            const struct probe_observation *seen)
{
    const struct probe_observation *last = &ledger->last;
    double value = ledger->action.value;

    REQUIRE(seen->pid == last->pid && seen->slot == last->slot && seen->episode == last->episode);
    REQUIRE(seen->steps == last->steps + 1);
    if (!ledger->rules.replayable)
        REQUIRE(seen->all_steps == last->all_steps + 1);
    else if (!result->final_observation) /* With one, the info is that of the next episode. */
        follow_instance(ledger, result);
    REQUIRE(seen->last == value && seen->sum == last->sum + value && result->reward == value);
    REQUIRE(result->terminated == (ledger->action.command == PROBE_END));
    REQUIRE(result->truncated == (seen->steps == LEDGER_EPISODE_LENGTH));
    ledger->last = *seen;
    ledger->over = result->terminated || result->truncated;
    ledger->counts.steps++;
    ledger->steps_since_fault++;
}

void ledger_take_step(struct ledger *ledger, const struct farmer_result *result)
{
    const struct probe_observation *seen =
        result->final_observation ? result->final_observation : result->observation;

    if (ledger->over) {
        REQUIRE(!result->fault && !result->terminated && !result->truncated && result->reward == 0);
        ledger_begin_episode(ledger, result);
        return;
    }
    check_whole(ledger, seen);
    if (result->fault)
        take_fault(ledger, result, seen);
    else
        take_plain_step(ledger, result, seen);
    REQUIRE((result->final_observation != NULL) == (ledger->rules.same_step && ledger->over));
    if (result->final_observation)
        ledger_begin_episode(ledger, result);
}
