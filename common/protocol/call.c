#include "common/protocol/call.h"

#include "common/msgpack/reader.h"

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
