/* A registry's files, and telling the live from the dead, on a clock that the test turns. */
#include <fcntl.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "common/config/registry_view.h"
#include "tests/c/support/expect.h"

#define LIFE 60000
#define YEAR (365L * 24 * 3600)

static struct farm_error err;
static struct registry_view view;
static mono_ms now;

static void set_up(void)
{
    view = (struct registry_view){.folder = temp_dir(), .most = 100};
    now = 1;
}

static void tear_down(void)
{
    registry_view_free(&view);
}

static void announce(const char *name, uint16_t port)
{
    struct registry_entry entry = {.address = {"10.0.0.1", port}, .life = LIFE};
    EXPECT_OK(registry_write(view.folder, name, &entry, &err), err);
}

/* The live entries, as "NAME@PORT ". */
static const char *look_after(mono_ms pause)
{
    const char *text = "";

    now += pause;
    EXPECT_OK(registry_view_update(&view, now, &err), err);
    for (size_t i = 0; i < view.count; i++) {
        const struct registry_file *seen = &view.files[i];
        if (registry_file_is_live(seen))
            text = test_format("%s%s@%u ", text, seen->name, seen->entry.address.port);
    }
    return text;
}

static const char *look_throughout(mono_ms length)
{
    for (mono_ms end = now + length; now < end;)
        look_after(500);
    return look_after(0);
}

static void set_times(const char *name, time_t seconds)
{
    const struct timespec times[2] = {{.tv_sec = seconds}, {.tv_sec = seconds}};
    ck_assert_int_eq(utimensat(AT_FDCWD, temp_path(name), times, 0), 0);
}

static bool exists(const char *name)
{
    struct stat file;
    return lstat(temp_path(name), &file) == 0;
}

/* Released farms have written this text. It must always be read. */
START_TEST(format_1_is_written_and_read)
{
    const char *text = "{\"envfarm_registry\": 1, \"address\": \"[::1]:7\", \"life\": 1.5, "
                       "\"only_on\": \"node7\"}\n";
    struct registry_entry entry;

    EXPECT_OK(registry_parse(span_of_text(text), &entry, &err), err);
    ck_assert(address_equal(&entry.address, &(struct address){"::1", 7}));
    ck_assert_int_eq(entry.life, 1500);
    ck_assert_str_eq(entry.only_on, "node7");
    EXPECT_OK(registry_write(temp_path("new/folder"), "a.farm", &entry, &err), err);
    ck_assert_str_eq(file_text(temp_path("new/folder/a.farm")), text);
    ck_assert(!exists("new/folder/a.farm.tmp"));
}
END_TEST

START_TEST(members_from_a_later_release_are_ignored)
{
    temp_file("a.farm", "{\"envfarm_registry\": 1, \"address\": \"a:7\", \"life\": 9, \"x\": []}");
    ck_assert_str_eq(look_after(0), "a.farm@7 ");
}
END_TEST

START_TEST(an_entry_is_cleared_after_its_life_and_not_before)
{
    announce("a.farm", 1);
    ck_assert_str_eq(look_after(0), "a.farm@1 ");
    ck_assert_str_eq(look_throughout(LIFE - 500), "a.farm@1 ");
    ck_assert_str_eq(look_throughout(500), "");
    ck_assert(!exists("a.farm"));
}
END_TEST

START_TEST(another_hosts_clock_makes_no_difference)
{
    time_t theirs = time(NULL) + (_i ? 10 : -10) * YEAR;

    announce("dead.farm", 1);
    announce("live.farm", 2);
    set_times("dead.farm", theirs);
    set_times("live.farm", theirs);
    ck_assert_str_eq(look_after(0), "dead.farm@1 live.farm@2 ");
    for (int touch = 1; touch <= 3 * REGISTRY_TOUCHES; touch++) {
        set_times("live.farm", theirs - touch); /* It even runs backwards. */
        look_after(LIFE / REGISTRY_TOUCHES);
    }
    ck_assert_str_eq(look_after(0), "live.farm@2 ");
}
END_TEST

START_TEST(a_touch_keeps_an_entry_alive)
{
    announce("a.farm", 1);
    set_times("a.farm", 1);
    look_throughout(LIFE - 500);
    ck_assert(registry_touch(view.folder, "a.farm"));
    ck_assert_str_eq(look_throughout(LIFE - 500), "a.farm@1 ");
    ck_assert(!registry_touch(view.folder, "gone.farm"));
}
END_TEST

START_TEST(a_long_outage_condemns_nobody)
{
    announce("a.farm", 1);
    look_after(0);
    ck_assert_str_eq(look_after(100 * LIFE), "a.farm@1 ");
    ck_assert_str_eq(look_throughout(LIFE / 2), "a.farm@1 ");
}
END_TEST

