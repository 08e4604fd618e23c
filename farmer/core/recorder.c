#include "farmer/core/recorder.h"

#include "common/msgpack/writer.h"

#define ITEM_OVERHEAD 16

static void start_over(struct journal *journal, struct span state, bool mid_episode)
{
    buffer_assign(&journal->state, state);
    buffer_clear(&journal->items);
    journal->count = journal->digest = 0;
    journal->mid_episode = mid_episode;
    journal->overflowed = journal->state.failed;
}

static void add(struct journal *journal, enum op op, struct span argument)
{
    size_t size = journal->state.size + journal->items.size + argument.size + ITEM_OVERHEAD;

    if (!journal->overflowed && size <= journal->limit) {
        pack_array(&journal->items, 2);
        pack_text(&journal->items, op_name(op));
        pack_raw(&journal->items, argument);
        journal->count++;
    }
    journal->overflowed |= size > journal->limit || journal->items.failed;
    if (journal->overflowed)
        journal_free(journal);
}

void journal_note_reset(struct journal *journal, struct span argument,
                        const struct transition *transition)
{
    if (!journal->limit)
        return;
    start_over(journal, transition->start, false);
    add(journal, OP_RESET, argument);
    journal->digest = transition_digest(transition, 0);
}

void journal_note_step(struct journal *journal, struct span action,
                       const struct transition *transition)
{
    if (!journal->limit)
        return;
    if (transition->start.size) {
        journal_note_reset(journal, (struct span){NULL, 0}, transition);
        return;
    }
    /* It is from before this step, so that there is always a result to verify it by. */
    if (transition->checkpoint.size)
        start_over(journal, transition->checkpoint, true);
    add(journal, OP_STEP, action);
    if (!journal->overflowed)
        journal->digest = transition_digest(transition, journal->digest);
}

static bool only_reads(struct span call)
{
    struct span verb = wire_text(wire_at(call, 0));
    return span_is(verb, "get") || span_is(verb, "has") || span_is(verb, "is_wrapped");
}

void journal_note_other(struct journal *journal, enum op op, struct span argument)
{
    if (journal->limit && (op != OP_CALL || !only_reads(argument)))
        add(journal, op, argument);
}

void journal_pack(const struct journal *journal, struct buffer *out)
{
    pack_map(out, 3);
    pack_field_raw(out, "state", buffer_span(&journal->state));
    pack_field_bool(out, "mid_episode", journal->mid_episode);
    pack_text(out, "replay");
    pack_array(out, journal->count);
    buffer_append(out, journal->items.data, journal->items.size);
}

void journal_free(struct journal *journal)
{
    buffer_free(&journal->state);
    buffer_free(&journal->items);
}
