/* The plug-in host, driven as the worker loop drives it. */
#include "common/config/json_to_msgpack.h"
#include "common/msgpack/writer.h"
#include "common/protocol/space.h"
#include "common/protocol/transition.h"
#include "tests/c/support/support.h"
#include "worker/plugin/host.h"

#define NIL ((struct span){(const uint8_t *)"\xc0", 1})

static struct farm_env_type type;
static struct host host;
static struct host_failure failure;
static struct buffer out, input, saved;
static struct transition last;

static void *envs[8];
static size_t env_count;

static void close_all(void)
{
    while (env_count)
        host.close(envs[--env_count]);
    buffer_free(&out);
    buffer_free(&input);
    buffer_free(&saved);
}

static void load(const char *source)
{
    ck_assert_msg(plugin_load(source, &type, &failure.error) == FARM_OK, "%s",
                  failure.error.message);
    host = plugin_host(&type);
}

static struct span packed(const char *json)
{
    buffer_clear(&input);
    ck_assert_int_eq(json_to_msgpack(json, "the test's input", &input, NULL), FARM_OK);
    return buffer_span(&input);
}

static enum farm_status try_make_packed(struct span kwargs)
{
    struct host_request order = {.slot = 7, .kwargs = kwargs};
    buffer_clear(&out);
    enum farm_status status = host.make(host.context, &order, &envs[env_count], &out, &failure);
    env_count += status == FARM_OK;
    return status;
}

static void *make(const char *kwargs)
{
    ck_assert_msg(try_make_packed(packed(kwargs)) == FARM_OK, "%s", failure.error.message);
    return envs[env_count - 1];
}

static enum farm_status keep_transition(enum farm_status status)
{
    ck_assert(status != FARM_OK || transition_read(buffer_span(&out), &last));
    return status;
}

/* `arguments` is JSON, with "seed" and "options" if they are wanted. */
static enum farm_status reset(void *env, const char *arguments)
{
    struct span map = packed(arguments);
    buffer_clear(&out);
    pack_array(&out, 5);
    return keep_transition(
        host.reset(env, wire_get(map, "seed"), wire_get(map, "options"), &out, &failure));
}

static enum farm_status step(void *env, const char *action)
{
    bool ended = false;
    struct span value = wire_get(packed(test_format("{\"a\": %s}", action)), "a");
    buffer_clear(&out);
    pack_array(&out, 5);
    enum farm_status status = keep_transition(host.step(env, value, &out, &ended, &failure));
    ck_assert(status != FARM_OK || ended == (last.terminated || last.truncated));
    return status;
}

static struct span save(void *env)
{
    buffer_clear(&saved);
    ck_assert_int_eq(host.save(env, &saved, &failure), FARM_OK);
    return buffer_span(&saved);
}

static void *restored(struct span state, bool diverge)
{
    void *env = make("{}");
    ck_assert_int_eq(host.restore(env, state, diverge, &failure), FARM_OK);
    return env;
}

static bool observation_is(const void *expected, size_t size)
{
    return span_equal(wire_text(last.observation), (struct span){expected, size});
}

/* Resets a probe, and gives one element of its observation. */
static double probe_after_reset(void *env, size_t element)
{
    ck_assert_int_eq(reset(env, "{}"), FARM_OK);
    return dtype_load(FARMER_FLOAT64, wire_text(last.observation).data + element * sizeof(double));
}

enum { PROBE_SLOT = 5, PROBE_EPISODE, PROBE_DRAW };

#define ASSERT_REFUSED(call, status, text)                                                         \
    do {                                                                                           \
        ck_assert_int_eq(call, status);                                                            \
        ck_assert_msg(strstr(failure.error.message, text), "%s", failure.error.message);           \
    } while (0)

/* ---- An env that reports what it was given. Its observation is its action. ---- */

struct mirror {
    size_t size;
};

static int mirrors_destroyed;

static void mirror_create(struct farm_env *env, void *state)
{
    struct mirror *mirror = state;
    const char *kind = farm_env_text(env, "space", "box");
    double high = farm_env_number(env, "high", 9);
    for (enum farm_env_role role = FARM_ENV_OBSERVATION; role <= FARM_ENV_ACTION; role++) {
        if (strcmp(kind, "box") == 0) {
            farm_env_box(env, role, FARM_ENV_INT16, 2, (size_t[]){2, 3}, -9, high);
            mirror->size = 6 * sizeof(int16_t);
        } else if (strcmp(kind, "multi_discrete") == 0) {
            farm_env_multi_discrete(env, role, 2, (int64_t[]){2, (int64_t)high});
            mirror->size = 2 * sizeof(int64_t);
        } else if (strcmp(kind, "multi_binary") == 0) {
            farm_env_multi_binary(env, role, 3);
            mirror->size = 3;
        } else if (strcmp(kind, "twice") == 0) {
            farm_env_discrete(env, FARM_ENV_ACTION, 2);
        }
    }
}

