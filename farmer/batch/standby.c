#include "farmer/batch/standby.h"

#include "farmer/batch/provision.h"
#include "farmer/net/context.h"

static bool must_move(const struct farmer_batch *batch, const struct member *member)
{
    return member->tenancy.route && member->tenancy.site->draining &&
           order_keeps_records(&batch->order);
}

static bool make_understudies(struct farmer_batch *batch)
{
    batch->understudies = calloc(batch->order.count, sizeof *batch->understudies);
    for (size_t i = 0; batch->understudies && i < batch->order.count; i++)
        member_init(&batch->understudies[i], i, true);
    return batch->understudies != NULL;
}

size_t moving_review(struct farmer_batch *batch, struct member **wanting, size_t most)
{
    size_t count = 0;

    for (size_t i = 0; i < batch->order.count; i++) {
        struct member *member = &batch->members[i];
        bool moves = must_move(batch, member);
        if (!batch->understudies && !(moves && make_understudies(batch)))
            continue;

        struct member *understudy = &batch->understudies[i];
        if (member->on_trial)
            continue;
        member->stays_for_episode &= moves;
        if (member->tenancy.route && (!moves || !member_is_ready_standby(understudy)))
            member_dismiss_standby(batch, understudy);
        if (moves && !understudy->tenancy.route && count < most)
            wanting[count++] = understudy;
    }
    return count;
}

struct member *moving_understudy(const struct farmer_batch *batch, const struct member *member)
{
    struct member *understudy = batch->understudies ? &batch->understudies[member->index] : NULL;
    return understudy && member_is_ready_standby(understudy) ? understudy : NULL;
}

static void swap_leases(struct member *member, struct member *understudy)
{
    struct tenancy kept = {0};

    courier_move(&member->tenancy, &kept);
    courier_move(&understudy->tenancy, &member->tenancy);
    courier_move(&kept, &understudy->tenancy);
}

void moving_begin(struct member *member, struct member *understudy)
{
    swap_leases(member, understudy);
    member->on_trial = true;
}

static void end_trial(struct farmer_batch *batch, struct member *member)
{
    member->on_trial = false;
    member_dismiss_standby(batch, &batch->understudies[member->index]);
    supply_review_standbys(batch);
}

void moving_complete(struct farmer_batch *batch, struct member *member)
{
    batch->counts[COUNT_MOVES]++;
    member->stays_for_episode = false;
    farmer_log(batch->farmer, FARMER_LOG_INFO, "env %zu has moved from %s to %s", member->index,
               batch->understudies[member->index].tenancy.site->name, member->tenancy.site->name);
    end_trial(batch, member);
}

void moving_revert(struct farmer_batch *batch, struct member *member, const char *obstacle,
                   bool lasting, mono_ms now)
{
    swap_leases(member, &batch->understudies[member->index]);
    member->stays_for_episode |= lasting;
    farmer_log(batch->farmer, FARMER_LOG_WARNING, "env %zu will leave %s %s: %s", member->index,
               member->tenancy.site->name,
               lasting ? "at its episode's end, and not by replay" : "at another try", obstacle);
    end_trial(batch, member);
    member_proceed(batch, member, now);
}
