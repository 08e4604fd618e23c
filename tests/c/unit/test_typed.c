/* Quantities, addresses and names, as people type them. */
#include "common/base/quote.h"
#include "common/config/address.h"
#include "common/config/suggest.h"
#include "common/config/units.h"
#include "tests/c/support/expect.h"

static struct farm_error err;

static const struct {
    const char *text;
    mono_ms length;
} durations[] = {
    {"250ms", 250},   {"30s", 30000}, {"5m", 300000},   {"1.5h", 5400000}, {" 2 Min ", 120000},
    {"30", 30000},    {"1.1", 1100},  {".5s", 500},     {"0", 0},          {"1e-05", 1},
    {"never", NEVER}, {"INF", NEVER}, {"1e300", NEVER}, {"0.007", 7},
};

START_TEST(a_duration_is_read_exactly_and_never_rounded_down)
{
    mono_ms length;

    EXPECT_OK(units_parse_duration(durations[_i].text, &length, &err), err);
    ck_assert_int_eq(length, durations[_i].length);
}
END_TEST

static const struct {
    const char *text;
    uint64_t bytes;
} sizes[] = {{"2G", 2ULL << 30}, {"512 MiB", 512 << 20}, {"1.5gb", 3ULL << 29},
             {"64k", 65536},     {"1000", 1000},         {"2e9", 2000000000}};

START_TEST(a_size_counts_in_powers_of_1024)
{
    uint64_t bytes;

    EXPECT_OK(units_parse_size(sizes[_i].text, &bytes, &err), err);
    ck_assert_uint_eq(bytes, sizes[_i].bytes);
}
END_TEST

static const char *const nonsense[] = {"",    " ", "-1", "nan", "0x10",  "1,5",
                                       "5 5", "s", ".",  "1e",  "1m30s", "2x"};

START_TEST(nonsense_is_no_quantity_of_any_kind)
{
    mono_ms length;
    uint64_t number;
    bool truth;

    EXPECT_REFUSAL(units_parse_duration(nonsense[_i], &length, &err), err, FARM_EINVAL, "30s");
    EXPECT_REFUSAL(units_parse_size(nonsense[_i], &number, &err), err, FARM_EINVAL, "512M");
    EXPECT_REFUSAL(units_parse_count(nonsense[_i], 0, 99, &number, &err), err, FARM_EINVAL,
                   "0..99");
    EXPECT_REFUSAL(units_parse_bool(nonsense[_i], &truth, &err), err, FARM_EINVAL, "true");
}
END_TEST

START_TEST(a_count_is_whole_and_within_its_range)
{
    uint64_t count;

    EXPECT_OK(units_parse_count("4.0", 4, 4, &count, &err), err);
    ck_assert_uint_eq(count, 4);
    EXPECT_OK(units_parse_count("1e6", 0, UINT64_MAX, &count, &err), err);
    ck_assert_uint_eq(count, 1000000);
    EXPECT_OK(units_parse_count("18446744073709551615", 0, UINT64_MAX, &count, &err), err);
    ck_assert_uint_eq(count, UINT64_MAX);
    EXPECT_REFUSAL(units_parse_count("18446744073709551616", 0, UINT64_MAX, &count, &err), err,
                   FARM_EINVAL, "outside");
    EXPECT_REFUSAL(units_parse_count("0", 1, 9, &count, &err), err, FARM_EINVAL, "outside 1..9");
    EXPECT_REFUSAL(units_parse_count("4.5", 1, 9, &count, &err), err, FARM_EINVAL, "whole");
    EXPECT_REFUSAL(units_parse_count("2.000", 1, 9999, &count, &err), err, FARM_EINVAL, "whole");
    EXPECT_REFUSAL(units_parse_size("16777216T", &count, &err), err, FARM_EINVAL, "too large");
}
END_TEST

START_TEST(truth_has_several_spellings)
{
    static const char *const spellings[] = {"false", "True", "NO", "yes", "off", " on", "0", "1"};
    bool truth;

    for (int i = 0; i < ROWS(spellings); i++) {
        EXPECT_OK(units_parse_bool(spellings[i], &truth, &err), err);
        ck_assert_int_eq(truth, i % 2);
    }
}
END_TEST

static const char *const addresses[][2] = {
    {"node7", "node7:20099"},
    {" Node_7.Lab:80 ", "node_7.lab:80"},
    {"10.0.0.1:65535", "10.0.0.1:65535"},
    {"[::1]:7", "[::1]:7"},
    {"[::1]", "[::1]:20099"},
    {"::", "[::]:20099"},
    {"2001:DB8:0:0:0:0:0:1", "[2001:db8::1]:20099"},
    {"[fe80::1%Eth0]:9", "[fe80::1%Eth0]:9"},
};

