#include "farmer/core/episode.h"

#include "common/msgpack/typed_value.h"
#include "common/msgpack/writer.h"

#define FAULT_KEY "fault"

/* Makes `payload`, which must last, the latest transition, if it is one. */
static bool adopt_lasting(struct episode *episode, struct span payload)
{
    struct transition transition;

    if (!transition_read(payload, &transition))
        return false;
    episode->transition = transition;
    episode->transitions++;
    episode->over =
        (transition.terminated || transition.truncated) && !transition.final_observation.size;
    return true;
}

static bool adopt(struct episode *episode)
{
    if (episode->incoming.failed || !adopt_lasting(episode, buffer_span(&episode->incoming)))
        return false;
    buffer_swap(&episode->payload, &episode->incoming);
    return true;
}

struct arena_ref episode_next_place(const struct episode *episode)
{
    size_t half = episode->shared.size / 2;
    bool in_first =
        (uintptr_t)episode->transition.observation.data - (uintptr_t)episode->shared.data < half;
    return (struct arena_ref){episode->shared_offset + (in_first ? half : 0), half};
}

static bool adopt_step(struct episode *episode, struct span payload)
{
    struct arena_ref place;

    if (!episode->shared.size || !arena_ref_read(payload, &place, &payload)) {
        buffer_assign(&episode->incoming, payload);
        return adopt(episode);
    }
    struct arena_ref asked = episode_next_place(episode);
    const uint8_t *data = episode->shared.data + (asked.offset - episode->shared_offset);
    return place.offset == asked.offset && place.size <= asked.size &&
           adopt_lasting(episode, (struct span){data, place.size});
}

static void begin(struct episode *episode, mono_ms now)
{
    episode->length = 0;
    episode->began_at = now;
}

bool episode_take_reset(struct episode *episode, struct span payload, mono_ms now)
{
    buffer_assign(&episode->incoming, payload);
    if (!adopt(episode))
        return false;
    begin(episode, now);
    return true;
}

bool episode_take_step(struct episode *episode, struct span payload, mono_ms now)
{
    if (!adopt_step(episode, payload))
        return false;
    episode->length++;
    if (episode->transition.start.size)
        begin(episode, now);
    return true;
}

/* Appends `info` with the fault added, and the episode's statistics if there is a key for them. */
static void pack_info(struct buffer *out, const struct episode *episode, struct span info,
                      struct span fault, struct span statistics_key, mono_ms now)
{
    struct reader pairs = reader_of(info);
    struct buffer kept = {0};
    size_t count = 0;

    for (size_t left = read_map(&pairs); left; left--) {
        struct span key = read_value(&pairs);
        struct span value = read_value(&pairs);
        if (span_is(wire_text(key), FAULT_KEY) ||
            (statistics_key.size && span_equal(wire_text(key), statistics_key)))
            continue;
        buffer_append(&kept, key.data, key.size + value.size);
        count++;
    }
    pack_map(out, count + 1 + (statistics_key.size > 0));
    buffer_append(out, kept.data, kept.size);
    out->failed |= kept.failed;
    buffer_free(&kept);
    pack_field_raw(out, FAULT_KEY, fault);
    if (!statistics_key.size)
        return;
    pack_str(out, statistics_key);
    pack_map(out, 3);
    pack_field_real(out, "r", wire_real(episode->transition.tally, 0));
    double length = wire_real(episode->transition.length, -1);
    pack_field_uint(out, "l", length >= 0 && length < 0x1p63 ? (uint64_t)length : episode->length);
    pack_field_real(out, "t", clock_to_seconds(now - episode->began_at));
}

bool episode_truncate(struct episode *episode, struct span fault, struct span statistics_key,
                      struct span next, mono_ms now)
{
    const struct transition *last = &episode->transition;
    struct transition cut = {.observation = last->observation};
    struct buffer cause = {0};
    struct buffer last_info = {0};
    struct buffer next_info = {0};

    if (next.size && !transition_read(next, &cut))
        return false;
    pack_str(&cause, fault);
    cut.fault = buffer_span(&cause);
    cut.truncated = true;
    pack_info(&last_info, episode, last->info, cut.fault, statistics_key, now);
    if (next.size) {
        pack_info(&next_info, episode, cut.info, cut.fault, (struct span){NULL, 0}, now);
        cut.final_observation = last->observation;
        cut.final_info = buffer_span(&last_info);
    }
    cut.info = buffer_span(next.size ? &next_info : &last_info);
    buffer_clear(&episode->incoming);
    transition_pack(&episode->incoming, &cut);
    episode->incoming.failed |= cause.failed || last_info.failed || next_info.failed;
    buffer_free(&cause);
    buffer_free(&last_info);
    buffer_free(&next_info);

    if (!adopt(episode))
        return false;
    if (next.size)
        begin(episode, now);
    return true;
}

static bool read_flags(struct span packed, struct typed_array *flags)
{
    struct reader reader = reader_of(packed);
    struct wire_token token = read_token(&reader);
    return value_as_array(&token, flags) && flags->dtype == FARMER_BOOL;
}

/* Appends a flag for each row that `last` did not end, or nothing if it has no flags for rows. */
static void pack_running_rows(const struct transition *last, struct buffer *out)
{
    struct typed_array terminated, truncated;

    if (!read_flags(last->terminations, &terminated) ||
        !read_flags(last->truncations, &truncated) || terminated.count != truncated.count)
        return;
    value_pack_array(out, FARMER_BOOL, 1, &terminated.count, terminated.data);
    for (size_t row = 0; row < terminated.count && !out->failed; row++)
        out->data[out->size - terminated.count + row] =
            !terminated.data[row] && !truncated.data[row];
}

bool episode_truncate_shard(struct episode *episode, struct span fault, struct span next,
                            mono_ms now)
{
    static const uint8_t empty_map[] = {0x80};
    const struct transition *last = &episode->transition;
    struct transition cut = {.observation = last->observation, .info = {empty_map, 1}};
    struct buffer cause = {0};
    struct buffer running = {0};

    if (next.size && !transition_read(next, &cut))
        return false;
    if (next.size)
        cut.final_observation = last->observation;
    else
        pack_running_rows(last, &running);
    pack_str(&cause, fault);
    cut.fault = buffer_span(&cause);
    cut.truncated = true;
    cut.truncations = buffer_span(&running);
    buffer_clear(&episode->incoming);
    transition_pack(&episode->incoming, &cut);
    episode->incoming.failed |= cause.failed || running.failed;
    buffer_free(&cause);
    buffer_free(&running);

    if (!adopt(episode))
        return false;
    if (next.size)
        begin(episode, now);
    return true;
}

void episode_free(struct episode *episode)
{
    buffer_free(&episode->payload);
    buffer_free(&episode->incoming);
}
