#include "common/protocol/transition.h"

#include <math.h>

#include "common/msgpack/info_digest.h"
#include "common/msgpack/typed_value.h"
#include "common/msgpack/writer.h"

static const struct {
    const char *name;
    size_t offset;
} extras[] = {
    {"final_observation", offsetof(struct transition, final_observation)},
    {"final_info", offsetof(struct transition, final_info)},
    {"start", offsetof(struct transition, start)},
    {"tally", offsetof(struct transition, tally)},
    {"length", offsetof(struct transition, length)},
    {"checkpoint", offsetof(struct transition, checkpoint)},
    {"timing", offsetof(struct transition, timing)},
    {"warning", offsetof(struct transition, warning)},
    {"fault", offsetof(struct transition, fault)},
    {"rewards", offsetof(struct transition, rewards)},
    {"terminations", offsetof(struct transition, terminations)},
    {"truncations", offsetof(struct transition, truncations)},
};
#define EXTRA_COUNT (sizeof extras / sizeof *extras)

static struct span extra_of(const struct transition *transition, size_t index)
{
    return *(const struct span *)((const char *)transition + extras[index].offset);
}

static void read_extras(struct reader *reader, struct transition *transition)
{
    for (size_t left = read_map(reader); left && !reader->failed; left--) {
        struct span name = read_text(reader);
        struct span value = read_value(reader);
        for (size_t i = 0; i < EXTRA_COUNT; i++) {
            if (span_is(name, extras[i].name))
                *(struct span *)((char *)transition + extras[i].offset) = value;
        }
    }
}

static bool is_exact(double integer)
{
    return fabs(integer) < 0x1p53;
}

static enum reward_type reward_type_of(uint8_t first_byte)
{
    enum { FLOAT32_MARKER = 0xca, FLOAT64_MARKER = 0xcb };

    if (first_byte == FLOAT64_MARKER)
        return REWARD_FLOAT64;
    return first_byte == FLOAT32_MARKER ? REWARD_FLOAT32 : REWARD_INTEGER;
}

static void read_reward(struct reader *reader, struct transition *transition)
{
    struct reader number = *reader;
    struct typed_array array;

    transition->reward = read_real(&number);
    if (!number.failed) {
        transition->reward_type = reward_type_of(*reader->at);
        if (transition->reward_type == REWARD_INTEGER && !is_exact(transition->reward))
            transition->reward_type = REWARD_FLOAT64;
        *reader = number;
        return;
    }
    transition->reward = NAN;
    transition->reward_array = read_value(reader);
    if (!value_read_array(transition->reward_array, &array))
        reader->failed = true;
}

bool transition_read(struct span payload, struct transition *transition)
{
    struct reader reader = reader_of(payload);
    size_t count = read_array(&reader);

    *transition = (struct transition){0};
    transition->observation = read_value(&reader);
    read_reward(&reader, transition);
    transition->terminated = read_bool(&reader);
    transition->truncated = read_bool(&reader);
    transition->info = read_value(&reader);
    if (count > TRANSITION_FIELDS)
        read_extras(&reader, transition);
    return count >= TRANSITION_FIELDS && !reader.failed &&
           wire_type_of(transition->info) == WIRE_MAP;
}

static uint64_t digest_of_results(const struct transition *transition, uint64_t digest)
{
    const double rest[] = {transition->reward_array.size ? 0 : transition->reward,
                           transition->terminated, transition->truncated};
    const struct span shaped[] = {transition->reward_array, transition->rewards,
                                  transition->terminations, transition->truncations};

    digest = span_hash(transition->observation, digest);
    if (transition->start.size)
        return digest;
    for (size_t i = 0; i < sizeof shaped / sizeof *shaped; i++)
        digest = shaped[i].size ? span_hash(shaped[i], digest) : digest;
    return span_hash((struct span){(const uint8_t *)rest, sizeof rest}, digest);
}

void digests_add(struct digests *digests, const struct transition *transition)
{
    uint64_t sum = info_digest(transition->info);

    digests->results = digest_of_results(transition, digests->results);
    digests->infos = span_hash((struct span){(const uint8_t *)&sum, sizeof sum}, digests->infos);
}

void transition_pack_reward(struct buffer *out, double reward, enum reward_type type)
{
    if (type == REWARD_FLOAT32)
        msgpack_pack_float(PACKER(out), (float)reward);
    else if (type == REWARD_INTEGER && is_exact(reward))
        pack_int(out, (int64_t)reward);
    else
        pack_real(out, reward);
}

void transition_pack(struct buffer *out, const struct transition *transition)
{
    size_t present = 0;
    for (size_t i = 0; i < EXTRA_COUNT; i++)
        present += extra_of(transition, i).size > 0;

    pack_array(out, TRANSITION_FIELDS + (present > 0));
    pack_raw(out, transition->observation);
    if (transition->reward_array.size)
        pack_raw(out, transition->reward_array);
    else
        transition_pack_reward(out, transition->reward, transition->reward_type);
    pack_bool(out, transition->terminated);
    pack_bool(out, transition->truncated);
    pack_raw(out, transition->info);
    if (present)
        pack_map(out, present);
    for (size_t i = 0; i < EXTRA_COUNT; i++) {
        if (extra_of(transition, i).size)
            pack_field_raw(out, extras[i].name, extra_of(transition, i));
    }
}
