#include "common/protocol/call.h"

#include "common/msgpack/reader.h"
#include "common/msgpack/writer.h"

#define RESEED "reseed"

static const struct {
    const char *verb;
    enum call_effect effect;
} verbs[] = {
    {"get", CALL_READS}, {"has", CALL_READS},      {"is_wrapped", CALL_READS},
    {"set", CALL_SETS},  {"set_outer", CALL_SETS},
};

enum call_effect call_effect_of(struct span call)
{
    struct span verb = wire_text(wire_at(call, 0));

    for (size_t i = 0; i < sizeof verbs / sizeof *verbs; i++) {
        if (span_is(verb, verbs[i].verb))
            return verbs[i].effect;
    }
    return CALL_RUNS;
}

bool call_sets_the_same(struct span a, struct span b)
{
    return span_equal(wire_at(a, 0), wire_at(b, 0)) && span_equal(wire_at(a, 1), wire_at(b, 1));
}

void call_pack_reseed(struct buffer *out, uint64_t seed)
{
    pack_array(out, 3);
    pack_text(out, RESEED);
    pack_text(out, RESEED);
    pack_array(out, 1);
    pack_uint(out, seed);
}

bool call_read_reseed(struct span call, uint64_t *seed)
{
    *seed = wire_uint(wire_at(wire_at(call, 2), 0), 0);
    return span_is(wire_text(wire_at(call, 0)), RESEED);
}

void call_pack_with_effects(struct buffer *out, struct span call)
{
    pack_array(out, 3);
    pack_text(out, "with_effects");
    pack_text(out, "");
    pack_array(out, 1);
    pack_raw(out, call);
}
