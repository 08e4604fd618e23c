/* Spaces, the values in them, and text. The input is a space's description, then a value. */
#include "common/base/text.h"
#include "common/protocol/space.h"
#include "tests/fuzz/fuzz.h"

#define LARGEST_LAYOUT 4096

static void check_text(struct span text)
{
    struct buffer once = {0};
    struct buffer twice = {0};

    text_append_safe(&once, text);
    text_append_safe(&twice, buffer_span(&once));
    INVARIANT(span_equal(buffer_span(&once), buffer_span(&twice)));
    for (size_t i = 0; i < once.size; i++)
        INVARIANT(once.data[i] >= ' ' || once.data[i] == '\n' || once.data[i] == '\t');
    INVARIANT(text_tail(text, 3, 40).size <= 40);
    buffer_free(&once);
    buffer_free(&twice);
}

static void check_typed(struct span value)
{
    struct reader reader = reader_of(value);
    struct wire_token token = read_token(&reader);
    struct buffer packed = {0};
    struct typed_array array;
    double number;

    if (!value_as_array(&token, &array))
        return;
    INVARIANT(value_as_number(value, &number) == (array.count == 1));
    if (token.ext == EXT_ARRAY)
        value_pack_array(&packed, array.dtype, array.rank, array.dims, array.data);
    else
        value_pack_scalar(&packed, array.dtype, array.data);
    reader = reader_of(buffer_span(&packed));
    INVARIANT(span_equal(read_token(&reader).bytes, token.bytes));
    buffer_free(&packed);
}

/* What we pack from a layout, we take back unchanged. */
static void check_round_trip(const struct farmer_space *space, void *layout)
{
    struct buffer first = {0};
    struct buffer second = {0};

    space_pack_value(space, layout, &first);
    memset(layout, 0, space->size);
    INVARIANT(space_store(space, buffer_span(&first), layout, NULL) == FARM_OK);
    space_pack_value(space, layout, &second);
    INVARIANT(span_equal(buffer_span(&first), buffer_span(&second)));
    buffer_free(&first);
    buffer_free(&second);
}

static void check_in_space(const struct farmer_space *space, struct span value)
{
    struct farm_error err;
    uint64_t random_state = value.size;
    bool fits = accepted(space_check(space, value, &err), &err);

    if (!space->fixed || space->size > LARGEST_LAYOUT)
        return;
    void *layout = must_allocate(1, space->size);
    bool exact = accepted(space_store(space, value, layout, &err), &err);
    bool loose = accepted(space_store_action(space, value, layout, &err), &err);
    INVARIANT(loose || !exact);
    if (loose) {
        INVARIANT(fits);
        check_round_trip(space, layout);
    }
    farmer_space_sample(space, &random_state, layout);
    check_round_trip(space, layout);
    free(layout);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct reader reader = reader_of((struct span){data, size});
    struct span description = read_value(&reader);
    struct span value = reader.failed ? (struct span){data, size} : unread_of(&reader);
    struct farmer_space *space;
    struct farm_error err;

    check_text((struct span){value.data, size_min(value.size, 64)});
    check_typed(value);
    if (accepted(space_parse(description, &space, &err), &err))
        check_in_space(space, value);
    space_free(space);
    return 0;
}
