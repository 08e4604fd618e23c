/* OpenSSL writes its records into `outgoing`, which never refuses them, and we send many at once.
 * Plain bytes count as written only when their records have left. */
#include "common/net/tls.h"

#include <errno.h>
#include <openssl/err.h>
#include <pthread.h>
#include <sys/socket.h>

#include "common/base/buffer.h"
#include "common/msgpack/scanner.h"
#include "common/net/tls_psk.h"

#define BURST_SIZE ((size_t)256 << 10) /* Plain bytes that are encrypted for one send(). */
#define RECORD_OVERHEAD 32             /* More than a record adds to its plain bytes. */
#define ALERT_FIRST_BYTE 0x15
#define RPC_FIRST_BYTE 0x94
/* A record's header, then that of the handshake message in it. */
#define OPENING_SIZE (SSL3_RT_HEADER_LENGTH + SSL3_HM_HEADER_LENGTH)
#define MAX_CLIENT_HELLO 4096
/* RFC 8446, section 5.5, allows an AES-GCM key 2^24.5 records. OpenSSL does not count them. */
#define RECORDS_PER_KEY ((size_t)1 << 23)

struct tls {
    int fd;
    SSL *ssl;
    struct tls_psk psk;
    bool established;
    bool drained;       /* In this call the socket has shown that it has no more. */
    bool write_pending; /* The last write left bytes with its caller. */

    struct buffer outgoing;
    size_t sent;   /* Of `outgoing`. */
    size_t sealed; /* Plain bytes that are encrypted, but not yet reported as written. */

    size_t records; /* No fewer than have passed, both ways, since we last asked for new keys. */
    size_t records_per_key;

    uint8_t opening[OPENING_SIZE]; /* The peer's first bytes. */
    size_t opening_size;

    enum farm_status failure;
    const char *cause;  /* Both are static text. */
    const char *detail; /* Or NULL. */
    int system_error;   /* Or 0. */
};

/* The first failure stands: those after it are its effects. */
static void fail(struct tls *tls, enum farm_status status, const char *cause, const char *detail)
{
    if (tls->failure != FARM_OK)
        return;
    tls->failure = status;
    tls->cause = cause;
    tls->detail = detail;
}

static void fail_socket(struct tls *tls)
{
    if (tls->failure == FARM_OK)
        tls->system_error = errno;
    fail(tls, FARM_ELOST, "the connection broke", NULL);
}

static void fail_closed(struct tls *tls)
{
    fail(tls, FARM_ELOST, "the connection was closed", NULL);
}

static void fail_handshake(struct tls *tls, int reason, const char *detail)
{
    if (tls->psk.refusal)
        fail(tls, FARM_EDENIED, tls->psk.refusal, NULL);
    else if (tls->psk.keys)
        fail(tls, FARM_EDENIED, "the peer did not prove its key", detail);
    else if (reason == SSL_R_TLSV1_ALERT_UNKNOWN_PSK_IDENTITY)
        fail(tls, FARM_EDENIED,
             "wrong key: the farm has other keys; use a copy of a key file that it was given",
             NULL);
    else
        fail(tls, FARM_EDENIED, "the peer speaks TLS but did not prove the key; is it a farm?",
             detail);
}

/* Takes note of why an OpenSSL call came to nothing, unless it only needs more input. */
static void note_stop(struct tls *tls, int result)
{
    int kind = SSL_get_error(tls->ssl, result);

    if (kind == SSL_ERROR_WANT_READ)
        return;

    unsigned long code = ERR_peek_error();
    if (kind == SSL_ERROR_ZERO_RETURN)
        fail_closed(tls);
    else if (tls->established)
        fail(tls, FARM_ELOST, "the encrypted connection broke", ERR_reason_error_string(code));
    else
        fail_handshake(tls, ERR_GET_REASON(code), ERR_reason_error_string(code));
    ERR_clear_error();
}

static void check_server_opening(struct tls *tls)
{
    uint8_t first = tls->opening[0];

    if (first == RPC_FIRST_BYTE)
        fail(tls, FARM_EDENIED,
             "the farm has no key, and a farmer that has one never talks in plain text; start the "
             "farm with --key-file, or use no key for it",
             NULL);
    else if (first != TLS_FIRST_BYTE && first != ALERT_FIRST_BYTE)
        fail(tls, FARM_EDENIED, "the peer does not speak TLS: it has no key, or is not a farm",
             NULL);
}

/* Checks the greeting's declared size, since OpenSSL would allocate up to 128 KiB for a peer that
 * has proven nothing. */
