#include "common/msgpack/info_digest.h"

#include <strings.h>

#include "common/msgpack/typed_value.h"

/* A key with one of these words tells when or where the env ran, and not what happened in it. */
static const char *const volatile_words[] = {
    "t",    "time",  "times",   "timer", "timers",   "timing",  "timings", "timestamp",
    "date", "clock", "elapsed", "took",  "duration", "latency", "runtime", "seconds",
    "ms",   "fps",   "pid",     "host",  "hostname", "port",    "worker",  "id",
    "uuid", "dir",   "file",    "url",   "datetime", "fault"};

static bool is_volatile_word(const uint8_t *word, size_t size)
{
    for (size_t i = 0; i < sizeof volatile_words / sizeof *volatile_words; i++) {
        const char *known = volatile_words[i];
        if (*known == (*word | 0x20) && strlen(known) == size &&
            strncasecmp(known, (const char *)word, size) == 0)
            return true;
    }
    return false;
}

static bool is_letter(uint8_t byte)
{
    return (byte | 0x20) >= 'a' && (byte | 0x20) <= 'z';
}

static bool is_volatile_key(struct span key)
{
    size_t start = 0;

    for (size_t at = 0; at <= key.size; at++) {
        if (at < key.size && is_letter(key.data[at]))
            continue;
        if (at > start && is_volatile_word(key.data + start, at - start))
            return true;
        start = at + 1;
    }
    return false;
}

/* Where a value stands in an info. */
struct place {
    uint64_t path; /* A hash of the keys and indexes that lead to it. */
    size_t depth;
    bool in_sequence;
};

static uint64_t sum_value(struct reader *reader, struct place place);

static uint64_t sum_elements(struct reader *reader, size_t count, struct place place)
{
    uint64_t sum = 0;

    for (uint64_t i = 0; i < count && !reader->failed; i++) {
        uint64_t path = span_hash((struct span){(const uint8_t *)&i, sizeof i}, place.path);
        sum += sum_value(reader, (struct place){path, place.depth + 1, true});
    }
    return sum;
}

/* A sum does not depend on the order of the keys, and what is left out adds nothing to it. */
static uint64_t sum_pairs(struct reader *reader, size_t count, struct place place)
{
    uint64_t sum = 0;

    for (; count && !reader->failed; count--) {
        struct span key = read_value(reader);
        struct reader value = reader_of(read_value(reader));
        bool is_text = wire_type_of(key) == WIRE_STR;
        uint64_t part = sum_value(
            &value, (struct place){span_hash(key, place.path), place.depth + 1, !is_text});
        if (part && !(is_text && is_volatile_key(wire_text(key))))
            sum += part;
    }
    return sum;
}

/* The order of a set's members, and the bytes of a pickle, differ between processes. */
static uint64_t sum_ext(const struct wire_token *token, struct span packed, struct place place)
{
    struct reader content = reader_of(token->bytes);
    struct typed_array array;

    if (token->ext == EXT_OBJECT) {
        struct span kind = wire_text(wire_at(token->bytes, 0));
        if (span_is(kind, "array"))
            return span_hash(packed, place.path);
        if (span_is(kind, "set") || span_is(kind, "frozenset") || span_is(kind, "path"))
            return 0;
    }
    if (token->ext == EXT_TUPLE || token->ext == EXT_OBJECT)
        return sum_elements(&content, read_array(&content), place);
    if (!value_as_array(token, &array))
        return 0;
    bool counts = array.count > 1 || array.dtype == FARMER_BOOL ||
                  (place.in_sequence && !dtype_is_real(array.dtype));
    return counts ? span_hash(packed, place.path) : 0;
}

static uint64_t sum_value(struct reader *reader, struct place place)
{
    const uint8_t *start = reader->at;

    reader->failed |= place.depth > VALUE_MAX_DEPTH;
    struct wire_token token = read_token(reader);
    struct span packed = {start, reader->failed ? 0 : (size_t)(reader->at - start)};
    switch (reader->failed ? WIRE_BAD : token.type) {
    case WIRE_MAP:
        return sum_pairs(reader, token.count, place);
    case WIRE_ARRAY:
        return sum_elements(reader, token.count, place);
    case WIRE_EXT:
        return sum_ext(&token, packed, place);
    case WIRE_STR:
    case WIRE_BOOL:
        return span_hash(packed, place.path);
    case WIRE_UINT:
    case WIRE_NEGATIVE:
        return place.in_sequence ? span_hash(packed, place.path) : 0;
    case WIRE_BAD:
    case WIRE_NIL:
    case WIRE_FLOAT:
    case WIRE_BIN:
        break;
    }
    return 0;
}

uint64_t info_digest(struct span info)
{
    struct reader reader = reader_of(info);

    return sum_value(&reader, (struct place){0});
}
