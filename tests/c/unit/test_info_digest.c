/* The part of an info that a replay must repeat. Stored snapshots depend on this definition. */
#include "common/config/json_to_msgpack.h"
#include "common/msgpack/info_digest.h"
#include "tests/c/support/support.h"

static uint64_t digest_of(const char *json)
{
    struct buffer info = {0};
    struct farm_error err;

    ck_assert_int_eq(json_to_msgpack(json, "the info", &info, &err), FARM_OK);
    uint64_t digest = info_digest(buffer_span(&info));
    buffer_free(&info);
    return digest;
}

static const char *const differing[][2] = {
    {"{\"board\": \"x.o\"}", "{\"board\": \"xo.\"}"},
    {"{\"board\": \"x\"}", "{\"hand\": \"x\"}"},
    {"{\"won\": true}", "{\"won\": false}"},
    {"{\"rows\": [[1, 2], [3, -4]]}", "{\"rows\": [[1, 2], [-4, 3]]}"},
    {"{\"game\": {\"grid\": \"a\"}}", "{\"game\": {\"grid\": \"b\"}}"},
};

static const char *const alike[][2] = {
    {"{\"a\": \"x\", \"b\": \"y\"}", "{\"b\": \"y\", \"a\": \"x\"}"},
    {"{\"cost\": 0.25, \"process\": 71, \"laps\": [0.5, 1.5]}", "{}"},
    {"{\"Start_Time\": \"noon\", \"run.id\": \"f3\", \"timing\": {\"slow\": true}}", "{}"},
};

START_TEST(text_flags_and_boards_count)
{
    ck_assert_uint_ne(digest_of(differing[_i][0]), digest_of(differing[_i][1]));
}
END_TEST

START_TEST(the_order_of_keys_and_what_may_be_a_timer_do_not_count)
{
    ck_assert_uint_eq(digest_of(alike[_i][0]), digest_of(alike[_i][1]));
}
END_TEST

START_TEST(the_digest_is_as_the_protocol_defines_it)
{
    const uint64_t index = 1;
    uint64_t path = span_hash(span_of_text("\xa1k"), 0);

    path = span_hash((struct span){(const uint8_t *)&index, sizeof index}, path);
    ck_assert_uint_eq(digest_of("{\"k\": [null, 7], \"m\": \"x\"}"),
                      span_hash(span_of_text("\x07"), path) +
                          span_hash(span_of_text("\xa1x"), span_hash(span_of_text("\xa1m"), 0)));
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("info digest");
    TCase *cases = tcase_create("all");

    tcase_add_loop_test(cases, text_flags_and_boards_count, 0,
                        sizeof differing / sizeof *differing);
    tcase_add_loop_test(cases, the_order_of_keys_and_what_may_be_a_timer_do_not_count, 0,
                        sizeof alike / sizeof *alike);
    tcase_add_test(cases, the_digest_is_as_the_protocol_defines_it);
    suite_add_tcase(suite, cases);
    return suite;
}
