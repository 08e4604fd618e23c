/* Each side has a socket pair of its own, and the test carries the bytes between the two. */
#include <openssl/ssl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/base/buffer.h"
#include "common/net/tls.h"
#include "tests/c/support/expect.h"

#define ALL SIZE_MAX
#define SECRET "what the trainer says"

struct side {
    struct tls *tls;
    int fd;
    int far;            /* The other end of `fd`. */
    struct buffer said; /* All that it has put on the wire. */
    struct buffer heard;
};

static const struct key keys[] = {{"first of the farm's two keys"},
                                  {"second of the farm's two keys"},
                                  {"a key that the farm lacks"}};
static _Thread_local struct side client;
static _Thread_local struct side server;
static _Thread_local size_t key_count;
static _Thread_local struct farm_error err;

static const struct key *farm_keys(void *count, size_t index)
{
    return index < *(size_t *)count ? &keys[index] : NULL;
}

static void side_open(struct side *side)
{
    int pair[2];

    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair), 0);
    *side = (struct side){.fd = pair[0], .far = pair[1]};
}

static void side_close(struct side *side)
{
    tls_free(side->tls);
    close(side->fd);
    close(side->far);
    buffer_free(&side->said);
    buffer_free(&side->heard);
}

static void set_up(void)
{
    side_open(&client);
    side_open(&server);
    key_count = 2;
    client.tls = tls_client(client.fd, &keys[1]);
    server.tls = tls_server(server.fd, farm_keys, &key_count);
}

static void tear_down(void)
{
    side_close(&client);
    side_close(&server);
}

static size_t carry(struct side *from, struct side *to, size_t most)
{
    uint8_t bytes[32768];
    ssize_t size = read(from->far, bytes, most < sizeof bytes ? most : sizeof bytes);

    if (size <= 0)
        return 0;
    buffer_append(&from->said, bytes, (size_t)size);
    ck_assert_int_eq(write(to->far, bytes, (size_t)size), size);
    return (size_t)size;
}

static void deliver(struct side *to, const void *bytes, size_t size)
{
    ck_assert_int_eq(write(to->far, bytes, size), (ssize_t)size);
}

static bool readable(int fd)
{
    return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, 0) == 1;
}

/* Reads until a read is short, in pieces that do not match the records. */
static enum farm_status hear(struct side *side)
{
    uint8_t bytes[1000];
    size_t done;
    enum farm_status status;

    do {
        status = tls_read(side->tls, bytes, sizeof bytes, &done, &err);
        buffer_append(&side->heard, bytes, done);
    } while (done == sizeof bytes);
    return status;
}

static size_t say(struct side *side, const void *bytes, size_t size)
{
    size_t done;

    EXPECT_OK(tls_write(side->tls, bytes, size, &done, &err), err);
    return done;
}

/* Carries `most` bytes at a time. A side reads only when its socket says so, as under poll(). */
static void settle(size_t most)
{
    while (carry(&client, &server, most) + carry(&server, &client, most)) {
        while (readable(server.fd))
            EXPECT_OK(hear(&server), err);
        while (readable(client.fd))
            EXPECT_OK(hear(&client), err);
    }
}

static void greet(void)
{
    ck_assert_uint_eq(say(&client, SECRET, strlen(SECRET)), 0);
}

static bool has_said(const struct side *side, const void *bytes, size_t size)
{
    return memmem(side->said.data, side->said.size, bytes, size) != NULL;
}

static void converse(size_t most)
{
    greet();
    ck_assert(!tls_wants_write(client.tls) && !tls_proven_key(client.tls));
    settle(most);
    ck_assert(tls_wants_write(client.tls));
    ck_assert_uint_eq(say(&client, SECRET, strlen(SECRET)), strlen(SECRET));
    ck_assert(!tls_wants_write(client.tls));
    ck_assert_uint_eq(say(&server, "reply", 5), 5);
    settle(most);
    ck_assert_str_eq(buffer_text(&server.heard), SECRET);
    ck_assert_str_eq(buffer_text(&client.heard), "reply");
}

START_TEST(a_server_finds_the_key_among_several_however_the_bytes_arrive)
{
    converse(_i ? 1 : ALL);
    ck_assert(key_equal(tls_proven_key(server.tls), &keys[1]));
    ck_assert(key_equal(tls_proven_key(client.tls), &keys[1]));
    ck_assert(!has_said(&client, SECRET, 8) && !has_said(&server, "reply", 5));
    ck_assert(!has_said(&client, keys[1].secret, 8) && !has_said(&server, keys[1].secret, 8));
}
END_TEST

