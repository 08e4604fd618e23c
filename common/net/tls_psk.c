#include "common/net/tls_psk.h"

#include <openssl/err.h>
#include <openssl/hmac.h>
#include <pthread.h>
#include <string.h>

#define IDENTITY_LABEL "envfarm key identity 1"
#define CIPHER_NAME "TLS_AES_128_GCM_SHA256"
#define CIPHER_CODE "\x13\x01"
/* What one recv() may fetch. OpenSSL holds it only while it has bytes in it. */
#define READ_AHEAD_SIZE ((size_t)96 << 10)

#define IMPOSTOR                                                                                   \
    "the peer showed a certificate instead of proving the key, so it is not your farm; nothing "   \
    "was sent to it"

static SSL_CTX *client_context;
static SSL_CTX *server_context;
static const char *setup_failure;

static bool identity_of(const struct key *key, char out[PSK_IDENTITY_LENGTH + 1])
{
    static const char digits[] = "0123456789abcdef";
    uint8_t digest[EVP_MAX_MD_SIZE];

    if (!HMAC(EVP_sha256(), key->secret, KEY_SIZE, (const uint8_t *)IDENTITY_LABEL,
              strlen(IDENTITY_LABEL), digest, NULL))
        return false;
    for (size_t i = 0; i < PSK_IDENTITY_LENGTH; i++)
        out[i] = digits[i % 2 ? digest[i / 2] & 15 : digest[i / 2] >> 4];
    out[PSK_IDENTITY_LENGTH] = '\0';
    return true;
}

static SSL_SESSION *session_of(SSL *ssl, const struct key *key)
{
    const SSL_CIPHER *cipher = SSL_CIPHER_find(ssl, (const uint8_t *)CIPHER_CODE);
    SSL_SESSION *session = SSL_SESSION_new();

    if (cipher && session && SSL_SESSION_set1_master_key(session, key->secret, KEY_SIZE) &&
        SSL_SESSION_set_cipher(session, cipher) &&
        SSL_SESSION_set_protocol_version(session, TLS1_3_VERSION))
        return session;
    SSL_SESSION_free(session);
    return NULL;
}

/* With one cipher suite, `digest` can only be the session's own. */
static int client_offer_key(SSL *ssl, const EVP_MD *digest, const uint8_t **identity, size_t *size,
                            SSL_SESSION **session)
{
    struct tls_psk *psk = SSL_get_app_data(ssl);

    (void)digest;
    *identity = (const uint8_t *)psk->identity;
    *size = PSK_IDENTITY_LENGTH;
    *session = session_of(ssl, &psk->key);
    return *session != NULL;
}

/* Left to itself, OpenSSL goes on with a server that ignores the key and shows any certificate. */
static int client_refuse_certificate(X509_STORE_CTX *store, void *unused)
{
    SSL *ssl = X509_STORE_CTX_get_ex_data(store, SSL_get_ex_data_X509_STORE_CTX_idx());
    struct tls_psk *psk = SSL_get_app_data(ssl);

    (void)unused;
    psk->refusal = IMPOSTOR;
    X509_STORE_CTX_set_error(store, X509_V_ERR_CERT_REJECTED);
    return 0;
}

/* The first identity in the ClientHello, if it is as long as ours. The extension starts with the
 * length of the list and that of its first identity, two bytes each. */
static const uint8_t *offered_identity(SSL *ssl)
{
    const uint8_t *extension;
    size_t size;

    if (!SSL_client_hello_get0_ext(ssl, TLSEXT_TYPE_psk, &extension, &size) ||
        size < 4 + PSK_IDENTITY_LENGTH || extension[2] != 0 || extension[3] != PSK_IDENTITY_LENGTH)
        return NULL;
    return extension + 4;
}

/* Choosing the key this early turns an unknown peer away before any costly work, and with an alert
 * that names the cause. OpenSSL's own alert would be about signature algorithms. */
