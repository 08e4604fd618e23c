/* The small parts: reading the wire, its limits, values, spaces, text and request ids. */
#include <math.h>

#include "common/base/text.h"
#include "common/msgpack/scanner.h"
#include "common/msgpack/writer.h"
#include "common/protocol/space.h"
#include "farmer/net/connection.h"
#include "tests/c/support/expect.h"

#define BYTES(literal) ((struct span){(const uint8_t *)(literal), sizeof(literal) - 1})

static struct farm_error err;
static struct buffer packed;

static void free_packed(void)
{
    buffer_free(&packed);
}

START_TEST(integers_of_every_width_read_back)
{
    for (int bits = 0; bits < 64; bits++) {
        uint64_t natural = (uint64_t)1 << bits;
        int64_t negative = -(int64_t)(natural - 1) - 1;

        buffer_clear(&packed);
        pack_uint(&packed, natural);
        pack_int(&packed, negative);
        struct reader reader = reader_of(buffer_span(&packed));
        ck_assert_uint_eq(read_uint(&reader), natural);
        ck_assert_int_eq(read_token(&reader).negative, negative);
        ck_assert(!reader.failed && reader.at == reader.end);
    }
}
END_TEST

START_TEST(a_reader_that_meets_the_wrong_type_gives_zero_from_then_on)
{
    struct reader reader = reader_of(BYTES("\xa1x\x05"));
    ck_assert_uint_eq(read_uint(&reader), 0);
    ck_assert_uint_eq(read_uint(&reader), 0);
    ck_assert(reader.failed);
}
END_TEST

START_TEST(a_count_beyond_the_bytes_that_remain_is_refused)
{
    struct reader reader = reader_of(BYTES("\xdd\xff\xff\xff\xff\x01"));
    ck_assert_uint_eq(read_array(&reader), 0);
    ck_assert(reader.failed);
}
END_TEST

START_TEST(a_resolver_passes_over_nested_values)
{
    struct span map = BYTES("\x82\xa1x\x92\x81\xa1y\x01\x07\xa1y\x02");
    ck_assert_uint_eq(wire_uint(wire_get(map, "y"), 0), 2);
    ck_assert_uint_eq(wire_uint(wire_at(wire_get(map, "x"), 1), 0), 7);
    ck_assert_uint_eq(wire_get(map, "z").size, 0);
    ck_assert_uint_eq(wire_at(wire_get(map, "x"), 2).size, 0);
}
END_TEST

static enum farm_status scan(struct span input, size_t max_size, size_t *size)
{
    return scanner_scan(&(struct scanner){0}, input, max_size, size, &err);
}

START_TEST(a_message_that_trickles_in_is_found_at_its_last_byte)
{
    struct span message = BYTES("\x93\xcd\x01\x02\x81\xa1x\x90\xc4\x02yz");
    struct scanner scanner = {0};
    size_t size;

    for (size_t known = 0; known <= message.size; known++) {
        EXPECT_OK(scanner_scan(&scanner, (struct span){message.data, known}, 99, &size, &err), err);
        ck_assert_uint_eq(size, known == message.size ? known : 0);
    }
}
END_TEST

START_TEST(size_and_element_limits_are_exact_and_need_only_the_header)
{
    size_t size;

    EXPECT_OK(scan(BYTES("\x91\xc4\x61"), 100, &size), err);
    EXPECT_REFUSAL(scan(BYTES("\x91\xc4\x62"), 100, &size), err, FARM_ELIMIT, "limit of 100");
    EXPECT_OK(scan(BYTES("\xdd\x01\0\0\0"), DEFAULT_MAX_MESSAGE, &size), err);
    EXPECT_REFUSAL(scan(BYTES("\xdd\x01\0\0\0\x91"), DEFAULT_MAX_MESSAGE, &size), err, FARM_ELIMIT,
                   "elements");
}
END_TEST

START_TEST(the_depth_limit_is_exact)
{
    uint8_t nested[MAX_DEPTH + 1];
    size_t size;

    memset(nested, 0x91, sizeof nested);
    EXPECT_REFUSAL(scan((struct span){nested, sizeof nested}, 999, &size), err, FARM_ELIMIT,
                   "deep");
    nested[MAX_DEPTH] = 0;
    EXPECT_OK(scan((struct span){nested, sizeof nested}, 999, &size), err);
    ck_assert_uint_eq(size, sizeof nested);
}
END_TEST

START_TEST(other_protocols_are_named)
{
    size_t size;

    EXPECT_REFUSAL(scan(BYTES("GET /"), 99, &size), err, FARM_EPROTOCOL, "HTTP");
    EXPECT_REFUSAL(scan(BYTES("\x16\x03\x01"), 99, &size), err, FARM_EPROTOCOL, "TLS");
    EXPECT_REFUSAL(scan(BYTES("\x91\xc1"), 99, &size), err, FARM_EPROTOCOL, "0xc1");
}
END_TEST

