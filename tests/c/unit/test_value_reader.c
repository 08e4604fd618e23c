/* The reader of farmer.h, on values that are packed here. */
#include <math.h>

#include "common/msgpack/typed_value.h"
#include "common/msgpack/writer.h"
#include "tests/c/support/expect.h"

static struct buffer packed;

static struct farmer_value value_of(struct span span)
{
    return (struct farmer_value){span.data, span.size, NULL};
}

#define VALUE value_of(buffer_span(&packed))

static void clear(void)
{
    buffer_free(&packed);
}

static void pack_sample(void)
{
    pack_map(&packed, 2);
    pack_text(&packed, "rows");
    size_t mark = pack_ext_open(&packed, EXT_TUPLE);
    pack_array(&packed, 2);
    value_pack_array(&packed, FARMER_INT16, 1, (size_t[]){2}, (int16_t[]){-1, 300});
    pack_array(&packed, 2);
    pack_bool(&packed, true);
    pack_real(&packed, 4);
    pack_ext_close(&packed, mark);
    pack_uint(&packed, 7);
    pack_text(&packed, "seven");
}

START_TEST(nested_numbers_are_read_only_into_exactly_as_many_elements)
{
    int32_t out[5];

    pack_sample();
    struct farmer_value rows = farmer_value_get(VALUE, "rows");
    ck_assert(farmer_value_read(rows, FARMER_INT32, out, 4));
    ck_assert_mem_eq(out, ((int32_t[]){-1, 300, 1, 4}), 4 * sizeof *out);
    ck_assert(!farmer_value_read(rows, FARMER_INT32, out, 3));
    ck_assert(!farmer_value_read(rows, FARMER_INT32, out, 5));
    ck_assert(!farmer_value_read(farmer_value_at(VALUE, 1), FARMER_INT32, out, 1));
    ck_assert(farmer_value_read(farmer_value_key(VALUE, 1), FARMER_INT32, out, 1) && *out == 7);
    ck_assert_int_eq(farmer_value_kind(farmer_value_at(VALUE, 2)), FARMER_VALUE_ABSENT);
}
END_TEST

START_TEST(a_number_that_an_integer_type_cannot_hold_is_refused)
{
    const double numbers[] = {0.5, -1, 256, NAN};
    uint8_t out;

    pack_real(&packed, numbers[_i]);
    ck_assert(!farmer_value_read(VALUE, FARMER_UINT8, &out, 1));
}
END_TEST

START_TEST(large_integers_stay_exact)
{
    int64_t out;

    pack_uint(&packed, INT64_MAX);
    ck_assert(farmer_value_read(VALUE, FARMER_INT64, &out, 1) && out == INT64_MAX);
    buffer_clear(&packed);
    pack_uint(&packed, (uint64_t)INT64_MAX + 1);
    ck_assert(!farmer_value_read(VALUE, FARMER_INT64, &out, 1));
}
END_TEST

static void expect_within(struct farmer_value value, struct span whole, int levels_left)
{
    double numbers[4];
    size_t size;
    const uint8_t *text = (const uint8_t *)farmer_value_text(value, &size);

    ck_assert(!text || (text >= whole.data && text + size <= whole.data + whole.size));
    if (farmer_value_read(value, FARMER_FLOAT64, numbers, 4))
        ck_assert_int_ne(farmer_value_kind(value), FARMER_VALUE_MAP);
    for (size_t i = 0; levels_left && i < 3; i++) {
        expect_within(farmer_value_at(value, i), whole, levels_left - 1);
        expect_within(farmer_value_key(value, i), whole, levels_left - 1);
    }
}

START_TEST(damaged_bytes_never_lead_outside_the_value)
{
    pack_sample();
    for (size_t at = 0; at < packed.size; at++) {
        uint8_t was = packed.data[at];
        for (unsigned byte = 0x80; byte < 0xe0; byte += 3) {
            packed.data[at] = (uint8_t)byte;
            expect_within(VALUE, buffer_span(&packed), 2);
        }
        packed.data[at] = was;
        expect_within(value_of((struct span){packed.data, at}), (struct span){packed.data, at}, 2);
    }
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("value_reader");
    TCase *tests = tcase_create("value_reader");

    tcase_add_checked_fixture(tests, NULL, clear);
    tcase_set_timeout(tests, 60);
    tcase_add_test(tests, nested_numbers_are_read_only_into_exactly_as_many_elements);
    tcase_add_loop_test(tests, a_number_that_an_integer_type_cannot_hold_is_refused, 0, 4);
    tcase_add_test(tests, large_integers_stay_exact);
    tcase_add_test(tests, damaged_bytes_never_lead_outside_the_value);
    suite_add_tcase(suite, tests);
    return suite;
}