static int server_choose_key(SSL *ssl, int *alert, void *unused)
{
    struct tls_psk *psk = SSL_get_app_data(ssl);
    const uint8_t *offered = offered_identity(ssl);
    const struct key *key;

    (void)unused;
    for (size_t i = 0; offered && (key = psk->keys(psk->context, i)); i++) {
        if (identity_of(key, psk->identity) &&
            CRYPTO_memcmp(psk->identity, offered, PSK_IDENTITY_LENGTH) == 0) {
            psk->key = *key;
            return SSL_CLIENT_HELLO_SUCCESS;
        }
    }
    psk->refusal = offered ? "wrong key: the peer's key is not one of this farm's"
                           : "the peer speaks TLS but offered no key, so it is not a farmer";
    *alert = SSL_AD_UNKNOWN_PSK_IDENTITY;
    return SSL_CLIENT_HELLO_ERROR;
}

static int server_use_key(SSL *ssl, const uint8_t *identity, size_t size, SSL_SESSION **session)
{
    struct tls_psk *psk = SSL_get_app_data(ssl);
    bool chosen = size == PSK_IDENTITY_LENGTH && memcmp(identity, psk->identity, size) == 0;

    *session = chosen ? session_of(ssl, &psk->key) : NULL;
    return *session != NULL;
}

/* Sets all that the system's OpenSSL configuration might have set otherwise. */
static SSL_CTX *context_new(const SSL_METHOD *method)
{
    SSL_CTX *context = SSL_CTX_new(method);

    if (!context || !SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) ||
        !SSL_CTX_set_max_proto_version(context, TLS1_3_VERSION) ||
        !SSL_CTX_set_ciphersuites(context, CIPHER_NAME) ||
        !SSL_CTX_set1_groups_list(context, "X25519") || !SSL_CTX_set_num_tickets(context, 0) ||
        !SSL_CTX_set_max_early_data(context, 0) || !SSL_CTX_set_recv_max_early_data(context, 0)) {
        SSL_CTX_free(context);
        return NULL;
    }
    SSL_CTX_set_options(context, SSL_OP_NO_TICKET);
    SSL_CTX_clear_options(context, SSL_OP_ALLOW_NO_DHE_KEX | SSL_OP_ENABLE_MIDDLEBOX_COMPAT);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);
    SSL_CTX_set_default_read_buffer_len(context, READ_AHEAD_SIZE);
    return context;
}

static void make_contexts(void)
{
    /* OpenSSL must not clean up at exit, since a background thread may still be sending. */
    if (!OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, NULL))
        return;
    client_context = context_new(TLS_client_method());
    if (client_context) {
        SSL_CTX_set_psk_use_session_callback(client_context, client_offer_key);
        SSL_CTX_set_verify(client_context, SSL_VERIFY_PEER, NULL);
        SSL_CTX_set_cert_verify_callback(client_context, client_refuse_certificate, NULL);
    }
    server_context = context_new(TLS_server_method());
    if (server_context) {
        SSL_CTX_set_client_hello_cb(server_context, server_choose_key, NULL);
        SSL_CTX_set_psk_find_session_callback(server_context, server_use_key);
    }
}

static void set_up(void)
{
    ERR_clear_error();
    make_contexts();
    if (client_context && server_context)
        return;
    const char *reason = ERR_reason_error_string(ERR_peek_last_error());
    setup_failure = reason ? reason : "it gives no reason";
    ERR_clear_error();
}

const char *tls_psk_prepare(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, set_up);
    return setup_failure;
}

SSL *tls_psk_connection(struct tls_psk *psk)
{
    if (tls_psk_prepare())
        return NULL;
    SSL_CTX *context = psk->keys ? server_context : client_context;
    SSL *ssl = SSL_new(context);
    if (!ssl || !SSL_set_app_data(ssl, psk) ||
        (!psk->keys && !identity_of(&psk->key, psk->identity))) {
        SSL_free(ssl);
        return NULL;
    }
    if (psk->keys)
        SSL_set_accept_state(ssl);
    else
        SSL_set_connect_state(ssl);
    return ssl;
}

bool tls_psk_proven(SSL *ssl)
{
    struct tls_psk *psk = SSL_get_app_data(ssl);

    if (SSL_session_reused(ssl) != 1)
        psk->refusal = "the peer finished the handshake without proving the key";
    return psk->refusal == NULL;
}