static void mirror_reset(struct farm_env *env, void *state, void *observation)
{
    double numbers[3];
    size_t count = farm_env_numbers(env, "numbers", numbers, 1, 3);
    (void)state;
    (void)observation;
    farm_env_info_number(env, "last", count ? numbers[count - 1] : -1);
    farm_env_info_number(env, "number", farm_env_number(env, "number", -1));
    farm_env_info_integer(env, "integer", farm_env_integer(env, "integer", 1, 0, INT64_MAX));
    farm_env_info_integer(env, "bool", farm_env_bool(env, "bool", false));
    farm_env_info_text(env, "text", farm_env_text(env, "text", "absent"));
    if (farm_env_bool(env, "fail", false)) {
        farm_env_error(env, "first");
        farm_env_fault(env, "the server\nis gone\n");
        farm_env_error(env, "third");
    }
}

static void mirror_step(struct farm_env *env, void *state, const void *action,
                        struct farm_env_result *result)
{
    (void)env;
    memcpy(result->observation, action, ((struct mirror *)state)->size);
}

static void mirror_destroy(void *state)
{
    (void)state;
    mirrors_destroyed++;
}

static void load_mirror(void)
{
    type = (struct farm_env_type){FARM_ENV_HEAD,           .state_size = sizeof(struct mirror),
                                  .create = mirror_create, .reset = mirror_reset,
                                  .step = mirror_step,     .destroy = mirror_destroy};
    host = plugin_host(&type);
}

static void *started_mirror(const char *kwargs)
{
    load_mirror();
    void *env = make(kwargs);
    ck_assert_int_eq(reset(env, "{}"), FARM_OK);
    return env;
}

START_TEST(a_box_is_described_and_its_actions_are_converted_to_its_dtype)
{
    struct farmer_space *space;
    load_mirror();
    void *env = make("{}");
    ck_assert_int_eq(space_parse(wire_get(buffer_span(&out), "action_space"), &space, NULL),
                     FARM_OK);
    ck_assert(space->dtype == FARMER_INT16 && space->rank == 2 && space->dims[1] == 3);
    space_free(space);

    ck_assert_int_eq(reset(env, "{}"), FARM_OK);
    ck_assert_int_eq(step(env, "[[1, 2, 3], [-4, 5, 600]]"), FARM_OK);
    ck_assert(observation_is((int16_t[]){1, 2, 3, -4, 5, 600}, 12));
}
END_TEST

START_TEST(choices_out_of_range_never_reach_the_env)
{
    void *env = started_mirror("{\"space\": \"multi_discrete\", \"high\": 5}");
    ASSERT_REFUSED(step(env, "[1, 5]"), FARM_EINVAL, "element 1 of the action is 5, outside 0..4");
    ASSERT_REFUSED(step(env, "[-1, 0]"), FARM_EINVAL, "element 0");
    ck_assert_int_eq(step(env, "[1, 4]"), FARM_OK);
    ck_assert(observation_is((int64_t[]){1, 4}, 16));

    env = started_mirror("{\"space\": \"multi_binary\"}");
    ASSERT_REFUSED(step(env, "[0, 1, 2]"), FARM_EINVAL, "element 2");
    ck_assert_int_eq(step(env, "[0, 1, 1]"), FARM_OK);
}
END_TEST

START_TEST(a_discrete_action_out_of_range_is_refused)
{
    load("cartpole");
    void *env = make("{}");
    ck_assert_int_eq(reset(env, "{}"), FARM_OK);
    ASSERT_REFUSED(step(env, "2"), FARM_EINVAL, "action 2 is outside 0..1");
    ASSERT_REFUSED(step(env, "-1"), FARM_EINVAL, "action -1");
    ck_assert_int_eq(step(env, "0.5"), FARM_EINVAL);
    ck_assert_int_eq(step(env, "1"), FARM_OK);
}
END_TEST

START_TEST(a_step_needs_a_reset_that_succeeded)
{
    load("cartpole");
    void *env = make("{}");
    ASSERT_REFUSED(step(env, "0"), FARM_EINVAL, "must be reset");
    ck_assert_int_eq(reset(env, "{}"), FARM_OK);
    ASSERT_REFUSED(reset(env, "{\"seed\": -1}"), FARM_EINVAL, "seed");
    ASSERT_REFUSED(reset(env, "{\"options\": 3}"), FARM_EINVAL, "must be a map");
    ck_assert_int_eq(step(env, "0"), FARM_OK);

    ASSERT_REFUSED(reset(env, "{\"options\": {\"state\": [1]}}"), FARM_EENV, "array of 4 numbers");
    ASSERT_REFUSED(step(env, "0"), FARM_EINVAL, "must be reset");
}
END_TEST

