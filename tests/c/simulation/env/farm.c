/* What lies between the env and a hosted env: the route, the farm and the worker's loop. */
#include <inttypes.h>
#include <stdio.h>

#include "common/msgpack/writer.h"
#include "tests/c/simulation/env/world.h"

/* These are enough to pass the limits on replacements and on replays, and both at once. */
#define LONGEST_BURST 12
#define LONGEST_REPLAY_BURST 80

const char *farm_name(uint64_t event)
{
    static char name[32];

    snprintf(name, sizeof name, "farm-%" PRIu64 ":", event);
    return name;
}

static void pack_make_argument(struct buffer *out)
{
    const struct settings *settings = &world.settings;

    pack_array(out, MAKE_FIELD_COUNT);
    pack_uint(out, 0);
    pack_map(out, 3);
    pack_field_text(out, "autoreset", autoreset_name(settings->policy.autoreset));
    pack_field_bool(out, "start_records", keeps_records());
    pack_field_uint(out, "checkpoint_steps", settings->checkpoint_steps);
    pack_nil(out);
    pack_uint(out, 0);
    pack_uint(out, settings->recycle_steps);
    pack_uint(out, 0);
    pack_uint(out, DEFAULT_MAX_MESSAGE);
    pack_bool(out, true);
}

static void start_worker(struct lease *lease)
{
    struct buffer argument = {0};
    struct buffer out = {0};
    bool ended;

    lease->worker = (struct worker_context){.host = game_host(), .progress = &lease->progress};
    pack_make_argument(&argument);
    INVARIANT(hosted_env_run(&lease->worker, &lease->hosted, OP_MAKE, buffer_span(&argument), &out,
                             &ended) == FARM_OK);
    buffer_free(&argument);
    buffer_free(&out);
}

static void stop_worker(struct lease *lease)
{
    hosted_env_close(&lease->worker, &lease->hosted);
    buffer_free(&lease->worker.failure.details);
    buffer_free(&lease->worker.start);
    buffer_free(&lease->worker.checkpoint);
}

struct lease *farm_grant(void)
{
    struct lease *lease = must_allocate(1, sizeof *lease);

    start_worker(lease);
    return lease;
}

void farm_release(struct lease *lease)
{
    if (lease)
        stop_worker(lease);
    free(lease);
}

/* ---- Running an item ---- */

/* A worker that is being recycled leaves the item to its successor, and the holder is not told. */
static enum farm_status run_on_workers(struct lease *lease, struct item *item, struct span argument,
                                       struct buffer *out)
{
    struct buffer handover = {0};
    bool ended;
    int status = hosted_env_run(&lease->worker, &lease->hosted, item->op, argument, out, &ended);

    if (status != STATUS_HANDOVER)
        return (enum farm_status)status;
    coverage_note(SAW_recycling);
    item->recycled = true;
    buffer_assign(&handover, buffer_span(out));
    buffer_clear(out);
    stop_worker(lease);
    start_worker(lease);
    status = hosted_env_run(&lease->worker, &lease->hosted, OP_RESUME, buffer_span(&handover), out,
                            &ended);
    buffer_free(&handover);
    return (enum farm_status)status;
}

static enum farm_status run_in_arena(struct lease *lease, struct item *item, struct arena_ref place,
                                     struct span action, struct buffer *out)
{
    PROMISE(place.offset >= ARENA_OFFSET && place.offset + place.size <= ARENA_OFFSET + ARENA_SIZE,
            "an env names places only in its own part of the arena");
    struct buffer result = {
        .data = world.arena + (place.offset - ARENA_OFFSET), .capacity = place.size, .lent = true};
    enum farm_status status = run_on_workers(lease, item, action, &result);

    coverage_note(result.lent ? SAW_arena : SAW_outgrown_arena);
    if (result.lent)
        arena_ref_pack(out, (struct arena_ref){place.offset, result.size}, (struct span){NULL, 0});
    else
        buffer_assign(out, buffer_span(&result));
    buffer_free(&result);
    return status;
}

static void run(struct lease *lease, struct item *item, struct buffer *out)
{
    struct arena_ref place;
    struct span action;

    world.item = item;
    item->ran = true;
    item->status = arena_ref_read(item->argument, &place, &action)
                       ? run_in_arena(lease, item, place, action, out)
                       : run_on_workers(lease, item, item->argument, out);
    item->handed_over = item->op == OP_DEPART && item->status == FARM_OK &&
                        wire_type_of(buffer_span(out)) == WIRE_MAP;
}

/* ---- Trouble ---- */

static enum trouble any_trouble(enum env_state state)
{
    enum trouble trouble;

    do
        trouble = (enum trouble)roll(TROUBLE_COUNT);
    while (!trouble_can_strike(trouble, state));
    return trouble;
}

/* A burst may be in any state that waits, so that rare states get as many as common ones. */
static void begin_burst(void)
{
    enum env_state state = (enum env_state)(ENV_IDLE + 1 + roll(ENV_STATE_COUNT - 1));
    unsigned length = (unsigned)roll(state == ENV_REPLAYING ? LONGEST_REPLAY_BURST : LONGEST_BURST);

    world.bursts[state] = (struct burst){any_trouble(state), length};
}

