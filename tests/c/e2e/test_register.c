/* What `farm serve --register` writes, keeps and withdraws. */
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/config/registry_view.h"
#include "farm/config/config.h"
#include "tests/c/support/expect.h"
#include "tests/c/support/netns.h"

#define SERVE(...) test_farm_start(ARGS("--env=cartpole", "--register", folder(), __VA_ARGS__))

static struct farm_error err;

static const char *folder(void)
{
    return temp_path("shared/farms");
}

/* The entries, as "ADDRESS[ on HOST];". A new view clears nothing. */
static const char *announced(void)
{
    struct registry_view view = {.folder = folder(), .most = 100};
    const char *text = "";

    (void)!registry_view_update(&view, 1, &err);
    for (size_t i = 0; i < view.count; i++) {
        const struct registry_entry *entry = &view.files[i].entry;
        char address[ADDRESS_TEXT_SIZE];

        address_format(&entry->address, address);
        text =
            test_format("%s%s%s%s;", text, address, *entry->only_on ? " on " : "", entry->only_on);
    }
    registry_view_free(&view);
    return text;
}

static const int stop_signals[] = {SIGTERM, SIGINT, SIGQUIT};

START_TEST(a_farm_is_announced_while_it_listens)
{
    struct test_farm *farm = SERVE("--advertise=node7");

    ck_assert_str_eq(announced(), test_format("node7:%u;", farm->port));
    ck_assert_ptr_nonnull(strstr(test_farm_log(farm), "node7 reaches it only through a tunnel"));
    ck_assert_int_eq(kill(farm->pid, stop_signals[_i]), 0);
    WAIT_UNTIL(!process_is_alive(farm->pid));
    ck_assert_msg(rmdir(folder()) == 0, "something is left: %s", announced());
}
END_TEST

START_TEST(a_farm_clears_the_entry_of_a_dead_one)
{
    struct test_farm *dead = SERVE("--advertise=dead:1", "--lease-ttl=500ms");

    test_farm_kill(dead);
    ck_assert_str_eq(announced(), "dead:1;");
    SERVE("--advertise=live:1", "--lease-ttl=500ms");
    WAIT_UNTIL(strcmp(announced(), "live:1;") == 0);
}
END_TEST

START_TEST(a_farm_that_was_taken_for_dead_comes_back)
{
    struct test_farm *paused = SERVE("--advertise=paused:1", "--lease-ttl=500ms");

    SERVE("--advertise=live:1", "--lease-ttl=500ms");
    ck_assert_int_eq(kill(paused->pid, SIGSTOP), 0);
    WAIT_UNTIL(strcmp(announced(), "live:1;") == 0);
    ck_assert_int_eq(kill(paused->pid, SIGCONT), 0);
    WAIT_UNTIL(strstr(announced(), "paused:1;"));
}
END_TEST

START_TEST(a_farm_outlasts_the_loss_of_its_folder)
{
    struct test_farm *farm = SERVE("--advertise=node7:1", "--lease-ttl=500ms");
    int status;

    ck_assert_int_eq(kill(farm->pid, SIGSTOP), 0);
    WAIT_UNTIL(waitpid(farm->pid, &status, WUNTRACED | WNOHANG) == farm->pid);
    ck_assert_int_eq(rename(temp_path("shared"), temp_path("moved")), 0);
    temp_file("shared", "a file in the way");
    ck_assert_int_eq(kill(farm->pid, SIGCONT), 0);
    WAIT_UNTIL(strstr(test_farm_log(farm), "trainers may not find this farm"));
    ck_assert_int_eq(unlink(temp_path("shared")), 0);
    WAIT_UNTIL(strcmp(announced(), "node7:1;") == 0);
}
END_TEST

START_TEST(a_farm_that_cannot_start_announces_nothing)
{
    struct run_result result = run_program(ARGS(built_program("farm"), "serve", "--env=./absent.so",
                                                "--register", folder(), "--listen=127.0.0.1:0"));

    ck_assert_int_eq(result.status, 1);
    ck_assert_int_eq(rmdir(folder()), 0);
}
END_TEST

static const char *const refusals[][3] = {
    {"--register=/dev/null/farms", NULL,
     "--register /dev/null/farms: cannot make the folder: Not a"},
    {"--register=/dev/null", NULL, "--register /dev/null: cannot write there: Not a directory"},
    {"--register=", NULL, "--register: it is empty"},
    {"--advertise=node7", NULL, "add --register DIR"},
    {"--register=/dev/null", "--advertise=0.0.0.0:7", "nobody can connect to 0.0.0.0"},
    {"--register=/dev/null", "--advertise=node7:0", "--advertise: port"},
};

