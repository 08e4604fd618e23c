#include "common/base/buffer.h"
#include "farmer/discovery/farmlist.h"
#include "tests/c/support/expect.h"

static struct farm_error err;

/* Each entry as "[dir=|dns=]PLACE[*CAPACITY][@KEY_FILE] ". Frees the list. */
static const char *summary(struct farmlist *list)
{
    static const char *const kinds[] = {
        [FARMLIST_HOST] = "", [FARMLIST_DIR] = "dir=", [FARMLIST_DNS] = "dns="};
    const char *text = "";

    for (size_t i = 0; i < list->count; i++) {
        const struct farmlist_entry *entry = &list->entries[i];
        char place[ADDRESS_TEXT_SIZE];

        farmlist_name_entry(entry, place, sizeof place);
        text = test_format(
            "%s%s%s%s%s ", text, kinds[entry->kind], place,
            entry->capacity == FARMLIST_UNLIMITED ? "" : test_format("*%zu", entry->capacity),
            entry->key_file ? test_format("@%s", entry->key_file) : "");
    }
    farmlist_free(list);
    return text;
}

static const char *const forms[][2] = {
    {"{\"farms\": [{\"host\": \"a\", \"port\": 7, \"capacity\": 4}, {\"host\": \"b\"}]}",
     "a:7*4 b:20099 "},
    {"{\"FARMS\": [{\"Host\": \"A\", \"PORT\": \"7\", \"Capacity\": 4.0, \"keyFile\": \"/k\"}]}",
     "a:7*4@/k "},
    {"[\"a\", \"a:7\", \"[::1]:8\"]", "a:20099 a:7 [::1]:8 "},
    {"[[\"a\", 4], [\"b:7\", \"2048\"], [\"c\", 0], [\"d\", null]]",
     "a:20099*4 b:7*2048 c:20099*0 d:20099 "},
    {"[{\"host\": \"::1\", \"port\": 7}, {\"host\": \"b:8\", \"port\": 8, \"capacity\": null}]",
     "[::1]:7 b:8 "},
    {"[\"a\", \"A:20099\", {\"host\": \"a\"}, \"::1\", \"[0::1]\"]", "a:20099 [::1]:20099 "},
    {"[{\"dir\": \"/a\", \"capacity\": 2, \"key_file\": \"/k\"}, {\"DIR\": \"/b\"}, {\"dir\": "
     "\"/b\"}]",
     "dir=/a*2@/k dir=/b "},
    {"[{\"dns\": \"A.b\", \"port\": 7}, {\"dns\": \"a.b:8\"}, {\"dns\": \"a.b.\"}, \"a.b:7\"]",
     "dns=a.b:7 dns=a.b:8 dns=a.b.:20099 a.b:7 "},
    {"{\"dir\": \"/a\"}", "dir=/a "},
    {"{\"port\": 7, \"Dns\": \"a\"}", "dns=a:7 "},
    {"[]", ""},
    {"{\"farms\": [ /* \"a\", */ ]}", ""},
};

START_TEST(every_form_of_entry_is_read)
{
    struct farmlist *list;

    EXPECT_OK(farmlist_parse(forms[_i][0], &list, &err), err);
    const char *found = summary(list);
    ck_assert_str_eq(found, forms[_i][1]);
}
END_TEST

static const char *const mistakes[][2] = {
    {"", "it is empty"},
    {"{}", "\"farms\" is missing"},
    {"{\"farm\": []}", "unknown key \"farm\"; did you mean \"farms\"?"},
    {"{\"farms\": [], \"growing\": \"soon\"}", "growing: \"soon\""},
    {"{\"farms\": \"a\"}", "expected an array of farms"},
    {"[\"a\",\n\"b\" \"c\"]", "line 2"},
    {"[\"a\", {\"host\": \"b\", \"prot\": 1}]",
     "farm 2: unknown key \"prot\"; did you mean \"port\"?"},
    {"[{\"weight\": 1}]",
     "farm 1: unknown key \"weight\"; expected \"host\", \"dir\", \"dns\", \"port\", "},
    {"[{\"host\": \"a\", \"dns\": \"b\"}]", "farm 1: \"host\" and \"dns\" each need an entry"},
    {"[{\"dir\": \"a\", \"port\": 7}]", "farm 1: \"dir\" takes no \"port\""},
    {"[{\"dir\": \"\"}]", "farm 1: dir: it is empty"},
    {"[{\"dns\": \"a:1\", \"port\": 2}]", "farm 1: \"port\" is 2, but \"dns\" is \"a:1\""},
    {"[\"/shared/farms\"]",
     "farm 1: \"/shared/farms\" is not a host; for a folder, write {\"dir\""},
    {"[{\"dir\": \"/a\"}, {\"dir\": \"/a\", \"capacity\": 1}]", "farm 2: /a is listed twice"},
    {"[{\"host\": \"a\", \"HOST\": \"b\"}]", "farm 1: \"host\" is given twice"},
    {"[{\"port\": 1}]", "farm 1: \"host\" is missing"},
    {"[{\"host\": 7}]", "farm 1: host: expected text"},
    {"[{\"host\": \"a\", \"port\": 70000}]", "farm 1: port: 70000 is outside 1..65535"},
    {"[{\"host\": \"a\", \"port\": 4294967297}]", "farm 1: port: 4294967297 is outside"},
    {"[{\"host\": \"a\", \"port\": true}]", "farm 1: port: \"true\" is not a whole number"},
    {"[{\"host\": \"a:1\", \"port\": 2}]", "farm 1: \"port\" is 2, but \"host\" is \"a:1\""},
    {"[{\"host\": \"a\", \"key_file\": \"\"}]", "farm 1: key_file: it is empty"},
    {"[[\"a\", -1]]", "farm 1: capacity: \"-1\""},
    {"[[\"a\", 20100]]", "farm 1: 20100 could be a port or a capacity"},
    {"[[\"a\", 1, 2]]", "farm 1: a pair is"},
    {"[\"a\", 4]", "farm 2: expected \"host:port\""},
    {"[\"a\", [\"A\", 4]]", "farm 2: a:20099 is listed twice, with a different capacity"},
    {"[\"a\", {\"host\": \"a\", \"key_file\": \"k\"}]",
     "farm 2: a:20099 is listed twice, with a different key_file"},
};

