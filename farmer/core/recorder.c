#include "farmer/core/recorder.h"

#include "common/msgpack/writer.h"

#define ENTRY_OVERHEAD 16

static void start_over(struct recorder *recorder, struct span state, bool mid_episode)
{
    buffer_assign(&recorder->state, state);
    buffer_clear(&recorder->items);
    recorder->count = recorder->digest = 0;
    recorder->mid_episode = mid_episode;
    recorder->overflowed = recorder->state.failed;
}

static void add(struct recorder *recorder, enum op op, struct span argument)
{
    size_t size = recorder->state.size + recorder->items.size + argument.size + ENTRY_OVERHEAD;

    if (!recorder->overflowed && size <= recorder->limit) {
        pack_array(&recorder->items, 2);
        pack_text(&recorder->items, op_name(op));
        pack_raw(&recorder->items, argument);
        recorder->count++;
    }
    recorder->overflowed |= size > recorder->limit || recorder->items.failed;
    if (recorder->overflowed)
        recorder_free(recorder);
}

void recorder_note_reset(struct recorder *recorder, struct span argument,
                         const struct transition *transition)
{
    if (!recorder->limit)
        return;
    start_over(recorder, transition->start, false);
    add(recorder, OP_RESET, argument);
    recorder->digest = transition_digest(transition, 0);
}

void recorder_note_step(struct recorder *recorder, struct span action,
                        const struct transition *transition)
{
    if (!recorder->limit)
        return;
    if (transition->start.size) {
        recorder_note_reset(recorder, (struct span){NULL, 0}, transition);
        return;
    }
    /* It is from before this step, so that there is always a result to verify it by. */
    if (transition->checkpoint.size)
        start_over(recorder, transition->checkpoint, true);
    add(recorder, OP_STEP, action);
    if (!recorder->overflowed)
        recorder->digest = transition_digest(transition, recorder->digest);
}

static bool only_reads(struct span call)
{
    struct span verb = wire_text(wire_at(call, 0));
    return span_is(verb, "get") || span_is(verb, "has") || span_is(verb, "is_wrapped");
}

void recorder_note_other(struct recorder *recorder, enum op op, struct span argument)
{
    if (recorder->limit && (op != OP_CALL || !only_reads(argument)))
        add(recorder, op, argument);
}

void recorder_pack(const struct recorder *recorder, struct buffer *out)
{
    pack_map(out, 3);
    pack_field_raw(out, "state", buffer_span(&recorder->state));
    pack_field_bool(out, "mid_episode", recorder->mid_episode);
    pack_text(out, "replay");
    pack_array(out, recorder->count);
    buffer_append(out, recorder->items.data, recorder->items.size);
}

void recorder_free(struct recorder *recorder)
{
    buffer_free(&recorder->state);
    buffer_free(&recorder->items);
}
