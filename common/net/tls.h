/* TLS 1.3 with a pre-shared key, over a non-blocking socket that the caller owns. The handshake
 * runs inside the first reads and writes, and no data passes until both sides have proven the key.
 * Nothing here raises SIGPIPE, and nothing is sent on freeing. */
#ifndef COMMON_NET_TLS_H
#define COMMON_NET_TLS_H

#include "common/net/key.h"

struct tls;

/* A server's keys: the one at `index`, or NULL past the last. Asked anew in each handshake. */
typedef const struct key *tls_key_source(void *context, size_t index);

/* FARM_ECONFIG, with OpenSSL's reason, if no connection can be made in this process. */
FARM_MUST_CHECK enum farm_status tls_prepare(struct farm_error *err);
/* Both give NULL when out of memory, or where tls_prepare() fails. The client copies its key. */
struct tls *tls_client(int fd, const struct key *key);
struct tls *tls_server(int fd, tls_key_source *keys, void *context);
void tls_free(struct tls *tls);
/* How many records pass before both sides change their traffic keys. The default is safe. */
void tls_set_records_per_key(struct tls *tls, size_t records);

/* FARM_OK with `*done` 0 means that the socket would block. A short read means that nothing more is
 * buffered in here. A write that was cut short is continued with the bytes that remain, which may
 * have moved and grown. Failures are final:
 *   FARM_ELOST    the connection closed or broke
 *   FARM_EDENIED  the peer has another key, or none; the message says which and what to do */
FARM_MUST_CHECK enum farm_status tls_read(struct tls *tls, void *data, size_t size, size_t *done,
                                          struct farm_error *err);
FARM_MUST_CHECK enum farm_status tls_write(struct tls *tls, const void *data, size_t size,
                                           size_t *done, struct farm_error *err);
/* The last call stopped for want of room in the socket, not for want of input. Call tls_write()
 * again, with no bytes if there are none, when it is writable. */
bool tls_wants_write(const struct tls *tls);
/* The key that the peer has proven, or NULL until the handshake is over. */
const struct key *tls_proven_key(const struct tls *tls);

#endif
