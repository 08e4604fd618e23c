#include "farmer/base/spaces_hash.h"

#include "common/msgpack/reader.h"

static uint64_t hash_characters(struct span text, uint64_t seed)
{
    uint64_t sum = 0;

    for (size_t start = 0, end = 1; start < text.size; start = end++) {
        while (end < text.size && (text.data[end] & 0xC0) == 0x80)
            end++;
        sum += span_hash((struct span){text.data + start, end - start}, seed);
    }
    return seed ^ sum;
}

static uint64_t hash_value(struct span value, uint64_t hash)
{
    struct wire_token token;
    size_t header = wire_header(value, &token);

    if (!header || (token.type != WIRE_MAP && token.type != WIRE_ARRAY))
        return span_hash(value, hash);

    struct reader reader = reader_of((struct span){value.data + header, value.size - header});
    bool is_charset = false;
    hash = span_hash((struct span){value.data, header}, hash);
    for (size_t i = 0; i < wire_children(&token) && !reader.failed; i++) {
        struct span child = read_value(&reader);
        hash = is_charset ? hash_characters(wire_text(child), hash) : hash_value(child, hash);
        is_charset = token.type == WIRE_MAP && i % 2 == 0 && span_is(wire_text(child), "charset");
    }
    return hash;
}

uint64_t spaces_hash(struct span description)
{
    return hash_value(wire_get(description, "action_space"),
                      hash_value(wire_get(description, "observation_space"), 0));
}
