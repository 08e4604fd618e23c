#include <sched.h>
#include <stdio.h>
#include <sys/stat.h>

#include "common/protocol/rpc.h"
#include "farm/config/cpus.h"
#include "farm/config/settings.h"
#include "tests/c/support/expect.h"

static struct farm_error err;
static struct config *config;

static void clear(void)
{
    unsetenv("ENVFARM_KEY_FILE");
    config_free(config);
    config = NULL;
}

/* `line` has its words between single spaces. */
static enum farm_status load(const char *line)
{
    char *copy = strdup(line);
    char *argv[64];
    int argc = 0;

    for (char *rest = copy; rest && *rest;)
        argv[argc++] = strsep(&rest, " ");
    config_free(config);
    enum farm_status status = config_load(argc, argv, &config, &err);
    free(copy);
    return status;
}

static enum farm_status load_file(const char *text, const char *flags)
{
    return load(test_format("--config %s %s", temp_file("farm.json", text), flags));
}

static void expect_source(size_t index, enum source_kind kind, const char *name, const char *source)
{
    ck_assert_uint_lt(index, config->source_count);
    ck_assert_int_eq(config->sources[index].kind, kind);
    ck_assert_str_eq(config->sources[index].name, name);
    ck_assert_str_eq(config->sources[index].source, source);
}

static void expect_key(size_t index, const char *name, const char *file, size_t quota, bool admin)
{
    ck_assert_uint_lt(index, config->key_count);
    ck_assert_str_eq(config->keys[index].name, name);
    ck_assert_str_eq(config->keys[index].file, file);
    ck_assert_uint_eq(config->keys[index].quota, quota);
    ck_assert_int_eq(config->keys[index].admin, admin);
}

START_TEST(the_defaults_are_the_documented_ones)
{
    EXPECT_OK(load("--env cartpole"), err);
    ck_assert_str_eq(config->listen.host, "127.0.0.1");
    ck_assert_uint_eq(config->listen.port, DEFAULT_PORT);
    ck_assert_uint_eq(config->capacity, cpus_available());
    ck_assert_int_eq(config->lease_ttl, 30000);
    ck_assert_int_eq(config->construct_timeout, 300000);
    ck_assert_int_eq(config->reset_timeout, 300000);
    ck_assert_int_eq(config->step_timeout, 300000);
    ck_assert_int_eq(config->close_timeout, 10000);
    ck_assert_uint_eq(config->max_connections, 4096);
    ck_assert_uint_eq(config->max_message, DEFAULT_MAX_MESSAGE);
    ck_assert_int_eq(config->log_level, FARMER_LOG_INFO);
    ck_assert(!config->recycle_episodes && !config->recycle_steps && !config->recycle_memory);
    ck_assert(!config->insecure && !config->allow_code && !config->exec_workers);
    ck_assert(!config->key_count && !config->max_starts && !config->python && !config->help);
}
END_TEST

START_TEST(flags_and_file_set_the_same_things)
{
    if (_i == 0)
        EXPECT_OK(load("--env=cartpole --capacity 3 --listen=[::1]:0 --insecure --lease-ttl 1.5 "
                       "--construct-timeout 2s --reset-timeout=3s --step-timeout never "
                       "--close-timeout 4s --recycle-episodes 5 --recycle-steps 1e6 "
                       "--recycle-memory 2G --max-starts 6 --max-connections 7 --max-message 64K "
                       "--start-method exec --python python3 --preload a --preload b.c --gpus 0,1 "
                       "--worker-env A=b=c --log-level debug"),
                  err);
    else
        EXPECT_OK(
            load_file("{\"Env\": \"cartpole\", \"capacity\": \"3\", \"listen\": \"[::1]:0\","
                      "\"insecure\": true, \"lease_ttl\": 1.5, \"CONSTRUCT-TIMEOUT\": \"2s\","
                      "\"reset_timeout\": 3, \"step_timeout\": \"never\", \"close_timeout\": 4,"
                      "\"recycle_episodes\": 5, \"recycle_steps\": 1e6, \"max_starts\": 6,"
                      "\"recycle_memory\": \"2G\", \"max_connections\": 7, \"gpus\": [0, 1.0],"
                      "\"max_message\": 65536, \"start_method\": \"exec\", \"keys\": null,"
                      "\"python\": \"python3\", \"preload\": [\"a\", \"b.c\"],"
                      "\"worker_env\": {\"A\": \"b=c\"}, \"log_level\": \"DEBUG\"}",
                      ""),
            err);
    expect_source(0, SOURCE_NATIVE, "cartpole", "cartpole");
    ck_assert(config->capacity == 3 && config->insecure && config->exec_workers);
    ck_assert(strcmp(config->listen.host, "::1") == 0 && config->listen.port == 0);
    ck_assert(config->lease_ttl == 1500 && config->construct_timeout == 2000);
    ck_assert(config->reset_timeout == 3000 && config->step_timeout == NEVER);
    ck_assert(config->close_timeout == 4000 && config->recycle_episodes == 5);
    ck_assert(config->recycle_steps == 1000000 && config->recycle_memory == 2ULL << 30);
    ck_assert(config->max_starts == 6 && config->max_connections == 7);
    ck_assert(config->max_message == 65536 && config->log_level == FARMER_LOG_DEBUG);
    ck_assert(config->preload.count == 2 && config->gpus.count == 2);
    ck_assert_str_eq(config->python, "python3");
    ck_assert_str_eq(config->preload.items[1], "b.c");
    ck_assert_str_eq(config->gpus.items[1], "1");
    ck_assert_str_eq(config->worker_env.items[0], "A=b=c");
}
END_TEST

