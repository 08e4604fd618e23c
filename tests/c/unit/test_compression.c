/* LZ4 for large payloads: the format, and the choice of when to use it. */
#include "common/base/random.h"
#include "common/msgpack/writer.h"
#include "common/protocol/compression.h"
#include "farm/rpc/compression_policy.h"
#include "tests/c/support/support.h"

#define FRAME_SIZE ((size_t)100800)
#define SLOW_LINK 12.5e6
#define FAST_LINK 5e9

static struct buffer frame(bool noisy)
{
    struct buffer payload = {0};
    uint64_t state = 1;

    pack_bin_header(&payload, FRAME_SIZE);
    for (size_t i = 0; i < FRAME_SIZE; i++)
        *buffer_extend(&payload, 1) = (uint8_t)(noisy ? random_next(&state) : i / 480);
    return payload;
}

START_TEST(a_payload_comes_back_whole_and_never_grows)
{
    bool noisy = _i;
    struct buffer payload = frame(noisy);
    struct buffer sent = {0};
    struct buffer room = {0};

    compression_pack(&sent, buffer_span(&payload));
    ck_assert_uint_le(sent.size, noisy ? payload.size : payload.size / 20);
    struct span received = buffer_span(&sent);
    ck_assert(compression_unpack(&received, payload.size, &room));
    ck_assert(span_equal(received, buffer_span(&payload)));
    buffer_free(&payload);
    buffer_free(&sent);
    buffer_free(&room);
}
END_TEST

START_TEST(a_payload_that_is_cut_short_or_expands_past_the_limit_is_refused)
{
    struct buffer payload = frame(false);
    struct buffer sent = {0};
    struct buffer room = {0};

    compression_pack(&sent, buffer_span(&payload));
    ck_assert(!compression_unpack(&(struct span){sent.data, sent.size}, payload.size - 1, &room));
    ck_assert(!compression_unpack(&(struct span){sent.data, sent.size - 3}, payload.size, &room));
    buffer_free(&payload);
    buffer_free(&sent);
    buffer_free(&room);
}
END_TEST

/* It has measured the link at time 0, and has tried one reply, which took 0.1 ms. */
static struct compression_policy after_trial(double link_rate, size_t saved)
{
    struct compression_policy policy = {0};

    ck_assert(!compression_policy_pays(&policy, 0));
    compression_policy_note_plain(&policy, FRAME_SIZE);
    ck_assert(!compression_policy_wants_link_rate(&policy));
    compression_policy_note_plain(&policy, 7 * FRAME_SIZE);
    ck_assert(compression_policy_wants_link_rate(&policy));
    compression_policy_note_link_rate(&policy, link_rate, 0);
    ck_assert(compression_policy_pays(&policy, 0));
    compression_policy_note_compressed(&policy, saved, 1e-4, 0);
    return policy;
}

START_TEST(compression_stays_on_only_where_it_saves_bytes_faster_than_the_link_carries_them)
{
    struct compression_policy slow = after_trial(SLOW_LINK, FRAME_SIZE);
    struct compression_policy fast = after_trial(FAST_LINK, FRAME_SIZE);
    struct compression_policy noisy = after_trial(SLOW_LINK, 0);

    ck_assert(compression_policy_pays(&slow, 1));
    ck_assert(!compression_policy_pays(&fast, 1));
    ck_assert(!compression_policy_pays(&noisy, 1));
    /* Both rates are measured again in time. */
    ck_assert(compression_policy_pays(&noisy, 2000));
    ck_assert(!compression_policy_pays(&slow, 30000));
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("compression");
    TCase *cases = tcase_create("all");

    tcase_add_loop_test(cases, a_payload_comes_back_whole_and_never_grows, 0, 2);
    tcase_add_test(cases, a_payload_that_is_cut_short_or_expands_past_the_limit_is_refused);
    tcase_add_test(
        cases, compression_stays_on_only_where_it_saves_bytes_faster_than_the_link_carries_them);
    suite_add_tcase(suite, cases);
    return suite;
}