/* From IEEE 754's binary16. Ties go to the even neighbour. */
static const struct {
    double number;
    uint16_t bits;
    bool exact;
} halves[] = {
    {1, 0x3c00, true},         {-2, 0xc000, true},       {-0.0, 0x8000, true},
    {65504, 0x7bff, true},     {0x1p-14, 0x0400, true},  {0x1p-24, 0x0001, true},
    {-INFINITY, 0xfc00, true}, {0.1, 0x2e66, false},     {65519, 0x7bff, false},
    {65520, 0x7c00, false},    {0x1p-25, 0x0000, false}, {0x3p-25, 0x0002, false},
    {2049, 0x6800, false},     {2051, 0x6802, false},    {2047.5, 0x6800, false},
};

START_TEST(float16_rounds_as_the_standard_says)
{
    uint16_t bits;

    dtype_store(FARMER_FLOAT16, halves[_i].number, &bits);
    ck_assert_uint_eq(bits, halves[_i].bits);
    ck_assert((dtype_load(FARMER_FLOAT16, &bits) == halves[_i].number) == halves[_i].exact);
}
END_TEST

START_TEST(every_float16_survives_a_double)
{
    unsigned changed = 0;

    for (unsigned i = 0; i <= UINT16_MAX; i++) {
        uint16_t bits = (uint16_t)i;
        double number = dtype_load(FARMER_FLOAT16, &bits);
        dtype_store(FARMER_FLOAT16, number, &bits);
        changed += (i & 0x7fff) > 0x7c00 ? !isnan(dtype_load(FARMER_FLOAT16, &bits)) : bits != i;
    }
    ck_assert_uint_eq(changed, 0);
}
END_TEST

START_TEST(integers_convert_without_passing_through_a_double)
{
    uint64_t large = ((uint64_t)1 << 53) + 1;
    int8_t small = -3;
    int64_t number;

    dtype_convert(FARMER_UINT64, &large, FARMER_INT64, &number, 1);
    ck_assert_int_eq(number, (int64_t)large);
    dtype_convert(FARMER_INT8, &small, FARMER_INT64, &number, 1);
    ck_assert_int_eq(number, -3);
}
END_TEST

START_TEST(a_typed_array_must_have_the_bytes_that_its_shape_claims)
{
    struct typed_array array;

    value_pack_array(&packed, FARMER_INT16, 2, (size_t[]){1, 3}, (int16_t[]){7, 8, -9});
    struct reader reader = reader_of(buffer_span(&packed));
    struct wire_token token = read_token(&reader);
    ck_assert(value_as_array(&token, &array) && array.rank == 2 && array.count == 3);
    ck_assert_double_eq(dtype_load(array.dtype, array.data + 4), -9);
    token.bytes.size--;
    ck_assert(!value_as_array(&token, &array));
}
END_TEST

static void describe_binary(const char *dtype, uint64_t length)
{
    pack_map(&packed, 3);
    pack_field_text(&packed, "type", "multi_binary");
    pack_field_text(&packed, "dtype", dtype);
    pack_text(&packed, "shape");
    pack_array(&packed, 1);
    pack_uint(&packed, length);
}

struct c_results_of_dict {
    int8_t x[3];
    int64_t y[1];
    int16_t z[1];
};

static struct farmer_space *make_dict(void)
{
    struct farmer_space *space;

    pack_map(&packed, 3);
    pack_field_text(&packed, "type", "dict");
    pack_field_raw(&packed, "keys", BYTES("\x93\xa1x\xa1y\xa1z"));
    pack_text(&packed, "parts");
    pack_array(&packed, 3);
    describe_binary("int8", 3);
    describe_binary("int64", 1);
    describe_binary("int16", 1);
    EXPECT_OK(space_parse(buffer_span(&packed), &space, &err), err);
    return space;
}

START_TEST(a_dict_is_laid_out_as_a_c_struct_whatever_the_config_of_its_keys)
{
    struct span value = BYTES("\x83\xa1z\x91\x05\xa1x\x93\x01\x02\x03\xa1y\x91\xfc");
    struct farmer_space *space = make_dict();
    struct c_results_of_dict c_results = {0};

    ck_assert_uint_eq(space->size, sizeof c_results);
    EXPECT_OK(space_store(space, value, &c_results, &err), err);
    ck_assert(c_results.x[0] == 1 && c_results.x[2] == 3 && c_results.y[0] == -4 &&
              c_results.z[0] == 5);
    space_free(space);
}
END_TEST

static const struct {
    const char *value, *message;
} misfits[] = {
    {"\x90", "takes a dict"},
    {"\x81\xa1x\x93\x01\x01\x01", "key \"y\": missing"},
    {"\x81\xa1x\x92\x01\x01", "key \"x\": the shape is (2,), but the space has (3,)"},
    {"\x81\xa1x\xc4\x01\x01", "it has 1 bytes, but the space takes 3"},
    {"\x81\xa1x\xc0", "this is None"},
    {"\x81\xa1x\x93\x01\x01\xca\x3f\x01\x01\x01", "the dtype is float64, but the space has int8"},
};