START_TEST(a_bad_folder_or_address_stops_the_start)
{
    struct run_result result =
        run_program(ARGS(built_program("farm"), "serve", "--env=cartpole", "--listen=127.0.0.1:0",
                         refusals[_i][0], refusals[_i][1]));

    ck_assert_int_ne(result.status, 0);
    ck_assert_msg(strstr(result.err, refusals[_i][2]), "%s", result.err);
}
END_TEST

#define LINK(name, address)                                                                        \
    "link add " name " type veth peer name " name "-far; link set " name "-far up; link set " name \
    " up; address add " address " dev " name ";"
#define TWO_LINKS LINK("net1", "10.1.0.1/24") LINK("net2", "10.2.0.1/24")

static const struct {
    const char *network, *own_name_means, *listen, *announced;
} hosts[] = {
    {TWO_LINKS, NULL, "0.0.0.0:7", "10.1.0.1:7;"},
    {TWO_LINKS "route add default via 10.2.0.9", NULL, "0.0.0.0:7", "10.2.0.1:7;"},
    {TWO_LINKS "route add default via 10.1.0.9", "10.2.0.1", "0.0.0.0:7", "10.2.0.1:7;"},
    {TWO_LINKS, "127.0.1.1", "0.0.0.0:7", "10.1.0.1:7;"},
    {TWO_LINKS, "10.3.0.1", "0.0.0.0:7", "10.1.0.1:7;"},
    {TWO_LINKS "link set net1 down", NULL, "0.0.0.0:7", "10.2.0.1:7;"},
    {TWO_LINKS, "10.1.0.1", "10.2.0.1:7", "10.2.0.1:7;"},
    {LINK("net1", "169.254.0.7/16") LINK("net2", "10.2.0.1/24"), NULL, "0.0.0.0:7", "10.2.0.1:7;"},
    {LINK("net1", "fd00::7/64 nodad"), NULL, "[::]:7", "[fd00::7]:7;"},
    {LINK("net1", "fd00::7/64 nodad"), NULL, "0.0.0.0:7", "127.0.0.1:7 on " NETNS_HOST_NAME ";"},
    {TWO_LINKS, NULL, "127.0.0.1:7", "127.0.0.1:7 on " NETNS_HOST_NAME ";"},
};

START_TEST(the_address_is_one_that_others_can_reach)
{
    netns_enter();
    netns_ip(hosts[_i].network);
    netns_answer(ARGS(hosts[_i].own_name_means));
    struct test_farm *farm = SERVE("--insecure", "--listen", hosts[_i].listen);

    ck_assert_str_eq(announced(), hosts[_i].announced);
    ck_assert_int_eq(!strstr(test_farm_log(farm), "only trainers on this host"),
                     !strstr(hosts[_i].announced, " on "));
}
END_TEST

static const char *const listeners[][2] = {
    {"\"register\": \"d\", \"key_file\": \"k\"", "0.0.0.0:20099"},
    {"\"register\": \"d\", \"insecure\": true", "0.0.0.0:20099"},
    {"\"register\": \"d\"", "127.0.0.1:20099"},
    {"\"register\": \"d\", \"key_file\": \"k\", \"listen\": \"127.0.0.1\"", "127.0.0.1:20099"},
    {"\"key_file\": \"k\"", "127.0.0.1:20099"},
};

START_TEST(a_registered_farm_listens_beyond_loopback_if_it_may)
{
    const char *text = test_format("{\"env\": \"cartpole\", %s}", listeners[_i][0]);
    char *const words[] = {"--config", (char *)temp_file("farm.json", text)};
    char address[ADDRESS_TEXT_SIZE];
    struct config *config;

    unsetenv("ENVFARM_KEY_FILE");
    EXPECT_OK(config_load(2, words, &config, &err), err);
    address_format(&config->listen, address);
    ck_assert_str_eq(address, listeners[_i][1]);
    ck_assert_pstr_eq(config->registry, strstr(text, "register") ? temp_path("d") : NULL);
    config_free(config);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("register");
    TCase *tests = tcase_create("register");

    tcase_add_loop_test(tests, a_farm_is_announced_while_it_listens, 0, ROWS(stop_signals));
    tcase_add_test(tests, a_farm_clears_the_entry_of_a_dead_one);
    tcase_add_test(tests, a_farm_that_was_taken_for_dead_comes_back);
    tcase_add_test(tests, a_farm_outlasts_the_loss_of_its_folder);
    tcase_add_test(tests, a_farm_that_cannot_start_announces_nothing);
    tcase_add_loop_test(tests, a_bad_folder_or_address_stops_the_start, 0, ROWS(refusals));
    tcase_add_loop_test(tests, the_address_is_one_that_others_can_reach, 0, ROWS(hosts));
    tcase_add_loop_test(tests, a_registered_farm_listens_beyond_loopback_if_it_may, 0,
                        ROWS(listeners));
    suite_add_tcase(suite, tests);
    return suite;
}
