#include <sys/stat.h>
#include <unistd.h>

#include "farmer/ssh/list_file.h"
#include "farmer/ssh/list_text.h"
#include "tests/c/support/expect.h"

static struct farm_error err;
static const struct address farm = {"n", 20099};

/* A list, and the same with "n" added. Removing "n" gives the first again. */
static const char *const additions[][2] = {
    {"[]", "[\"n\"]"},
    {"[\"a\"]", "[\"a\", \"n\"]"},
    {"[ \"a\", ]", "[ \"a\", \"n\", ]"},
    {"[[\"a\", 4] /* ], */]", "[[\"a\", 4], \"n\" /* ], */]"},
    {"{\n  \"farms\": [\n  ]\n}\n", "{\n  \"farms\": [\n    \"n\"\n  ]\n}\n"},
    {"[\r\n\t\"a\" // one, ]\r\n]", "[\r\n\t\"a\", // one, ]\r\n\t\"n\"\r\n]"},
    {"[\r \"a\", # one\r # \"b\",\r]", "[\r \"a\", # one\r # \"b\",\r \"n\",\r]"},
    {"[\"a\",\n \"b\"]", "[\"a\",\n \"b\", \"n\"]"},
    {"[\n {\n  \"dir\": \"x]\\\"\"\n }\n]", "[\n {\n  \"dir\": \"x]\\\"\"\n },\n \"n\"\n]"},
    {"# [\n{\"growing\": true, \"FARMS\": [{\"dns\": \"n\"}, \"n:7\"],}",
     "# [\n{\"growing\": true, \"FARMS\": [{\"dns\": \"n\"}, \"n:7\", \"n\"],}"},
};

/* As UTF-8, UTF-16LE or UTF-16BE, and from 3 on with a BOM. */
#define ENCODINGS 6
static struct buffer encode(const char *ascii, int encoding)
{
    static const char *const marks[] = {"", "", "", "\xEF\xBB\xBF", "\xFF\xFE", "\xFE\xFF"};
    struct buffer out = {0};

    buffer_assign(&out, span_of_text(marks[encoding]));
    for (; *ascii; ascii++) {
        const char units[] = {0, *ascii, 0};
        buffer_append(&out, units + (encoding % 3 != 2), encoding % 3 ? 2 : 1);
    }
    return out;
}

static void expect_text(struct buffer *text, const char *ascii, int encoding)
{
    struct buffer expected = encode(ascii, encoding);

    ck_assert_ptr_nonnull(expected.data);
    ck_assert_msg(span_equal(buffer_span(text), buffer_span(&expected)), "[%s] is not [%s] (%d)",
                  buffer_text(text), ascii, encoding);
    buffer_free(&expected);
}

START_TEST(an_entry_comes_and_goes_and_no_other_byte_changes)
{
    for (int encoding = 0; encoding < ENCODINGS; encoding++) {
        struct buffer text = encode(additions[_i][0], encoding);

        EXPECT_OK(list_text_add(&text, "\"n\"", &err), err);
        expect_text(&text, additions[_i][1], encoding);
        EXPECT_OK(list_text_remove(&text, &farm, &err), err);
        expect_text(&text, additions[_i][0], encoding);
        buffer_free(&text);
    }
}
END_TEST

static const char *const removals[][2] = {
    {"[\"n\", \"a\"]", "[\"a\"]"},
    {"[\"a\", [\"N:20099\", null], \"b\", {\"host\": \"n\"}]", "[\"a\", \"b\"]"},
    {"[\n  \"n\", // fast\n  \"a\"\n]", "[\n  // fast\n  \"a\"\n]"},
    {"[ \"n\"\n, \"a\"\n]", "[ \n \"a\"\n]"},
    {"[\"n\" /* , */ ,]", "[/* , */ ]"},
    {"{\"host\": \"n\"} // alone", "[] // alone"},
};

START_TEST(an_entry_is_removed_however_it_was_typed)
{
    struct buffer text = encode(removals[_i][0], 0);

    EXPECT_OK(list_text_remove(&text, &farm, &err), err);
    expect_text(&text, removals[_i][1], 0);
    buffer_free(&text);
}
END_TEST

START_TEST(a_linked_list_stays_a_link_and_keeps_its_permissions)
{
    const char *target = temp_file("real.json", "{\"host\": \"a\"}"),
               *link = temp_path("list.json");
    struct stat file;
    bool changed;

    ck_assert_int_eq(symlink(target, link), 0);
    EXPECT_OK(list_file_add(link, &farm, "/\xC3\xA9.key", &changed, &err), err);
    ck_assert(changed);
    ck_assert_str_eq(
        file_text(target),
        "[{\"host\": \"a\"}, {\"host\": \"n:20099\", \"key_file\": \"/\\u00E9.key\"}]");
    ck_assert(stat(target, &file) == 0 && (file.st_mode & ACCESSPERMS) == 0600);
    EXPECT_OK(list_file_add(link, &farm, "/other.key", &changed, &err), err);
    ck_assert(!changed);
}
END_TEST

START_TEST(a_list_with_a_mistake_is_left_as_it_is)
{
    const char *path = temp_file("list.json", "[\"a\" \"b\"]");
    bool changed;

    EXPECT_REFUSAL(list_file_add(path, &farm, "/key", &changed, &err), err, FARM_ECONFIG, "line 1");
    ck_assert_str_eq(file_text(path), "[\"a\" \"b\"]");
}
END_TEST

START_TEST(an_empty_file_becomes_a_list)
{
    const char *path = temp_file("list.json", "");
    bool changed;

    EXPECT_OK(list_file_add(path, &farm, "/key", &changed, &err), err);
    ck_assert_str_eq(file_text(path),
                     "{\n  \"farms\": [\n"
                     "    {\"host\": \"n:20099\", \"key_file\": \"/key\"}\n  ]\n}\n");
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("list_text");
    TCase *tests = tcase_create("list_text");

    tcase_add_loop_test(tests, an_entry_comes_and_goes_and_no_other_byte_changes, 0,
                        ROWS(additions));
    tcase_add_loop_test(tests, an_entry_is_removed_however_it_was_typed, 0, ROWS(removals));
    tcase_add_test(tests, a_linked_list_stays_a_link_and_keeps_its_permissions);
    tcase_add_test(tests, a_list_with_a_mistake_is_left_as_it_is);
    tcase_add_test(tests, an_empty_file_becomes_a_list);
    suite_add_tcase(suite, tests);
    return suite;
}