START_TEST(a_sources_kind_and_name_follow_from_what_was_typed)
{
    EXPECT_OK(load("--env swing=pendulum --env ./a=b/mine.so --env v=lib.so.1.2 "
                   "--env ale_py:ALE/Pong-v5 --env my.solver:Maze-v0 --factory m=my.envs:make "
                   "--allow-code --key-file k"),
              err);
    expect_source(0, SOURCE_NATIVE, "swing", "pendulum");
    expect_source(1, SOURCE_NATIVE, "./a=b/mine.so", "./a=b/mine.so");
    expect_source(2, SOURCE_NATIVE, "v", "lib.so.1.2");
    expect_source(3, SOURCE_GYMNASIUM, "ale_py:ALE/Pong-v5", "ale_py:ALE/Pong-v5");
    expect_source(4, SOURCE_GYMNASIUM, "my.solver:Maze-v0", "my.solver:Maze-v0");
    expect_source(5, SOURCE_FACTORY, "m", "my.envs:make");
    expect_source(6, SOURCE_CODE, CODE_ENV_NAME, CODE_ENV_NAME);
}
END_TEST

START_TEST(paths_in_the_file_start_at_its_folder)
{
    EXPECT_OK(load_file("{\"env\": [\"./mine.so\", \"ALE/Pong-v5\"], \"factory\": {\"f\": \"m:f\"},"
                        "\"python\": \"venv/bin/python\", \"key_file\": \"root.key\", \"keys\": ["
                        "{\"name\": \"ann\", \"file\": \"/a.key\", \"quota\": \"8\"},"
                        "{\"File\": \"keys/b=.key\", \"admin\": true}]}",
                        ""),
              err);
    expect_source(0, SOURCE_NATIVE, "./mine.so", temp_path("mine.so"));
    expect_source(1, SOURCE_GYMNASIUM, "ALE/Pong-v5", "ALE/Pong-v5");
    expect_source(2, SOURCE_FACTORY, "f", "m:f");
    ck_assert_str_eq(config->python, temp_path("venv/bin/python"));
    expect_key(0, "root.key", temp_path("root.key"), SIZE_MAX, true);
    expect_key(1, "ann", "/a.key", 8, false);
    expect_key(2, "b=.key", temp_path("keys/b=.key"), SIZE_MAX, true);
}
END_TEST

START_TEST(a_flag_replaces_the_files_key_of_its_name)
{
    EXPECT_OK(load_file("{\"env\": [\"A-v0\", \"B-v0\"], \"capacity\": 9, \"lease_ttl\": 1,"
                        "\"insecure\": true, \"keys\": [{\"file\": \"/a\"}]}",
                        "--env cartpole --capacity 2 --insecure=no --key-file boss=k"),
              err);
    ck_assert_uint_eq(config->source_count, 1);
    expect_source(0, SOURCE_NATIVE, "cartpole", "cartpole");
    ck_assert(config->capacity == 2 && config->lease_ttl == 1000 && !config->insecure);
    expect_key(0, "boss", "k", SIZE_MAX, true);
    expect_key(1, "a", "/a", SIZE_MAX, false);
}
END_TEST