START_TEST(a_folder_that_cannot_be_read_leaves_the_view_as_it_was)
{
    view.folder = temp_path("farms");
    EXPECT_REFUSAL(registry_view_update(&view, now, &err), err, FARM_ESTALE, "no such folder yet");
    announce("a.farm", 1);
    look_after(0);
    view.folder = temp_file("plain", "");
    EXPECT_REFUSAL(registry_view_update(&view, now, &err), err, FARM_ECONFIG, "Not a directory");
    ck_assert_uint_eq(view.count, 1);
    view.folder = temp_path("absent");
    EXPECT_REFUSAL(registry_view_update(&view, now, &err), err, FARM_ECONFIG, "No such file");
    ck_assert_uint_eq(view.count, 1);
}
END_TEST

static const char *const misfits[][2] = {
    {"", "it is empty"},
    {"{\"envfarm_registry\": 1, \"addr", "line 1"},
    {"[\"a:1\"]", "not an entry that a farm wrote"},
    {"{\"address\": \"a:1\", \"life\": 9}", "not an entry that a farm wrote"},
    {"{\"envfarm_registry\": 1, \"address\": \"a:1\"}", "not an entry that a farm wrote"},
    {"{\"envfarm_registry\": 1, \"address\": \"a:1\", \"life\": 1e9}", "not an entry"},
    {"{\"envfarm_registry\": 1, \"address\": \"a:0\", \"life\": 9}", "address: port"},
    {"{\"envfarm_registry\": 2}", "a later release"},
};

START_TEST(a_file_that_is_not_understood_is_named_and_left_alone)
{
    temp_file("odd.farm", misfits[_i][0]);
    announce("sound.farm", 1);
    ck_assert_str_eq(look_after(0), "sound.farm@1 ");
    ck_assert(registry_file_is_unreadable(&view.files[0]));
    EXPECT_REFUSAL(view.unreadable.status, view.unreadable, FARM_ECONFIG, misfits[_i][1]);
    ck_assert_ptr_nonnull(strstr(view.unreadable.message, "\"odd.farm\""));
    look_throughout(2 * LIFE);
    ck_assert(exists("odd.farm"));
}
END_TEST

START_TEST(nothing_but_entries_is_used_or_removed)
{
    const char *const names[] = {"notes.json", "a.farm.tmp", ".b.farm",
                                 "pipe.farm",  "link.farm",  "folder.farm"};

    for (int i = 0; i < 3; i++)
        announce(names[i], 1);
    ck_assert_int_eq(mkfifo(temp_path(names[3]), 0600), 0);
    ck_assert_int_eq(symlink(names[0], temp_path(names[4])), 0);
    ck_assert_int_eq(mkdir(temp_path(names[5]), 0700), 0);
    ck_assert_str_eq(look_after(0), "");
    look_throughout(2 * LIFE);
    for (int i = 0; i < ROWS(names); i++)
        ck_assert_msg(exists(names[i]), "%s is gone", names[i]);
}
END_TEST

START_TEST(a_narrow_view_takes_the_next_entries_and_clears_all_in_the_end)
{
    for (int port = 1; port <= 5; port++)
        announce(test_format("%d.farm", port), (uint16_t)port);
    view.after = "3.farm";
    view.most = 3;
    ck_assert_str_eq(look_after(0), "1.farm@1 4.farm@4 5.farm@5 ");
    ck_assert(view.overflows);
    ck_assert_str_eq(look_throughout(LIFE + 500), "2.farm@2 3.farm@3 ");
    ck_assert(!view.overflows);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("registry");
    TCase *tests = tcase_create("registry");

    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, format_1_is_written_and_read);
    tcase_add_test(tests, members_from_a_later_release_are_ignored);
    tcase_add_test(tests, an_entry_is_cleared_after_its_life_and_not_before);
    tcase_add_loop_test(tests, another_hosts_clock_makes_no_difference, 0, 2);
    tcase_add_test(tests, a_touch_keeps_an_entry_alive);
    tcase_add_test(tests, a_long_outage_condemns_nobody);
    tcase_add_test(tests, a_folder_that_cannot_be_read_leaves_the_view_as_it_was);
    tcase_add_loop_test(tests, a_file_that_is_not_understood_is_named_and_left_alone, 0,
                        ROWS(misfits));
    tcase_add_test(tests, nothing_but_entries_is_used_or_removed);
    tcase_add_test(tests, a_narrow_view_takes_the_next_entries_and_clears_all_in_the_end);
    suite_add_tcase(suite, tests);
    return suite;
}
