/* A pre-shared key and its file. */
#ifndef COMMON_NET_KEY_H
#define COMMON_NET_KEY_H

#include "common/base/error.h"
#include "common/base/id.h"

#define KEY_SIZE 32

struct key {
    uint8_t secret[KEY_SIZE];
};

/* FARM_ECONFIG if the file is no key, or if anyone but its owner can read or write it. */
FARM_MUST_CHECK enum farm_status key_load(const char *path, struct key *key,
                                          struct farm_error *err);
/* Writes a new key that only its owner can read. Never replaces a file. */
FARM_MUST_CHECK enum farm_status key_generate(const char *path, struct farm_error *err);
/* A name for the key that reveals nothing of it. */
void key_digest(const struct key *key, struct id *digest);
/* In constant time. */
bool key_equal(const struct key *a, const struct key *b);
void key_wipe(struct key *key);

#endif