START_TEST(options_of_each_type_reach_the_env_and_come_back_in_the_info)
{
    void *env = started_mirror("{}");
    ck_assert(span_is(wire_text(wire_get(last.info, "text")), "absent"));
    ck_assert_int_eq(reset(env, "{\"options\": {\"numbers\": [1, 2.5], \"number\": 3, \"bool\": "
                                "true, \"integer\": 9007199254740993, \"text\": \"<é>\"}}"),
                     FARM_OK);
    ck_assert_double_eq(wire_real(wire_get(last.info, "last"), 0), 2.5);
    ck_assert_double_eq(wire_real(wire_get(last.info, "number"), 0), 3);
    ck_assert_uint_eq(wire_uint(wire_get(last.info, "integer"), 0), 9007199254740993);
    ck_assert_uint_eq(wire_uint(wire_get(last.info, "bool"), 0), 1);
    ck_assert(span_is(wire_text(wire_get(last.info, "text")), "<é>"));

    ck_assert_int_eq(step(env, "[[0, 0, 0], [0, 0, 0]]"), FARM_OK);
    ck_assert(span_is(last.info, "\x80"));
}
END_TEST

static const char *const bad_options[][2] = {
    {"\"number\": \"3\"", "reset option \"number\" must be a number"},
    {"\"integer\": 1.5", "\"integer\" must be a whole number"},
    {"\"integer\": -1", "from 0 to"},
    {"\"bool\": 2", "\"bool\" must be true or false"},
    {"\"text\": 1", "\"text\" must be text"},
    {"\"numbers\": [1, 2, 3, 4]", "1 to 3 numbers"},
    {"\"numbers\": []", "1 to 3 numbers"},
    {"\"numbers\": [\"x\"]", "1 to 3 numbers"},
    {"\"numbers\": 1", "1 to 3 numbers"},
};

START_TEST(an_option_of_the_wrong_type_is_an_error_that_names_it)
{
    void *env = started_mirror("{}");
    ASSERT_REFUSED(reset(env, test_format("{\"options\": {%s}}", bad_options[_i][0])), FARM_EENV,
                   bad_options[_i][1]);
}
END_TEST

static const char *const bad_kwargs[][2] = {
    {"{\"hihg\": 3}", "unknown kwarg \"hihg\"; this env takes space, high"},
    {"{\"high\": \"3\"}", "kwarg \"high\" must be a number"},
    {"{\"high\": -10}", "not in order"},
    {"{\"space\": \"multi_discrete\", \"high\": 0}", "n must be at least 1"},
    {"{\"space\": \"none\"}", "declared no observation space"},
    {"{\"space\": \"twice\"}", "the action space is declared already"},
};

START_TEST(a_failed_create_is_explained_and_cleaned_up)
{
    load_mirror();
    mirrors_destroyed = 0;
    ASSERT_REFUSED(try_make_packed(packed(bad_kwargs[_i][0])), FARM_EENV, bad_kwargs[_i][1]);
    ck_assert_int_eq(mirrors_destroyed, 1);
}
END_TEST

START_TEST(a_fault_outranks_an_error_and_its_message_is_one_line)
{
    void *env = started_mirror("{}");
    ck_assert_int_eq(reset(env, "{\"options\": {\"fail\": true}}"), FARM_EFAULT);
    ck_assert_str_eq(failure.error.message, "the server is gone");
}
END_TEST

START_TEST(a_call_is_refused_by_name)
{
    void *env = started_mirror("{}");
    struct span request = wire_get(packed("{\"r\": [\"get\", \"gravity\", [], {}]}"), "r");
    ASSERT_REFUSED(host.call(env, request, &out, &failure), FARM_EINVAL, "\"gravity\"");
}
END_TEST

START_TEST(unseeded_envs_draw_different_numbers)
{
    load(built_plugin("probe"));
    ck_assert_double_ne(probe_after_reset(make("{}"), PROBE_DRAW),
                        probe_after_reset(make("{}"), PROBE_DRAW));
    ck_assert_double_eq(probe_after_reset(envs[0], PROBE_SLOT), 7);
}
END_TEST

START_TEST(a_restored_env_goes_on_as_the_saved_one_does)
{
    load(built_plugin("probe"));
    void *env = make("{}");
    ck_assert_int_eq(reset(env, "{}"), FARM_OK);
    ck_assert_int_eq(step(env, "[1, 0]"), FARM_OK);
    void *copy = restored(save(env), false);

    ck_assert_double_eq(probe_after_reset(copy, PROBE_DRAW), probe_after_reset(env, PROBE_DRAW));
    ck_assert_double_eq(probe_after_reset(copy, PROBE_EPISODE), 3);
}
END_TEST

