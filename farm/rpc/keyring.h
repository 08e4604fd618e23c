/* The farm's keys, and the account that goes with each. */
#ifndef FARM_RPC_KEYRING_H
#define FARM_RPC_KEYRING_H

#include "common/net/key.h"
#include "farm/config/config.h"
#include "farm/core/pool.h"

struct keyring;

FARM_MUST_CHECK enum farm_status keyring_open(const struct config *config, struct keyring **out,
                                              struct farm_error *err);
void keyring_free(struct keyring *keyring);
/* A key that is no longer listed, or whose file is gone, is revoked. One whose file cannot be used
 * stays as it was. A farm that loses its last key lets nobody in. Logs what it does. */
void keyring_reload(struct keyring *keyring, const struct config *config);

/* Whether the farm was started with keys. */
bool keyring_is_keyed(const struct keyring *keyring);
/* A tls_key_source. */
const struct key *keyring_key_at(void *keyring, size_t index);
/* The account of a proven key, or of everyone (NULL) on a farm without keys. NULL if there is none.
 * Accounts live as long as the keyring, and keep their identity when their key is replaced. */
struct account *keyring_account(struct keyring *keyring, const struct key *key);
bool keyring_is_revoked(const struct keyring *keyring, const struct account *account);

#endif
