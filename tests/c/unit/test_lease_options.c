#include "common/msgpack/writer.h"
#include "common/protocol/lease_options.h"
#include "farmer/batch/config.h"
#include "tests/c/support/expect.h"

static struct farm_error err;
static struct buffer commit;
static struct span received[LEASE_OPTION_COUNT];

static void clear(void)
{
    buffer_free(&commit);
    memset(received, 0, sizeof received);
}

static enum farm_status receive(void)
{
    return option_map_read(buffer_span(&commit), lease_options, LEASE_OPTION_COUNT, received, &err);
}

/* Reads the options as a batch does, packs its commit, and checks that as a farm does. */
static enum farm_status send_options(const struct farmer_option *options)
{
    struct batch_request request = {.env = "cartpole", .count = 1, .options = options};
    struct batch_config config = {0};
    enum farm_status status = batch_config_read(&request, &config, &err);

    if (status == FARM_OK)
        batch_config_pack_options(&config, config.packing, &commit);
    batch_config_free(&config);
    return status == FARM_OK ? receive() : status;
}

START_TEST(every_option_has_a_row_that_can_read_it)
{
    const struct option_spec *spec = &lease_options[_i];

    ck_assert_ptr_nonnull(spec->name);
    ck_assert(spec->kind->parse || spec->flags & OPTION_WIRE_ONLY);
    ck_assert(spec->kind->accepts || spec->flags & OPTION_CLIENT_ONLY);
}
END_TEST

START_TEST(what_a_user_sets_reaches_the_farm)
{
    const struct farmer_option options[] = {{"env_kwargs", "{\"a\": 7}"},
                                            {"step_timeout", "250ms"},
                                            {"recycle_memory", "2K"},
                                            {"fault_on", "a.B, c.D"},
                                            {"envs_per_worker", "AUTO"},
                                            {"on_fault", "replay"},
                                            {"spares", "2"},
                                            {NULL, NULL}};

    EXPECT_OK(send_options(options), err);
    ck_assert_uint_eq(wire_uint(wire_get(received[OPTION_ENV_KWARGS], "a"), 0), 7);
    ck_assert_double_eq(wire_real(received[OPTION_STEP_TIMEOUT], 0), 0.25);
    ck_assert_uint_eq(wire_uint(received[OPTION_RECYCLE_MEMORY], 0), 2048);
    ck_assert(span_is(wire_text(wire_at(received[OPTION_FAULT_ON], 1)), "c.D"));
    ck_assert(span_is(wire_text(received[OPTION_ENVS_PER_WORKER]), "auto"));
    ck_assert_uint_eq(wire_uint(received[OPTION_CHECKPOINT_STEPS], 0), 256);
}
END_TEST

/* This is what lets a new client work with a farm that is older than some option. */
START_TEST(an_option_is_sent_only_when_it_is_set)
{
    const struct farmer_option options[] = {
        {"reuse", "false"}, {"recycle_steps", "0"}, {"step_timeout", NULL}, {NULL, NULL}};

    EXPECT_OK(send_options(options), err);
    for (int i = 0; i < LEASE_OPTION_COUNT; i++) {
        bool always =
            i == OPTION_AUTORESET || i == OPTION_START_RECORDS || i == OPTION_ENVS_PER_WORKER;
        ck_assert_msg((received[i].size > 0) == always, "%s", lease_options[i].name);
    }
}
END_TEST

static const char *const bad_options[][3] = {
    {"spars", "1", "unknown option \"spars\"; did you mean \"spares\"?"},
    {"token", "abc", "unknown option \"token\""},
    {"step_timeout", "0", "step_timeout: it must be above 0"},
    {"autoreset", "soon", "autoreset: \"soon\" is not \"next_step\""},
    {"envs_per_worker", "0", "neither \"auto\" nor a whole number"},
};

START_TEST(a_users_bad_option_is_refused_with_its_cause)
{
    const struct farmer_option options[] = {{bad_options[_i][0], bad_options[_i][1]}, {NULL, NULL}};
    EXPECT_REFUSAL(send_options(options), err, FARM_EINVAL, bad_options[_i][2]);
}
END_TEST

START_TEST(a_farm_refuses_an_option_that_is_only_for_the_client)
{
    pack_map(&commit, 1);
    pack_field_uint(&commit, "spares", 1);
    EXPECT_REFUSAL(receive(), err, FARM_EINVAL, "unknown option \"spares\"");
}
END_TEST

START_TEST(closing_a_map_counts_its_pairs_and_not_those_inside_them)
{
    size_t outer = pack_map_open(&commit);
    pack_text(&commit, "inner");
    size_t inner = pack_map_open(&commit);
    for (int i = 0; i < 20; i++)
        pack_field_uint(&commit, test_format("%d", i), (uint64_t)i);
    pack_map_close(&commit, inner);
    pack_map_close(&commit, outer);

    struct reader reader = reader_of(buffer_span(&commit));
    ck_assert_uint_eq(read_map(&reader), 1);
    ck_assert(span_is(read_text(&reader), "inner"));
    ck_assert_uint_eq(read_map(&reader), 20);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("lease_options");
    TCase *tests = tcase_create("lease_options");

    tcase_add_checked_fixture(tests, clear, clear);
    tcase_add_loop_test(tests, every_option_has_a_row_that_can_read_it, 0, LEASE_OPTION_COUNT);
    tcase_add_test(tests, what_a_user_sets_reaches_the_farm);
    tcase_add_test(tests, an_option_is_sent_only_when_it_is_set);
    tcase_add_loop_test(tests, a_users_bad_option_is_refused_with_its_cause, 0, ROWS(bad_options));
    tcase_add_test(tests, a_farm_refuses_an_option_that_is_only_for_the_client);
    tcase_add_test(tests, closing_a_map_counts_its_pairs_and_not_those_inside_them);
    suite_add_tcase(suite, tests);
    return suite;
}
