/* The trainer's own snapshots, and what docs/snapshots.md says must follow from restoring one. */
#include "common/msgpack/writer.h"
#include "farmer/core/loading.h"
#include "tests/c/simulation/env/world.h"

#define MOST_RETRIES 3

static struct reference *const reference = &world.reference;
static struct entry *const entry = &world.main;

void snapshots_take(void)
{
    struct buffer bytes = {0};
    bool is_possible = reference->begun && !reference->broken;

    if (env_snapshot(&entry->env, &(struct snapshot_origin){0}, &bytes, NULL) == FARM_OK) {
        PROMISE(is_possible, "only an env with an episode has a snapshot");
        buffer_swap(&world.saved.bytes, &bytes);
        world.saved.reference = *reference;
    } else {
        PROMISE(!is_possible || (!reference->replaced && !rules_record_is_whole()),
                "a snapshot is refused only as documented");
    }
    buffer_free(&bytes);
}

void snapshots_check_item(const struct item *item)
{
    bool is_unfit = rules_show_farm_unfit(item, false);
    bool is_retried = !is_unfit && item_is_mishap(item) && ++world.limits.replays <= MOST_RETRIES;
    bool has_succeeded = !entry->busy && entry->env.status == FARM_OK;

    PROMISE(entry->excluded == is_unfit, "a farm is excluded only if it cannot serve the env");
    PROMISE((entry->owed == OWED_LEASE) == (is_unfit || is_retried),
            "a snapshot is tried again only after a mishap, and three times at most");
    if (item->op != OP_RESTORE)
        return;
    PROMISE(!has_succeeded || (!item->struck && item->status == FARM_OK),
            "a snapshot that went otherwise is not trusted");
    PROMISE(has_succeeded || item->struck || world.saved.reference.unrepeatable,
            "a faithful snapshot is accepted");
}

static void check_restored(void)
{
    struct span shown = wire_text(entry->env.episode.transition.observation);

    *reference = world.saved.reference;
    world.limits = (struct limits){0};
    coverage_note(reference->replaced ? SAW_restore_of_lost_episode : SAW_restore);
    if (reference->replaced)
        reference_replace(0);
    reference_check_instance("a restored instance equals the one that the snapshot was taken of");
    PROMISE(span_equal(shown, (struct span){(const uint8_t *)&reference->observation,
                                            sizeof reference->observation}),
            "a restore gives the snapshot's observation");
}

/* The old instance has gone, so the episode goes on only by a replay. */
static void check_lost(void)
{
    coverage_note(SAW_failed_restore_without_room);
    world.limits.move_postponed = false;
    if (entry->env.fate != EPISODE_INTACT) {
        PROMISE(reference->replaced || !rules_record_is_whole(),
                "a failed restore costs no episode that can be replayed");
        reference_replace(MADE_ROOM);
        world.limits.lost_at = 0;
    } else {
        PROMISE(!reference->replaced || !reference->begun, "an episode that was given up stays so");
        reference->replaced = false;
        world.limits.lost_at = MADE_ROOM;
    }
}

void snapshots_restore(void)
{
    struct buffer *argument = &entry->env.operation.argument;
    const struct lease *before = entry->lease;

    world.input = (struct input){.op = OP_RESTORE};
    world.repairs = world.lease_came_back = false;
    world.limits.replays = 0;
    buffer_clear(argument);
    pack_array(argument, 2);
    pack_bin(argument, world.saved.bytes.data, world.saved.bytes.size);
    pack_nil(argument);
    batch_run_operation();

    PROMISE(!world.aside, "no lease stays aside after a restore");
    world.stream = mix(world.stream, entry->env.status);
    if (entry->env.status == FARM_OK) {
        check_restored();
    } else if (world.lease_came_back) {
        coverage_note(SAW_failed_restore);
        PROMISE(entry->lease == before, "a failed restore leaves the env its instance");
    } else {
        PROMISE(!entry->lease, "an instance that has refused a snapshot is released");
        check_lost();
    }
}