START_TEST(an_env_without_hooks_keeps_its_generator)
{
    load(built_path("examples/plugins/corridor.so"));
    void *env = make("{}");
    void *copy = restored(save(env), false);
    uint64_t slips[2] = {0};
    for (size_t which = 0; which < 2; which++) {
        ck_assert_int_eq(reset(which ? copy : env, "{}"), FARM_OK);
        for (int i = 0; i < 400; i++) {
            ck_assert_int_eq(step(which ? copy : env, "0"), FARM_OK);
            slips[which] = span_hash(last.info, slips[which]);
        }
    }
    ck_assert_uint_eq(slips[0], slips[1]);
}
END_TEST

START_TEST(diverging_gives_another_stream_and_the_same_one_each_time)
{
    load(built_plugin("probe"));
    void *env = make("{}");
    struct span state = save(env);
    double diverged = probe_after_reset(restored(state, true), PROBE_DRAW);

    ck_assert_double_eq(probe_after_reset(restored(state, true), PROBE_DRAW), diverged);
    for (int i = 0; i < 5; i++)
        ck_assert_double_ne(probe_after_reset(env, PROBE_DRAW), diverged);
}
END_TEST

START_TEST(a_state_of_another_env_is_refused)
{
    load("pendulum");
    struct span state = save(make("{}"));
    host.close(envs[--env_count]);

    load(_i ? "cartpole" : built_path("examples/plugins/corridor.so"));
    void *env = make("{}");
    ASSERT_REFUSED(host.restore(env, state, false, &failure), _i ? FARM_EENV : FARM_EINVAL,
                   "not saved by this env");
    ASSERT_REFUSED(host.restore(env, NIL, false, &failure), FARM_EINVAL, "not saved by this env");
}
END_TEST

START_TEST(a_built_in_env_can_be_restored_in_mid_episode)
{
    const char *action = _i ? "[0.5]" : "1";
    load(_i ? "pendulum" : "cartpole");
    void *env = make("{\"max_episode_steps\": 3}");
    ck_assert(wire_is_true(wire_get(buffer_span(&out), "saves_mid_episode")));
    ck_assert_int_eq(reset(env, "{}"), FARM_OK);
    ck_assert_int_eq(step(env, action), FARM_OK);
    ck_assert_int_eq(step(env, action), FARM_OK);

    void *copy = make("{\"max_episode_steps\": 3}");
    ck_assert_int_eq(reset(copy, "{}"), FARM_OK);
    ck_assert_int_eq(host.restore(copy, save(env), false, &failure), FARM_OK);
    ck_assert_int_eq(step(env, action), FARM_OK);
    buffer_assign(&saved, buffer_span(&out));
    ck_assert_int_eq(step(copy, action), FARM_OK);
    ck_assert(last.truncated && span_equal(buffer_span(&out), buffer_span(&saved)));
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("plug-in host");
    TCase *tests = tcase_create("plug-in host");
    tcase_add_checked_fixture(tests, NULL, close_all);
    tcase_add_test(tests, a_box_is_described_and_its_actions_are_converted_to_its_dtype);
    tcase_add_test(tests, choices_out_of_range_never_reach_the_env);
    tcase_add_test(tests, a_discrete_action_out_of_range_is_refused);
    tcase_add_test(tests, a_step_needs_a_reset_that_succeeded);
    tcase_add_test(tests, options_of_each_type_reach_the_env_and_come_back_in_the_info);
    tcase_add_loop_test(tests, an_option_of_the_wrong_type_is_an_error_that_names_it, 0,
                        sizeof bad_options / sizeof *bad_options);
    tcase_add_loop_test(tests, a_failed_create_is_explained_and_cleaned_up, 0,
                        sizeof bad_kwargs / sizeof *bad_kwargs);
    tcase_add_test(tests, a_fault_outranks_an_error_and_its_message_is_one_line);
    tcase_add_test(tests, a_call_is_refused_by_name);
    tcase_add_test(tests, unseeded_envs_draw_different_numbers);
    tcase_add_test(tests, a_restored_env_goes_on_as_the_saved_one_does);
    tcase_add_test(tests, an_env_without_hooks_keeps_its_generator);
    tcase_add_test(tests, diverging_gives_another_stream_and_the_same_one_each_time);
    tcase_add_loop_test(tests, a_state_of_another_env_is_refused, 0, 2);
    tcase_add_loop_test(tests, a_built_in_env_can_be_restored_in_mid_episode, 0, 2);
    suite_add_tcase(suite, tests);
    return suite;
}