START_TEST(the_variable_stands_in_only_where_a_key_is_missing_and_wanted)
{
    setenv("ENVFARM_KEY_FILE", "keys/lab.key", 1);
    EXPECT_OK(load("--allow-code"), err);
    expect_key(0, "lab.key", "keys/lab.key", SIZE_MAX, true);
    EXPECT_OK(load("--env cartpole --key-file other"), err);
    ck_assert_uint_eq(config->key_count, 1);
    expect_key(0, "other", "other", SIZE_MAX, true);
    EXPECT_OK(load("--env cartpole --insecure"), err);
    ck_assert_uint_eq(config->key_count, 0);
    EXPECT_OK(load("--allow-code --private"), err);
    ck_assert(config->private_farm && config->key_count == 0);
}
END_TEST

static const char *const bad_flags[][2] = {
    {"", "nothing to offer"},
    {"cartpole", "unexpected \"cartpole\""},
    {"--capcity=2", "unknown flag \"--capcity\"; did you mean \"--capacity\"?"},
    {"-env cartpole", "did you mean \"--env\"?"},
    {"--privat", "see farm serve --help"},
    {"--env", "--env needs a value"},
    {"--env --insecure", "--env needs a value"},
    {"--env a=", "--env: the value is empty"},
    {"--env =a", "--env: the name is empty"},
    {"--env a\tb=c", "control character"},
    {"--env a=cartpole --factory a=m:f", "--factory: two envs are named \"a\""},
    {"--env <code>=cartpole", "kept for --allow-code"},
    {"--factory module", "MODULE:CALLABLE"},
    {"--capacity 0", "--capacity: 0 is outside 1..65536"},
    {"--step-timeout 0", "--step-timeout: it must be above 0"},
    {"--max-message 3G", "--max-message: 3G is outside 64K..2G"},
    {"--log-level warn", "did you mean \"warning\"?"},
    {"--start-method spawn", "expected \"fork\" or \"exec\""},
    {"--gpus 0,,1", "commas"},
    {"--worker-env A", "NAME=VALUE"},
    {"--key-file a/k --key-file b/k", "two keys are named \"k\""},
    {"--env cartpole --insecure --key-file k", "contradict"},
    {"--allow-code", "needs a key"},
    {"--allow-code --insecure", "needs a key"},
    {"--config a --config b", "one file"},
};

START_TEST(a_bad_flag_is_refused_with_its_cause)
{
    EXPECT_REFUSAL(load(bad_flags[_i][0]), err, FARM_ECONFIG, bad_flags[_i][1]);
    ck_assert_ptr_null(config);
}
END_TEST

static const char *const bad_files[][2] = {
    {"[]", "expected an object"},
    {"{\n\"env\" 1}", "line 2"},
    {"{\"capcity\": 2}", "unknown key \"capcity\"; did you mean \"capacity\"?"},
    {"{\"private\": true}", "unknown key \"private\""},
    {"{\"config\": \"other.json\"}", "unknown key \"config\""},
    {"{\"lease_ttl\": 1, \"lease-ttl\": 2}", "\"lease-ttl\" is given twice"},
    {"{\"capacity\": [1]}", "capacity: expected one value"},
    {"{\"env\": [\"a\", []]}", "env: item 2: expected text"},
    {"{\"env\": [true]}", "env: item 1: expected text"},
    {"{\"factory\": {\"f\": \"m\"}}", "factory: \"f\": \"m\" should be MODULE:CALLABLE"},
    {"{\"keys\": {}}", "keys: expected an array"},
    {"{\"keys\": [{\"name\": \"a\"}]}", "keys: key 1: \"file\" is missing"},
    {"{\"keys\": [{\"file\": \"a\", \"quota\": -1}]}", "keys: key 1: quota:"},
    {"{\"keys\": [{\"file\": \"a\", \"admin\": 2}]}", "keys: key 1: admin:"},
};

START_TEST(a_bad_file_is_refused_with_file_place_and_cause)
{
    EXPECT_REFUSAL(load_file(bad_files[_i][0], ""), err, FARM_ECONFIG,
                   test_format("%s: %s", temp_path("farm.json"), bad_files[_i][1]));
}
END_TEST

START_TEST(no_list_grows_past_its_limit)
{
    static const char *const keys[] = {"env", "key_file", "preload"};
    struct buffer items = {0};

    for (int i = 0; i <= SETTING_MAX_ITEMS; i++)
        buffer_printf(&items, "\"item%d\",", i);
    EXPECT_REFUSAL(load_file(test_format("{\"%s\": [%s]}", keys[_i], buffer_text(&items)), ""), err,
                   FARM_ECONFIG, "item 1025: ");
    buffer_free(&items);
}
END_TEST