static void check_client_opening(struct tls *tls)
{
    const uint8_t *bytes = tls->opening;
    size_t record_size = (size_t)bytes[3] << 8 | bytes[4];
    size_t hello_size = (size_t)bytes[6] << 16 | (size_t)bytes[7] << 8 | bytes[8];

    if (bytes[0] != TLS_FIRST_BYTE)
        fail(tls, FARM_EDENIED, "the peer has no key: it does not speak TLS", NULL);
    else if (tls->opening_size == OPENING_SIZE &&
             (record_size < SSL3_HM_HEADER_LENGTH || hello_size > MAX_CLIENT_HELLO))
        fail(tls, FARM_EDENIED, "the peer's TLS greeting is malformed, or longer than 4 KiB", NULL);
}

static void watch_opening(struct tls *tls, const char *data, size_t size)
{
    size_t room = OPENING_SIZE - tls->opening_size;
    size_t kept = size < room ? size : room;

    if (kept == 0)
        return;
    memcpy(tls->opening + tls->opening_size, data, kept);
    tls->opening_size += kept;
    if (tls->psk.keys)
        check_client_opening(tls);
    else
        check_server_opening(tls);
}

/* 0 if there is nothing now, or on failure. */
static size_t receive(struct tls *tls, char *data, size_t size)
{
    ssize_t got;

    do
        got = recv(tls->fd, data, size, 0);
    while (got < 0 && errno == EINTR);
    tls->drained = got < (ssize_t)size;
    if (got > 0)
        watch_opening(tls, data, (size_t)got);
    else if (got == 0)
        fail_closed(tls);
    else if (errno != EAGAIN)
        fail_socket(tls);
    return got > 0 && tls->failure == FARM_OK ? (size_t)got : 0;
}

/* The socket's failures are ours to report: to OpenSSL they look like a want of input. */
static int bio_read(BIO *bio, char *data, size_t size, size_t *done)
{
    struct tls *tls = BIO_get_data(bio);

    BIO_clear_retry_flags(bio);
    *done = tls->drained || tls->failure != FARM_OK ? 0 : receive(tls, data, size);
    if (*done == 0)
        BIO_set_retry_read(bio);
    return *done > 0;
}

static int bio_write(BIO *bio, const char *data, size_t size, size_t *done)
{
    struct tls *tls = BIO_get_data(bio);

    BIO_clear_retry_flags(bio);
    buffer_append(&tls->outgoing, data, size);
    if (tls->outgoing.failed)
        fail(tls, FARM_ELOST, "out of memory", NULL);
    *done = tls->outgoing.failed ? 0 : size;
    return !tls->outgoing.failed;
}