START_TEST(a_write_that_was_cut_short_goes_on_from_a_buffer_that_moved_and_grew)
{
    enum { TOTAL = 700000, GROWTH = 100000 };
    uint8_t *whole = malloc(TOTAL);
    size_t offered = 0;
    size_t written = 0;
    size_t cuts = 0;

    for (size_t i = 0; i < TOTAL; i++)
        whole[i] = (uint8_t)(i % 251);
    converse(ALL);
    buffer_clear(&server.heard);
    ck_assert_int_eq(setsockopt(client.fd, SOL_SOCKET, SO_SNDBUF, &(int){4096}, sizeof(int)), 0);
    while (written < TOTAL) {
        offered += offered < TOTAL ? GROWTH : 0;
        uint8_t *moved = memcpy(malloc(offered - written), whole + written, offered - written);
        written += say(&client, moved, offered - written);
        free(moved);
        ck_assert_int_eq(tls_wants_write(client.tls), written < offered);
        cuts += written < offered;
        settle(ALL);
        ck_assert_uint_ge(server.heard.size, written);
    }
    ck_assert_uint_gt(cuts, 10);
    ck_assert_uint_eq(server.heard.size, TOTAL);
    ck_assert(memcmp(server.heard.data, whole, TOTAL) == 0);
    free(whole);
}
END_TEST

START_TEST(one_read_takes_all_the_records_that_have_arrived)
{
    char bytes[100];
    size_t done;

    converse(ALL);
    for (int i = 0; i < 5; i++)
        say(&client, "ab", 2);
    carry(&client, &server, ALL);
    EXPECT_OK(tls_read(server.tls, bytes, sizeof bytes, &done, &err), err);
    ck_assert_uint_eq(done, 10);
}
END_TEST

START_TEST(a_write_that_ends_the_handshake_hides_no_input_from_poll)
{
    greet();
    carry(&client, &server, ALL);
    EXPECT_OK(hear(&server), err);
    carry(&server, &client, ALL);
    ck_assert_uint_eq(say(&client, "early", 5), 5);
    carry(&client, &server, ALL);
    ck_assert_ptr_null(tls_proven_key(server.tls));
    ck_assert_uint_eq(say(&server, "x", 1), 1);
    ck_assert(readable(server.fd));
    EXPECT_OK(hear(&server), err);
    ck_assert_str_eq(buffer_text(&server.heard), "early");
}
END_TEST

START_TEST(a_wrong_or_revoked_key_is_named_on_both_sides)
{
    if (_i) {
        key_count = 1;
    } else {
        tls_free(client.tls);
        client.tls = tls_client(client.fd, &keys[2]);
    }
    greet();
    carry(&client, &server, ALL);
    EXPECT_REFUSAL(hear(&server), err, FARM_EDENIED, "wrong key");
    carry(&server, &client, ALL);
    EXPECT_REFUSAL(hear(&client), err, FARM_EDENIED, "wrong key: the farm has other keys");
    EXPECT_REFUSAL(hear(&client), err, FARM_EDENIED, "wrong key");
    ck_assert(!tls_proven_key(client.tls) && !tls_proven_key(server.tls));
}
END_TEST

START_TEST(naming_a_key_does_not_prove_it)
{
    uint8_t hello[4096];

    greet();
    ssize_t size = read(client.far, hello, sizeof hello);
    ck_assert_int_gt(size, 0);
    hello[size - 1] ^= 1; /* The proof comes last. */
    deliver(&server, hello, (size_t)size);
    EXPECT_REFUSAL(hear(&server), err, FARM_EDENIED, "did not prove its key");
    ck_assert_ptr_null(tls_proven_key(server.tls));
}
END_TEST

START_TEST(a_plain_farm_is_known_by_its_first_byte)
{
    greet();
    deliver(&client, _i ? "H" : "\x94", 1);
    EXPECT_REFUSAL(hear(&client), err, FARM_EDENIED, _i ? "not a farm" : "the farm has no key");
    carry(&client, &server, ALL);
    ck_assert(!has_said(&client, SECRET, 8));
}
END_TEST