START_TEST(a_mistake_is_refused_with_file_place_and_cause)
{
    const char *path = temp_file("list.json", mistakes[_i][0]);
    struct farmlist *list;

    EXPECT_REFUSAL(farmlist_load(path, &list, &err), err, FARM_ECONFIG,
                   test_format("%s: %s", path, mistakes[_i][1]));
    ck_assert_ptr_null(list);
    ck_assert_int_eq(farmlist_load(path, &list, NULL), FARM_ECONFIG);
}
END_TEST

START_TEST(a_list_that_is_cut_off_anywhere_is_refused)
{
    const char *whole = "// lab\n{\"farms\": [\"a:1\", /* b */ [\"c\", 2], {\"host\": \"d\"},],}";
    struct farmlist *list;

    for (int size = 0; size < (int)strlen(whole); size++)
        ck_assert_int_eq(farmlist_parse(test_format("%.*s", size, whole), &list, &err),
                         FARM_ECONFIG);
    EXPECT_OK(farmlist_parse(whole, &list, &err), err);
    farmlist_free(list);
}
END_TEST

START_TEST(key_files_are_found_from_the_lists_folder)
{
    const char *path = temp_file("list.json", "[{\"host\": \"a\", \"key_file\": \"k\"},"
                                              " {\"host\": \"b\", \"key_file\": \"/k\"},"
                                              " {\"host\": \"c\", \"key_file\": \"~/k\"}]");
    struct farmlist *list;

    setenv("HOME", "/home/me", 1);
    EXPECT_OK(farmlist_load(path, &list, &err), err);
    const char *found = summary(list);
    ck_assert_str_eq(found,
                     test_format("a:20099@%s b:20099@/k c:20099@/home/me/k ", temp_path("k")));
}
END_TEST

START_TEST(a_list_holds_at_most_4096_farms)
{
    struct buffer entries = {0};
    struct farmlist *list;

    for (int port = 1; port <= 4096; port++)
        buffer_printf(&entries, "\"a:%d\",", port);
    EXPECT_OK(farmlist_parse(test_format("[%s]", buffer_text(&entries)), &list, &err), err);
    ck_assert_uint_eq(list->count, 4096);
    farmlist_free(list);
    EXPECT_REFUSAL(farmlist_parse(test_format("[%s \"b\"]", buffer_text(&entries)), &list, &err),
                   err, FARM_ECONFIG, "limit of 4096");
    buffer_free(&entries);
}
END_TEST

START_TEST(a_list_holds_at_most_64_folders_and_names)
{
    const char *entries = "\"a\",";
    struct farmlist *list;

    for (int port = 1; port <= 64; port++)
        entries = test_format("%s{\"dns\": \"a:%d\"},", entries, port);
    EXPECT_OK(farmlist_parse(test_format("[%s]", entries), &list, &err), err);
    farmlist_free(list);
    EXPECT_REFUSAL(farmlist_parse(test_format("[%s {\"dir\": \"b\"}]", entries), &list, &err), err,
                   FARM_ECONFIG, "at most 64 folders and DNS names");
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("farmlist");
    TCase *tests = tcase_create("farmlist");

    tcase_add_loop_test(tests, every_form_of_entry_is_read, 0, ROWS(forms));
    tcase_add_loop_test(tests, a_mistake_is_refused_with_file_place_and_cause, 0, ROWS(mistakes));
    tcase_add_test(tests, a_list_that_is_cut_off_anywhere_is_refused);
    tcase_add_test(tests, key_files_are_found_from_the_lists_folder);
    tcase_add_test(tests, a_list_holds_at_most_4096_farms);
    tcase_add_test(tests, a_list_holds_at_most_64_folders_and_names);
    suite_add_tcase(suite, tests);
    return suite;
}