START_TEST(a_value_that_does_not_fit_is_told_where_and_why)
{
    struct farmer_space *space = make_dict();
    struct c_results_of_dict c_results;

    EXPECT_REFUSAL(space_store(space, span_of_text(misfits[_i].value), &c_results, &err), err,
                   FARM_EINVAL, misfits[_i].message);
    space_free(space);
}
END_TEST

START_TEST(a_space_of_4_gib_or_of_an_unknown_dtype_is_refused)
{
    struct farmer_space *space;

    describe_binary(_i ? "int64" : "int65", _i ? 1 << 29 : 1);
    EXPECT_REFUSAL(space_parse(buffer_span(&packed), &space, &err), err, FARM_EPROTOCOL, "space");
    ck_assert_ptr_null(space);
}
END_TEST

static const struct {
    const char *raw, *safe;
} texts[] = {
    {"é\t€\n\xf0\x9f\x8c\xb1", "é\t€\n\xf0\x9f\x8c\xb1"},
    {"\x1b[2J\r\x7f", "\\x1b[2J\\x0d\\x7f"},
    {"\xc2\x9b", "\\xc2\\x9b"},          /* A control character beyond ASCII. */
    {"\xc0\xaf", "\\xc0\\xaf"},          /* Overlong. */
    {"\xed\xa0\x80", "\\xed\\xa0\\x80"}, /* A surrogate. */
    {"\xe2\x82", "\\xe2\\x82"},          /* Cut short. */
};

START_TEST(only_harmless_utf8_passes_unescaped)
{
    text_append_safe(&packed, span_of_text(texts[_i].raw));
    ck_assert_str_eq(buffer_text(&packed), texts[_i].safe);
}
END_TEST

START_TEST(a_tail_is_bounded_in_lines_and_in_bytes)
{
    struct span text = span_of_text("one\ntwo\nthree\n");

    ck_assert(span_is(text_tail(text, 2, 99), "two\nthree"));
    ck_assert(span_is(text_tail(text, 9, 3), "ree"));
    ck_assert(span_is(text_tail(span_of_text("\n\n"), 9, 99), ""));
}
END_TEST

START_TEST(request_ids_wrap_round_and_skip_zero)
{
    static const uint32_t expected[] = {UINT32_MAX, 1, 2};
    struct connection connection = {.last_id = UINT32_MAX - 1};
    struct rpc_message request;

    for (int i = 0; i < ROWS(expected); i++) {
        ck_assert_uint_eq(connection_request(&connection, "heartbeat", 0), expected[i]);
        ck_assert(rpc_read(buffer_span(&connection.stream.out), &request));
        ck_assert_uint_eq(request.id, expected[i]);
        buffer_free(&connection.stream.out);
    }
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("common");
    TCase *tests = tcase_create("common");

    tcase_add_checked_fixture(tests, NULL, free_packed);
    tcase_add_test(tests, integers_of_every_width_read_back);
    tcase_add_test(tests, a_reader_that_meets_the_wrong_type_gives_zero_from_then_on);
    tcase_add_test(tests, a_count_beyond_the_bytes_that_remain_is_refused);
    tcase_add_test(tests, a_resolver_passes_over_nested_values);
    tcase_add_test(tests, a_message_that_trickles_in_is_found_at_its_last_byte);
    tcase_add_test(tests, size_and_element_limits_are_exact_and_need_only_the_header);
    tcase_add_test(tests, the_depth_limit_is_exact);
    tcase_add_test(tests, other_protocols_are_named);
    tcase_add_loop_test(tests, float16_rounds_as_the_standard_says, 0, ROWS(halves));
    tcase_add_test(tests, every_float16_survives_a_double);
    tcase_add_test(tests, integers_convert_without_passing_through_a_double);
    tcase_add_test(tests, a_typed_array_must_have_the_bytes_that_its_shape_claims);
    tcase_add_test(tests, a_dict_is_laid_out_as_a_c_struct_whatever_the_config_of_its_keys);
    tcase_add_loop_test(tests, a_value_that_does_not_fit_is_told_where_and_why, 0, ROWS(misfits));
    tcase_add_loop_test(tests, a_space_of_4_gib_or_of_an_unknown_dtype_is_refused, 0, 2);
    tcase_add_loop_test(tests, only_harmless_utf8_passes_unescaped, 0, ROWS(texts));
    tcase_add_test(tests, a_tail_is_bounded_in_lines_and_in_bytes);
    tcase_add_test(tests, request_ids_wrap_round_and_skip_zero);
    suite_add_tcase(suite, tests);
    return suite;
}