START_TEST(a_plain_or_oversized_greeting_is_refused_at_once)
{
    static const char *const openings[][2] = {
        {"\x94\x00\x01\xa5hello", "has no key"},
        {"\x16\x03\x01\x40\x00\x01\x01\xff\xff", "longer than 4 KiB"},
        {"\x16\x03\x01\x00\x01\x01\x00\x00\x01", "malformed"},
    };

    deliver(&server, openings[_i][0], 9);
    EXPECT_REFUSAL(hear(&server), err, FARM_EDENIED, openings[_i][1]);
}
END_TEST

/* An ordinary TLS server, with a self-signed certificate and no pre-shared key. */
static SSL *impostor_on(int fd)
{
    EVP_PKEY *pair = EVP_EC_gen("P-256");
    X509 *certificate = X509_new();
    SSL_CTX *context = SSL_CTX_new(TLS_server_method());

    X509_gmtime_adj(X509_getm_notBefore(certificate), -60);
    X509_gmtime_adj(X509_getm_notAfter(certificate), 3600);
    ck_assert(X509_set_pubkey(certificate, pair) && X509_sign(certificate, pair, EVP_sha256()));
    ck_assert(SSL_CTX_use_certificate(context, certificate) &&
              SSL_CTX_use_PrivateKey(context, pair));

    SSL *ssl = SSL_new(context);
    ck_assert(SSL_set_fd(ssl, fd));
    SSL_set_accept_state(ssl);
    SSL_CTX_free(context);
    X509_free(certificate);
    EVP_PKEY_free(pair);
    return ssl;
}

START_TEST(a_server_with_a_certificate_but_no_key_is_told_nothing)
{
    SSL *impostor = impostor_on(client.far);
    char overheard[100];
    size_t done;

    greet();
    ck_assert_int_eq(SSL_get_error(impostor, SSL_do_handshake(impostor)), SSL_ERROR_WANT_READ);
    enum farm_status status = tls_write(client.tls, SECRET, strlen(SECRET), &done, &err);
    ck_assert_int_le(SSL_read(impostor, overheard, sizeof overheard), 0);
    EXPECT_REFUSAL(status, err, FARM_EDENIED, "certificate instead of proving the key");
    ck_assert(done == 0 && !tls_proven_key(client.tls));
    SSL_free(impostor);
}
END_TEST

START_TEST(an_ordinary_tls_client_is_refused)
{
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    SSL *stranger = SSL_new(context);

    ck_assert(SSL_set_fd(stranger, server.far));
    ck_assert_int_eq(SSL_get_error(stranger, SSL_connect(stranger)), SSL_ERROR_WANT_READ);
    EXPECT_REFUSAL(hear(&server), err, FARM_EDENIED, "offered no key");
    SSL_free(stranger);
    SSL_CTX_free(context);
}
END_TEST

static void hang_up(struct side *side)
{
    close(side->far);
    side->far = -1;
}

START_TEST(a_close_or_reset_during_the_handshake_is_a_loss_not_a_denial)
{
    greet();
    if (_i) /* Closing with the greeting unread is a reset. */
        carry(&client, &server, ALL);
    hang_up(&client);
    EXPECT_REFUSAL(hear(&client), err, FARM_ELOST, _i ? "closed" : "reset");
}
END_TEST

START_TEST(last_words_arrive_and_writing_to_the_dead_raises_no_signal)
{
    size_t done;

    ck_assert(signal(SIGPIPE, SIG_DFL) != SIG_ERR);
    converse(ALL);
    say(&server, "!", 1);
    carry(&server, &client, ALL);
    hang_up(&client);
    EXPECT_OK(hear(&client), err);
    ck_assert_str_eq(buffer_text(&client.heard), "reply!");
    EXPECT_REFUSAL(tls_write(client.tls, "x", 1, &done, &err), err, FARM_ELOST, "broke");

    tls_free(server.tls);
    server.tls = NULL;
    ck_assert(!readable(server.far));
}
END_TEST

START_TEST(a_damaged_record_ends_the_connection_after_the_good_ones)
{
    uint8_t wire[200];

    converse(ALL);
    say(&server, "!", 1);
    say(&server, "damaged", 7);
    ssize_t size = read(server.far, wire, sizeof wire);
    ck_assert_int_gt(size, 0);
    wire[size - 1] ^= 1;
    deliver(&client, wire, (size_t)size);
    EXPECT_OK(hear(&client), err);
    ck_assert(readable(client.fd));
    EXPECT_REFUSAL(hear(&client), err, FARM_ELOST, "encrypted connection broke");
    ck_assert_str_eq(buffer_text(&client.heard), "reply!");
}
END_TEST

