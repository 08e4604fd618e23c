#include <sys/stat.h>
#include <uchar.h>

#include "common/config/json_file.h"
#include "common/config/json_to_msgpack.h"
#include "common/msgpack/typed_value.h"
#include "tests/c/support/expect.h"

static struct farm_error err;

static void expect_same(struct span typed, const char *strict)
{
    json_t *expected = json_loads(strict, 0, NULL);
    json_t *root;

    EXPECT_OK(json_file_parse(typed, &root, &err), err);
    ck_assert(json_equal(root, expected));
    json_decref(root);
    json_decref(expected);
}

static const char *const relaxed[][2] = {
    {"\xEF\xBB\xBF[1]", "[1]"},
    {"[1, // one\r\n2, # two\r3 /* three,\n] */]", "[1,2,3]"},
    {"{\"a\": [1, /* x */ ], } // no newline", "{\"a\":[1]}"},
    {"[\"// # /* ,]\", \"\\\" # \\\\\",]", "[\"// # /* ,]\",\"\\\" # \\\\\"]"},
    {"[1,\xC2\xA0 2] # caf\xE9 \"", "[1,2]"},
};

START_TEST(what_editors_and_people_add_changes_nothing)
{
    expect_same(span_of_text(relaxed[_i][0]), relaxed[_i][1]);
}
END_TEST

START_TEST(utf16_is_read_in_both_byte_orders_with_or_without_a_bom)
{
    static const char16_t text[] = u"\uFEFF[\"\u00e9\u20ac\U0001F33E\"]\r\n";
    int big_endian = _i % 2;
    uint8_t bytes[sizeof text];
    size_t size = 0;

    for (const char16_t *unit = text + _i / 2; *unit; unit++, size += 2) {
        bytes[size + big_endian] = (uint8_t)*unit;
        bytes[size + !big_endian] = (uint8_t)(*unit >> 8);
    }
    expect_same((struct span){bytes, size}, u8"[\"\u00e9\u20ac\U0001F33E\"]");
}
END_TEST

static const char *const broken[][2] = {
    {"", "empty"},
    {" // nothing\n", "empty"},
    {"[,]", "line 1"},
    {"[1,,]", "line 1"},
    {"[1,\n/* open", "line 2: this /* comment is never closed"},
    {"/*\r\n*/ [\r\n1\r\n2]", "line 4: ']' expected near '2'; a comma may be missing"},
    {"[1,", "half written"},
    {"[\"a\\", "line 1"},
    {"['a']", "double quotes"},
    {"[\xE2\x80\x9Cx\xE2\x80\x9D]", "straight double quotes"},
    {"{a: 1}", "a key goes in double quotes"},
    {"[True]", "write true"},
    {"[\"caf\xE9\"]", "save it as UTF-8"},
    {"{\"a\": 1, \"a\": 2}", "duplicate"},
};

START_TEST(broken_text_is_refused_with_its_line_and_a_remedy)
{
    json_t *root;

    EXPECT_REFUSAL(json_file_parse(span_of_text(broken[_i][0]), &root, &err), err, FARM_ECONFIG,
                   broken[_i][1]);
    ck_assert_ptr_null(root);
}
END_TEST

START_TEST(what_is_not_a_small_text_file_is_refused_without_waiting)
{
    json_t *root;

    ck_assert_int_eq(mkfifo(temp_path("pipe"), 0600), 0);
    EXPECT_REFUSAL(json_file_load(temp_path("pipe"), &root, &err), err, FARM_ECONFIG, "empty");
    EXPECT_REFUSAL(json_file_load(temp_path("none"), &root, &err), err, FARM_ECONFIG, "No such");
    EXPECT_REFUSAL(json_file_load(temp_dir(), &root, &err), err, FARM_ECONFIG, "directory");
    EXPECT_REFUSAL(json_file_parse((struct span){(const uint8_t *)"[1]\0\0", 5}, &root, &err), err,
                   FARM_ECONFIG, "zero byte");

    const char *largest = test_format("%*s", (int)JSON_FILE_MAX_SIZE, "[]");
    EXPECT_OK(json_file_load(temp_file("largest", largest), &root, &err), err);
    json_decref(root);
    EXPECT_REFUSAL(json_file_load(temp_file("larger", test_format("%s ", largest)), &root, &err),
                   err, FARM_ECONFIG, "limit of 1 MiB");
}
END_TEST

START_TEST(an_object_is_packed_with_its_types_and_order)
{
    static const char expected[] = "\x83\xa1Z\xff\xa1g\xcb\x3f\xf0\0\0\0\0\0\0"
                                   "\xa1l\x94\xc3\xc0\xa1"
                                   "1\x80";
    struct buffer out = {0};

    EXPECT_OK(json_to_msgpack("{\"Z\": -1, \"g\": 1.0, \"l\": [true, null, \"1\", {}],}",
                              "env_kwargs", &out, &err),
              err);
    ck_assert_uint_eq(out.size, sizeof expected - 1);
    ck_assert_mem_eq(out.data, expected, out.size);
    buffer_free(&out);
}
END_TEST

START_TEST(a_refused_object_appends_nothing)
{
    const char *nested = "1";
    struct buffer out = {0};

    for (int i = 0; i < VALUE_MAX_DEPTH; i++)
        nested = test_format("{\"a\": %s}", nested);
    EXPECT_OK(json_to_msgpack(nested, "options", &out, &err), err);

    size_t size = out.size;
    EXPECT_REFUSAL(json_to_msgpack(test_format("{\"a\": %s}", nested), "options", &out, &err), err,
                   FARM_EINVAL, "options: it is nested more than");
    EXPECT_REFUSAL(json_to_msgpack("[1]", "options", &out, &err), err, FARM_EINVAL,
                   "options: expected a JSON object");
    EXPECT_REFUSAL(json_to_msgpack("{", "options", &out, &err), err, FARM_EINVAL,
                   "options: line 1");
    ck_assert_uint_eq(out.size, size);
    buffer_free(&out);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("json");
    TCase *tests = tcase_create("json");

    tcase_add_loop_test(tests, what_editors_and_people_add_changes_nothing, 0, ROWS(relaxed));
    tcase_add_loop_test(tests, utf16_is_read_in_both_byte_orders_with_or_without_a_bom, 0, 4);
    tcase_add_loop_test(tests, broken_text_is_refused_with_its_line_and_a_remedy, 0, ROWS(broken));
    tcase_add_test(tests, what_is_not_a_small_text_file_is_refused_without_waiting);
    tcase_add_test(tests, an_object_is_packed_with_its_types_and_order);
    tcase_add_test(tests, a_refused_object_appends_nothing);
    suite_add_tcase(suite, tests);
    return suite;
}
