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

static void begin_episode(struct ledger *ledger, const struct probe_observation *seen)
{
    bool same_env = seen->pid == ledger->last.pid && seen->all_steps == ledger->last.all_steps;

    check_whole(ledger, seen);
    REQUIRE(seen->steps == 0 && seen->sum == 0);
    REQUIRE(seen->all_steps == 0 || (same_env && !ledger->replaced));
    ledger->last = *seen;
    ledger->over = ledger->replaced = false;
    ledger->episodes++;
}

void ledger_take_reset(struct ledger *ledger, const struct farmer_result *result)
{
    begin_episode(ledger, result->observation);
}

void ledger_take_failure(struct ledger *ledger)
{
    ledger->over = ledger->replaced = true;
    ledger->steps_since_fault = 0;
    ledger->faults++;
}

static void take_fault(struct ledger *ledger, const struct farmer_result *result,
                       const struct probe_observation *seen)
{
    REQUIRE(result->fault[0] && result->truncated && !result->terminated && result->reward == 0);
    REQUIRE(seen->draw == ledger->last.draw && seen->sum == ledger->last.sum);
    ledger_take_failure(ledger);
}

static void take_plain_step(struct ledger *ledger, const struct farmer_result *result,
                            const struct probe_observation *seen)
{
    const struct probe_observation *last = &ledger->last;
    double value = ledger->action.value;

    REQUIRE(seen->pid == last->pid && seen->slot == last->slot && seen->episode == last->episode);
    REQUIRE(seen->steps == last->steps + 1 && seen->all_steps == last->all_steps + 1);
    REQUIRE(seen->last == value && seen->sum == last->sum + value && result->reward == value);
    REQUIRE(result->terminated == (ledger->action.command == PROBE_END));
    REQUIRE(result->truncated == (seen->steps == LEDGER_EPISODE_LENGTH));
    ledger->last = *seen;
    ledger->over = result->terminated || result->truncated;
    ledger->steps++;
    ledger->steps_since_fault++;
}

void ledger_take_step(struct ledger *ledger, const struct farmer_result *result, bool same_step)
{
    const struct probe_observation *seen =
        result->final_observation ? result->final_observation : result->observation;

    if (ledger->over) {
        REQUIRE(!result->fault && !result->terminated && !result->truncated && result->reward == 0);
        begin_episode(ledger, seen);
        return;
    }
    check_whole(ledger, seen);
    if (result->fault)
        take_fault(ledger, result, seen);
    else
        take_plain_step(ledger, result, seen);
    REQUIRE((result->final_observation != NULL) == (same_step && ledger->over));
    if (result->final_observation)
        begin_episode(ledger, result->observation);
}
