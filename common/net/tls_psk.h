/* How the two sides of a TLS connection name and prove their key. For tls.c. */
#ifndef COMMON_NET_TLS_PSK_H
#define COMMON_NET_TLS_PSK_H

#include <openssl/ssl.h>

#include "common/net/tls.h"

/* Hexadecimal digits of the name under which a key is offered. It travels in the clear. */
#define PSK_IDENTITY_LENGTH 32

struct tls_psk {
    tls_key_source *keys; /* NULL in a client. */
    void *context;
    struct key key; /* A client's own, or the one that a server was offered and has. */
    char identity[PSK_IDENTITY_LENGTH + 1];
    const char *refusal; /* Why we turned the peer away, if we did. */
};

/* Sets OpenSSL up, once. Gives NULL, or OpenSSL's reason for failing. */
const char *tls_psk_prepare(void);
/* A connection that accepts only the keys in `psk`, which must outlive it. NULL on failure. */
SSL *tls_psk_connection(struct tls_psk *psk);
/* After the handshake: whether it rested on the key. If not, sets `refusal`. */
bool tls_psk_proven(SSL *ssl);

#endif