enum trouble farm_choose_trouble(enum env_state state)
{
    struct burst *burst = &world.bursts[state];

    if (!world.settings.trouble)
        return TROUBLE_NONE;
    if (burst->left) {
        burst->left--;
        return burst->trouble;
    }
    if (!chance(state == ENV_AWAITING_LEASE ? world.settings.trouble / 2 : world.settings.trouble))
        return TROUBLE_NONE;
    if (chance(world.settings.bursts))
        begin_burst();
    return any_trouble(state);
}

static enum flaw flaw_of(enum trouble trouble)
{
    if (trouble == TROUBLE_RAISES_BEFORE)
        return FLAW_RAISES_BEFORE;
    if (trouble == TROUBLE_RAISES_AFTER)
        return FLAW_RAISES_AFTER;
    return trouble == TROUBLE_CANNOT_TRAVEL ? FLAW_CANNOT_TRAVEL : FLAW_NONE;
}

/* In a step, the flaw is at times in the autoreset. */
static void force_flaw(const struct item *item)
{
    bool in_reset =
        item->op == OP_RESET || item->op == OP_RESUME || (world.input.op == OP_STEP && chance(30));

    memset(world.forced, 0, sizeof world.forced);
    if (flaw_of(item->trouble))
        world.forced[in_reset ? OP_RESET : world.input.op] = flaw_of(item->trouble);
}

static bool reaches_worker(enum trouble trouble)
{
    if (trouble == TROUBLE_DIES_BLAMED || trouble == TROUBLE_FARM_LOST)
        return chance(50);
    return trouble != TROUBLE_DIES_BEFORE && trouble != TROUBLE_STALE_LEASE &&
           trouble != TROUBLE_BUILD_ERROR && trouble != TROUBLE_UNDELIVERED;
}

/* The failure that takes the place of the worker's answer, or FARM_OK if that answer stands. */
static enum farm_status failure_of(const struct item *item)
{
    switch (item->trouble) {
    case TROUBLE_DIES_BEFORE:
    case TROUBLE_DIES_AFTER:
    case TROUBLE_DIES_BLAMED:
        return FARM_EFAULT;
    case TROUBLE_FARM_LOST:
        return FARM_ELOST;
    case TROUBLE_STALE_LEASE:
        return FARM_ESTALE;
    case TROUBLE_BUILD_ERROR:
        return FARM_EBUILD;
    case TROUBLE_NONSENSE_ERROR:
        return FARM_EPROTOCOL;
    case TROUBLE_TOO_LARGE:
        return item->status == FARM_OK ? FARM_ELIMIT : FARM_OK;
    case TROUBLE_UNDELIVERED:
        return chance(50) ? FARM_ELIMIT : FARM_ENOMEM;
    default:
        return FARM_OK;
    }
}

static void pack_failure(const struct item *item, struct buffer *out)
{
    buffer_clear(out);
    if (item->trouble == TROUBLE_NONSENSE_ERROR) {
        pack_uint(out, 7);
        return;
    }
    pack_array(out, 4);
    pack_text(out, farmer_status_name(item->status));
    pack_text(out, "something went wrong");
    pack_nil(out);
    pack_bool(out, item->blamed);
}

/* A call may give any value, and a restore without a replay gives none that is read. */
static void spoil_result(struct item *item, struct buffer *out)
{
    if (item->trouble == TROUBLE_OTHER_SPACES) {
        buffer_clear(out);
        pack_map(out, 0);
        item->status = FARM_ECONFIG;
        item->struck = true;
    } else if (item->trouble == TROUBLE_NONSENSE_RESULT && item->op != OP_CALL &&
               (item->op != OP_RESTORE || item->replays)) {
        buffer_clear(out);
        if (chance(50))
            pack_nil(out);
        else
            arena_ref_pack(out, (struct arena_ref){ARENA_OFFSET, ARENA_SIZE}, (struct span){0});
        item->status = item->replays ? FARM_OK : FARM_EPROTOCOL;
        item->struck = true;
    }
}

struct env_outcome farm_run(struct lease *lease, struct item *item, struct buffer *payload)
{
    if (item->op != OP_INSPECT)
        force_flaw(item);
    if (reaches_worker(item->trouble))
        run(lease, item, payload);

    enum farm_status failure = failure_of(item);
    item->blamed =
        item->trouble == TROUBLE_DIES_BLAMED || (!failure && item->status == FARM_EFAULT);
    if (failure) {
        item->status = failure;
        item->struck = true;
    }
    enum farm_status status = item->status;
    if (status == FARM_OK)
        spoil_result(item, payload);
    else
        pack_failure(item, payload);

    lease->ended = ends_lease(item->status);
    lease->half_restored = item->op == OP_RESTORE && item->ran && (status || item->struck);
    return (struct env_outcome){.status = status,
                                .payload = buffer_span(payload),
                                .delivered = item->trouble != TROUBLE_UNDELIVERED,
                                .farm = farm_name(world.event)};
}