/* A KeyUpdate has 5 bytes, to which its record adds a type and a tag. No other is as long here. */
static size_t key_updates_of(const struct side *side)
{
    const uint8_t *wire = side->said.data;
    size_t count = 0;

    for (size_t at = 0, size; at < side->said.size; at += SSL3_RT_HEADER_LENGTH + size) {
        size = (size_t)wire[at + 3] << 8 | wire[at + 4];
        count += size == 5 + 1 + EVP_GCM_TLS_TAG_LEN;
    }
    return count;
}

/* A side whose limit stays high never asks, and so is like release 0.1.0. */
START_TEST(both_keys_change_in_time_whichever_side_counts_the_records)
{
    enum { ROUNDS = 20, REPLIES = 9, RECORDS_PER_KEY = 20 };
    static const char reply[20000] = "of two records";

    converse(ALL);
    buffer_clear(&client.heard);
    buffer_clear(&server.heard);
    if (_i != 0)
        tls_set_records_per_key(client.tls, RECORDS_PER_KEY);
    if (_i != 1)
        tls_set_records_per_key(server.tls, RECORDS_PER_KEY);
    for (int round = 0; round < ROUNDS; round++) {
        ck_assert_uint_eq(say(&client, "?", 1), 1);
        for (int i = 0; i < REPLIES; i++) {
            ck_assert_uint_eq(say(&server, reply, sizeof reply), sizeof reply);
            settle(7001);
        }
    }
    ck_assert_uint_eq(server.heard.size, ROUNDS);
    ck_assert_uint_eq(client.heard.size, sizeof reply * ROUNDS * REPLIES);
    for (size_t at = 0; at < client.heard.size; at += sizeof reply)
        ck_assert(memcmp(client.heard.data + at, reply, sizeof reply) == 0);
    ck_assert_uint_ge(key_updates_of(&client), ROUNDS / 2);
    ck_assert_uint_ge(key_updates_of(&server), ROUNDS / 2);
}
END_TEST

static void *converse_alone(void *unused)
{
    set_up();
    converse(ALL);
    tear_down();
    return unused;
}

START_TEST(threads_can_make_their_first_connections_at_once)
{
    pthread_t threads[4];

    for (int i = 0; i < ROWS(threads); i++)
        ck_assert_int_eq(pthread_create(&threads[i], NULL, converse_alone, NULL), 0);
    for (int i = 0; i < ROWS(threads); i++)
        ck_assert_int_eq(pthread_join(threads[i], NULL), 0);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("tls");
    TCase *pair = tcase_create("pair");
    TCase *threads = tcase_create("threads");

    tcase_add_checked_fixture(pair, set_up, tear_down);
    tcase_add_loop_test(pair, a_server_finds_the_key_among_several_however_the_bytes_arrive, 0, 2);
    tcase_add_test(pair, a_write_that_was_cut_short_goes_on_from_a_buffer_that_moved_and_grew);
    tcase_add_test(pair, one_read_takes_all_the_records_that_have_arrived);
    tcase_add_test(pair, a_write_that_ends_the_handshake_hides_no_input_from_poll);
    tcase_add_loop_test(pair, a_wrong_or_revoked_key_is_named_on_both_sides, 0, 2);
    tcase_add_test(pair, naming_a_key_does_not_prove_it);
    tcase_add_loop_test(pair, a_plain_farm_is_known_by_its_first_byte, 0, 2);
    tcase_add_loop_test(pair, a_plain_or_oversized_greeting_is_refused_at_once, 0, 3);
    tcase_add_test(pair, a_server_with_a_certificate_but_no_key_is_told_nothing);
    tcase_add_test(pair, an_ordinary_tls_client_is_refused);
    tcase_add_loop_test(pair, a_close_or_reset_during_the_handshake_is_a_loss_not_a_denial, 0, 2);
    tcase_add_test(pair, last_words_arrive_and_writing_to_the_dead_raises_no_signal);
    tcase_add_test(pair, a_damaged_record_ends_the_connection_after_the_good_ones);
    tcase_add_loop_test(pair, both_keys_change_in_time_whichever_side_counts_the_records, 0, 3);
    suite_add_tcase(suite, pair);
    tcase_add_test(threads, threads_can_make_their_first_connections_at_once);
    suite_add_tcase(suite, threads);
    return suite;
}