static long bio_control(BIO *bio, int command, long number, void *pointer)
{
    (void)bio;
    (void)number;
    (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

static BIO_METHOD *bio_method;

static void make_bio_method(void)
{
    bio_method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "envfarm");
    if (!bio_method)
        return;
    BIO_meth_set_read_ex(bio_method, bio_read);
    BIO_meth_set_write_ex(bio_method, bio_write);
    BIO_meth_set_ctrl(bio_method, bio_control);
}

/* True once nothing is left to send. */
static bool flush(struct tls *tls)
{
    while (tls->sent < tls->outgoing.size) {
        ssize_t put = send(tls->fd, tls->outgoing.data + tls->sent, tls->outgoing.size - tls->sent,
                           MSG_NOSIGNAL);
        if (put >= 0) {
            tls->sent += (size_t)put;
        } else if (errno != EINTR) {
            if (errno != EAGAIN)
                fail_socket(tls);
            return false;
        }
    }
    buffer_free(&tls->outgoing);
    tls->sent = 0;
    return true;
}

static void shake_hands(struct tls *tls)
{
    int result = SSL_do_handshake(tls->ssl);

    if (result != 1) {
        note_stop(tls, result);
    } else if (!tls_psk_proven(tls->ssl)) {
        fail_handshake(tls, 0, NULL);
    } else {
        tls->established = true;
        /* Read-ahead starts only now. A write that ends the handshake must leave the peer's data in
         * the socket, where the caller's poll can see it. */
        SSL_set_read_ahead(tls->ssl, 1);
    }
    flush(tls); /* After a failure, that is the alert which tells the peer why. */
}

/* Starts a read or write. True if data may pass. */
static bool begin(struct tls *tls)
{
    if (tls->failure != FARM_OK)
        return false;
    ERR_clear_error();
    tls->drained = false;
    if (!tls->established)
        shake_hands(tls);
    return tls->established && tls->failure == FARM_OK;
}

static enum farm_status outcome(const struct tls *tls, struct farm_error *err)
{
    if (tls->failure == FARM_OK)
        return FARM_OK;

    const char *detail = tls->system_error ? error_text(tls->system_error) : tls->detail;
    if (detail)
        return farm_fail(err, tls->failure, "%s (%s)", tls->cause, detail);
    return farm_fail(err, tls->failure, "%s", tls->cause);
}

enum farm_status tls_read(struct tls *tls, void *data, size_t size, size_t *done,
                          struct farm_error *err)
{
    *done = 0;
    if (!begin(tls))
        return outcome(tls, err);
    while (*done < size) {
        size_t got;

        if (!SSL_read_ex(tls->ssl, (uint8_t *)data + *done, size - *done, &got)) {
            note_stop(tls, 0);
            break;
        }
        *done += got;
        tls->records++;
    }
    if (*done == 0)
        return outcome(tls, err);
    /* The good bytes go first. The socket stays readable, to bring the caller back for the rest. */
    if (tls->failure != FARM_OK)
        shutdown(tls->fd, SHUT_RD);
    return FARM_OK;
}

/* The peer is asked to change its key too, since release 0.1.0 never does so by itself. Each side's
 * change goes out with its next write. */
static bool update_keys_if_due(struct tls *tls)
{
    if (tls->records < tls->records_per_key)
        return true;
    tls->records = 0;
    return SSL_key_update(tls->ssl, SSL_KEY_UPDATE_REQUESTED);
}

static bool seal(struct tls *tls, const uint8_t *data, size_t size)
{
    if (size > BURST_SIZE)
        size = BURST_SIZE;

    size_t records = size / SSL3_RT_MAX_PLAIN_LENGTH + 1;
    (void)buffer_reserve(&tls->outgoing, size + records * RECORD_OVERHEAD);
    tls->records += records;
    if (update_keys_if_due(tls) && SSL_write_ex(tls->ssl, data, size, &tls->sealed))
        return true;
    note_stop(tls, 0);
    return false;
}

enum farm_status tls_write(struct tls *tls, const void *data, size_t size, size_t *done,
                           struct farm_error *err)
{
    bool open = begin(tls);

    *done = 0;
    while (open && flush(tls)) {
        size_t gone = tls->sealed < size - *done ? tls->sealed : size - *done;

        tls->sealed -= gone;
        *done += gone;
        open = *done < size && seal(tls, (const uint8_t *)data + *done, size - *done);
    }
    tls->write_pending = *done < size;
    return outcome(tls, err);
}

bool tls_wants_write(const struct tls *tls)
{
    /* A write that waited for the handshake can go on once a read has ended that. */
    return tls->failure == FARM_OK &&
           (tls->outgoing.size > 0 || (tls->established && tls->write_pending));
}

const struct key *tls_proven_key(const struct tls *tls)
{
    return tls->established ? &tls->psk.key : NULL;
}

static struct tls *tls_new(int fd, const struct key *key, tls_key_source *keys, void *context)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    struct tls *tls = calloc(1, sizeof *tls);

    if (!tls)
        return NULL;
    tls->fd = fd;
    tls->records_per_key = RECORDS_PER_KEY;
    tls->psk = (struct tls_psk){.keys = keys, .context = context};
    if (key)
        tls->psk.key = *key;
    tls->ssl = tls_psk_connection(&tls->psk);

    pthread_once(&once, make_bio_method);
    BIO *bio = tls->ssl && bio_method ? BIO_new(bio_method) : NULL;
    if (!bio) {
        ERR_clear_error();
        tls_free(tls);
        return NULL;
    }
    BIO_set_data(bio, tls);
    BIO_set_init(bio, 1);
    SSL_set_bio(tls->ssl, bio, bio);
    return tls;
}

enum farm_status tls_prepare(struct farm_error *err)
{
    const char *reason = tls_psk_prepare();

    if (!reason)
        return FARM_OK;
    return farm_fail(
        err, FARM_ECONFIG,
        "this system's OpenSSL cannot set up TLS 1.3 with X25519 and AES-128-GCM (%s). "
        "FIPS mode or openssl.cnf may forbid them; envfarm's wheel has its own OpenSSL",
        reason);
}

void tls_set_records_per_key(struct tls *tls, size_t records)
{
    tls->records_per_key = records;
}

struct tls *tls_client(int fd, const struct key *key)
{
    return tls_new(fd, key, NULL, NULL);
}

struct tls *tls_server(int fd, tls_key_source *keys, void *context)
{
    return tls_new(fd, NULL, keys, context);
}

void tls_free(struct tls *tls)
{
    if (!tls)
        return;
    SSL_free(tls->ssl);
    buffer_free(&tls->outgoing);
    key_wipe(&tls->psk.key);
    free(tls);
}
