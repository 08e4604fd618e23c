#include "common/base/buffer.h"
#include "common/config/flags.h"
#include "tests/c/support/expect.h"

static const struct flag flags[] = {
    {"--key-file", "FILE", "a key"}, {"--json", NULL, "a switch"}, {"--hidden", NULL, NULL}};

static struct farm_error err;

/* Parses words that have single spaces between them, and gives "name:value;" for each argument. */
static enum farm_status parse(const char *line, struct buffer *out)
{
    char copy[128];
    char *argv[8];
    struct flag_parser parser = {
        .flags = flags, .flag_count = ROWS(flags), .short_flag = "-k", .argv = argv};

    span_copy_text(span_of_text(line), copy, sizeof copy);
    for (char *rest = copy; rest;)
        argv[parser.argc++] = strsep(&rest, " ");
    while (parser.argc) {
        struct flag_argument argument;
        if (flags_next(&parser, &argument, &err) != FARM_OK)
            return err.status;
        buffer_printf(out, "%s:%s;",
                      argument.index == FLAG_OPERAND ? "" : flags[argument.index].name,
                      argument.value ? argument.value : "none");
    }
    return FARM_OK;
}

static const char *const good_lines[][2] = {
    {"--key-file a --key-file=b=c", "--key-file:a;--key-file:b=c;"},
    {"--Key_File a --keyfile=", "--key-file:a;--key-file:;"},
    {"-k a -k=b --key-file -1", "--key-file:a;--key-file:b;--key-file:-1;"},
    {"--json word --json=false --hidden", "--json:none;:word;--json:false;--hidden:none;"},
};

START_TEST(every_spelling_of_a_flag_means_the_same)
{
    struct buffer got = {0};

    EXPECT_OK(parse(good_lines[_i][0], &got), err);
    ck_assert_str_eq(buffer_text(&got), good_lines[_i][1]);
    buffer_free(&got);
}
END_TEST

static const char *const bad_lines[][2] = {
    {"--key-file", "--key-file needs a value: FILE"},
    {"--key-file --json", "--key-file needs a value: FILE"},
    {"--jsno=1", "unknown flag \"--jsno\"; did you mean \"--json\"?"},
    {"-json", "did you mean \"--json\"?"},
    {"--hiden", "expected \"--help\", \"--key-file\" or \"--json\""},
    {"--help=1", "--help takes no value"},
};

START_TEST(a_bad_flag_is_refused_with_its_cause)
{
    struct buffer got = {0};
    EXPECT_REFUSAL(parse(bad_lines[_i][0], &got), err, FARM_EINVAL, bad_lines[_i][1]);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("flags");
    TCase *tests = tcase_create("flags");

    tcase_add_loop_test(tests, every_spelling_of_a_flag_means_the_same, 0, ROWS(good_lines));
    tcase_add_loop_test(tests, a_bad_flag_is_refused_with_its_cause, 0, ROWS(bad_lines));
    suite_add_tcase(suite, tests);
    return suite;
}
