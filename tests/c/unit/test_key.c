#include <sys/stat.h>
#include <unistd.h>

#include "common/net/key.h"
#include "tests/c/support/expect.h"

static struct farm_error err;

static struct key new_key(const char *name)
{
    struct key key;

    EXPECT_OK(key_generate(temp_path(name), &err), err);
    EXPECT_OK(key_load(temp_path(name), &key, &err), err);
    return key;
}

START_TEST(a_new_key_is_32_fresh_bytes_for_its_owner_whatever_the_umask)
{
    const char *path = temp_path("a");
    struct stat file;

    umask(_i ? 0277 : 0);
    struct key a = new_key("a");
    struct key b = new_key("b");
    ck_assert(!key_equal(&a, &b));
    ck_assert_int_eq(stat(path, &file), 0);
    ck_assert_int_eq(file.st_size, 32);
    ck_assert_int_eq(file.st_mode & 07777, 0600);
}
END_TEST

START_TEST(a_new_key_replaces_no_file_and_follows_no_link)
{
    struct key before = new_key("a");
    struct key after;

    EXPECT_REFUSAL(key_generate(temp_path("a"), &err), err, FARM_ECONFIG, "already exists");
    EXPECT_OK(key_load(temp_path("a"), &after, &err), err);
    ck_assert(key_equal(&before, &after));

    ck_assert_int_eq(symlink(temp_path("target"), temp_path("link")), 0);
    EXPECT_REFUSAL(key_generate(temp_path("link"), &err), err, FARM_ECONFIG, "already exists");
    ck_assert_int_ne(access(temp_path("target"), F_OK), 0);
    EXPECT_REFUSAL(key_generate(temp_path("none/a"), &err), err, FARM_ESYSTEM, "No such file");
}
END_TEST

static const mode_t open_modes[] = {0640, 0604, 0620, 0602};

START_TEST(a_key_that_others_can_read_or_write_is_refused)
{
    struct key key = new_key("a");

    ck_assert_int_eq(chmod(temp_path("a"), open_modes[_i]), 0);
    EXPECT_REFUSAL(key_load(temp_path("a"), &key, &err), err, FARM_ECONFIG,
                   test_format("chmod 600 %s", temp_path("a")));
}
END_TEST

START_TEST(what_is_not_a_key_is_refused_and_not_shown)
{
    const char *phrase = temp_file("phrase", "the barn door is painted yellow\n");
    struct key key;

    EXPECT_REFUSAL(key_load(phrase, &key, &err), err, FARM_ECONFIG, "passphrase");
    ck_assert_ptr_null(strstr(err.message, "yellow"));
    ck_assert_int_eq(truncate(temp_file("zeroes", ""), KEY_SIZE), 0);
    EXPECT_REFUSAL(key_load(temp_path("zeroes"), &key, &err), err, FARM_ECONFIG, "not random");
    new_key("long");
    ck_assert_int_eq(truncate(temp_path("long"), KEY_SIZE + 1), 0);
    EXPECT_REFUSAL(key_load(temp_path("long"), &key, &err), err, FARM_ECONFIG, "33 bytes");
    EXPECT_REFUSAL(key_load(temp_file("empty", ""), &key, &err), err, FARM_ECONFIG, "farm keygen");
    EXPECT_REFUSAL(key_load(temp_path("none"), &key, &err), err, FARM_ECONFIG, "No such file");
    ck_assert_int_eq(mkfifo(temp_path("pipe"), 0600), 0);
    EXPECT_REFUSAL(key_load(temp_path("pipe"), &key, &err), err, FARM_ECONFIG, "regular file");
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("key");
    TCase *tests = tcase_create("key");

    tcase_add_loop_test(tests, a_new_key_is_32_fresh_bytes_for_its_owner_whatever_the_umask, 0, 2);
    tcase_add_test(tests, a_new_key_replaces_no_file_and_follows_no_link);
    tcase_add_loop_test(tests, a_key_that_others_can_read_or_write_is_refused, 0, ROWS(open_modes));
    tcase_add_test(tests, what_is_not_a_key_is_refused_and_not_shown);
    suite_add_tcase(suite, tests);
    return suite;
}