START_TEST(an_address_has_one_spelling)
{
    struct address address;
    char text[ADDRESS_TEXT_SIZE];

    EXPECT_OK(address_parse(addresses[_i][0], false, &address, &err), err);
    address_format(&address, text);
    ck_assert_str_eq(text, addresses[_i][1]);
}
END_TEST

static const char *const bad_addresses[][2] = {
    {"", "host is missing"},
    {":20099", "host is missing"},
    {"a:", "port: \"\" is not a whole number"},
    {"a:0", "port: 0 is outside 1..65535"},
    {"a:70000", "port: 70000 is outside 1..65535"},
    {"20099", "a number, not a host"},
    {"10.0.0.256", "not an IPv4 address"},
    {"010.0.0.1", "not an IPv4 address"},
    {"::1:20099", "[IPV6]:PORT"},
    {"[::1", "not an IPv6 address"},
    {"[node7]:1", "not an IPv6 address"},
    {"[fe80::1%]", "network interface"},
    {"tcp://a:1", "URL"},
    {"a b", "not a host name"},
    {"a,b", "not a host name"},
};

START_TEST(a_bad_address_is_refused_with_its_cause)
{
    struct address address;

    EXPECT_REFUSAL(address_parse(bad_addresses[_i][0], false, &address, &err), err, FARM_EINVAL,
                   bad_addresses[_i][1]);
}
END_TEST

START_TEST(a_listener_may_ask_for_port_0_but_no_host_may_be_too_long)
{
    struct address address;

    EXPECT_OK(address_parse("localhost:0", true, &address, &err), err);
    ck_assert_uint_eq(address.port, 0);
    EXPECT_OK(address_parse(test_format("a%0252d", 0), true, &address, &err), err);
    EXPECT_REFUSAL(address_parse(test_format("a%0253d", 0), true, &address, &err), err, FARM_EINVAL,
                   "longer than 253");
}
END_TEST

START_TEST(only_a_near_name_is_suggested)
{
    static const char *const names[] = {"host", "port", "capacity", "key_file"};

    ck_assert_pstr_eq(suggest_nearest("prot", names, 4), "port");
    ck_assert_pstr_eq(suggest_nearest("CAPCITY", names, 4), "capacity");
    ck_assert_pstr_eq(suggest_nearest("hostname", names, 4), "host");
    ck_assert_pstr_eq(suggest_nearest("key", names, 4), "key_file");
    ck_assert_pstr_eq(suggest_nearest("weight", names, 4), NULL);
    ck_assert_pstr_eq(suggest_nearest("", names, 4), NULL);
    ck_assert_pstr_eq(suggest_nearest(test_format("host%0999d", 0), names, 4), NULL);
}
END_TEST

START_TEST(quoted_text_is_short_and_cannot_drive_a_terminal)
{
    struct quoted escape = quote("a\x1b[2J\xff\nmore");
    struct quoted lengthy = quote(test_format("%0999d", 0));

    ck_assert_str_eq(escape.text, "\"a\\x1b[2J\\xff...\"");
    ck_assert_str_eq(lengthy.text, test_format("\"%080d...\"", 0));
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("typed");
    TCase *tests = tcase_create("typed");

    tcase_add_loop_test(tests, a_duration_is_read_exactly_and_never_rounded_down, 0,
                        ROWS(durations));
    tcase_add_loop_test(tests, a_size_counts_in_powers_of_1024, 0, ROWS(sizes));
    tcase_add_loop_test(tests, nonsense_is_no_quantity_of_any_kind, 0, ROWS(nonsense));
    tcase_add_test(tests, a_count_is_whole_and_within_its_range);
    tcase_add_test(tests, truth_has_several_spellings);
    tcase_add_loop_test(tests, an_address_has_one_spelling, 0, ROWS(addresses));
    tcase_add_loop_test(tests, a_bad_address_is_refused_with_its_cause, 0, ROWS(bad_addresses));
    tcase_add_test(tests, a_listener_may_ask_for_port_0_but_no_host_may_be_too_long);
    tcase_add_test(tests, only_a_near_name_is_suggested);
    tcase_add_test(tests, quoted_text_is_short_and_cannot_drive_a_terminal);
    suite_add_tcase(suite, tests);
    return suite;
}