START_TEST(help_and_manual_name_every_public_flag)
{
    const char *manual = file_text("docs/configuration.md");

    EXPECT_OK(load("--nonsense --help"), err);
    ck_assert(config->help);
    ck_assert_ptr_nonnull(freopen(temp_path("help"), "w", stdout));
    config_print_help();
    ck_assert_int_eq(fflush(stdout), 0);

    const char *help = file_text(temp_path("help"));
    ck_assert_ptr_nonnull(strstr(help, "Examples:\n  farm serve "));
    for (size_t i = 0; i < setting_count; i++) {
        const char *flag = settings[i].flag.name;
        bool public = !strstr(flag, "--private");

        ck_assert_msg(!!strstr(help, flag) == public, "%s in --help", flag);
        ck_assert_msg(!!strstr(manual, flag) == public, "%s in the manual", flag);
    }
}
END_TEST

START_TEST(the_default_capacity_follows_the_affinity)
{
    cpu_set_t one;

    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    ck_assert_int_eq(sched_setaffinity(0, sizeof one, &one), 0);
    EXPECT_OK(load("--env cartpole"), err);
    ck_assert(config->cpus == 1 && config->capacity == 1);
}
END_TEST

START_TEST(cpus_set_the_capacity_unless_it_is_given)
{
    EXPECT_OK(load(_i ? "--env cartpole --capacity 9 --cpus 300" : "--env cartpole --cpus 300"),
              err);
    ck_assert_uint_eq(config->cpus, 300);
    ck_assert_uint_eq(config->capacity, _i ? 9 : 300);
}
END_TEST

static size_t quota_of(const char *membership)
{
    return cpus_quota(temp_file("membership", membership), temp_dir());
}

START_TEST(the_tightest_cgroup_quota_counts_and_is_rounded_up)
{
    ck_assert_int_eq(mkdir(temp_path("job"), 0700), 0);
    ck_assert_int_eq(mkdir(temp_path("job/task"), 0700), 0);
    temp_file("job/task/cpu.max", "max 100000\n");
    ck_assert_uint_eq(quota_of("0::/job/task\n"), SIZE_MAX);
    temp_file("job/task/cpu.max", "800000 100000\n");
    ck_assert_uint_eq(quota_of("0::/job/task\n"), 8);
    temp_file("job/cpu.max", "250000 100000\n");
    ck_assert_uint_eq(quota_of("0::/job/task\n"), 3);

    ck_assert_int_eq(mkdir(temp_path("cpu"), 0700), 0);
    temp_file("cpu/cpu.cfs_period_us", "100000\n");
    temp_file("cpu/cpu.cfs_quota_us", "-1\n");
    ck_assert_uint_eq(quota_of("4:cpu,cpuacct:/docker/abc\n"), SIZE_MAX);
    temp_file("cpu/cpu.cfs_quota_us", "50000\n");
    ck_assert_uint_eq(quota_of("5:memory:/\n4:cpuacct,cpu:/docker/abc\n0::/\n"), 1);
    ck_assert_uint_eq(quota_of("3:cpuset:/\nnonsense\n"), SIZE_MAX);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("config");
    TCase *tests = tcase_create("config");

    tcase_add_checked_fixture(tests, clear, clear);
    tcase_add_test(tests, the_defaults_are_the_documented_ones);
    tcase_add_loop_test(tests, flags_and_file_set_the_same_things, 0, 2);
    tcase_add_test(tests, a_sources_kind_and_name_follow_from_what_was_typed);
    tcase_add_test(tests, paths_in_the_file_start_at_its_folder);
    tcase_add_test(tests, a_flag_replaces_the_files_key_of_its_name);
    tcase_add_test(tests, the_variable_stands_in_only_where_a_key_is_missing_and_wanted);
    tcase_add_loop_test(tests, a_bad_flag_is_refused_with_its_cause, 0, ROWS(bad_flags));
    tcase_add_loop_test(tests, a_bad_file_is_refused_with_file_place_and_cause, 0, ROWS(bad_files));
    tcase_add_loop_test(tests, no_list_grows_past_its_limit, 0, 3);
    tcase_add_test(tests, help_and_manual_name_every_public_flag);
    tcase_add_test(tests, the_default_capacity_follows_the_affinity);
    tcase_add_loop_test(tests, cpus_set_the_capacity_unless_it_is_given, 0, 2);
    tcase_add_test(tests, the_tightest_cgroup_quota_counts_and_is_rounded_up);
    suite_add_tcase(suite, tests);
    return suite;
}
