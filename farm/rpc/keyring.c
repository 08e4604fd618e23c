#include "farm/rpc/keyring.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "common/base/log.h"
#include "common/net/tls.h"

struct entry {
    struct list link;
    struct account account;
    struct key key;
    bool valid;
    bool listed; /* Used only while the keys are being loaded. */
};

struct keyring {
    bool keyed;
    struct account everyone;
    struct list entries;
};

static struct entry *entry_named(struct keyring *keyring, const char *name)
{
    list_each (node, &keyring->entries) {
        struct entry *entry = list_item(node, struct entry, link);
        if (strncmp(entry->account.name, name, sizeof entry->account.name - 1) == 0)
            return entry;
    }
    struct entry *entry = must_allocate(1, sizeof *entry);
    (void)snprintf(entry->account.name, sizeof entry->account.name, "%s", name);
    list_append(&keyring->entries, &entry->link);
    return entry;
}

/* Two names for one secret would leave a holder's rights to chance. */
static const struct entry *twin_of(const struct keyring *keyring, const struct entry *entry,
                                   const struct key *key)
{
    list_each (node, &keyring->entries) {
        const struct entry *other = list_item(node, struct entry, link);
        if (other != entry && other->valid && other->listed && key_equal(&other->key, key))
            return other;
    }
    return NULL;
}

static enum farm_status load_entry(struct keyring *keyring, const struct key_config *wanted,
                                   struct farm_error *err)
{
    struct entry *entry = entry_named(keyring, wanted->name);
    struct key key;

    entry->listed = true;
    entry->account.quota = wanted->quota;
    entry->account.admin = wanted->admin;
    enum farm_status status = key_load(wanted->file, &key, err);
    const struct entry *twin = status == FARM_OK ? twin_of(keyring, entry, &key) : NULL;
    if (twin) {
        status = farm_fail(err, FARM_ECONFIG, "the keys \"%s\" and \"%s\" are the same secret",
                           twin->account.name, wanted->name);
    } else if (status == FARM_OK) {
        entry->key = key;
        key_digest(&key, &entry->account.key_digest);
        entry->valid = true;
    }
    key_wipe(&key);
    return status;
}

enum farm_status keyring_open(const struct config *config, struct keyring **out,
                              struct farm_error *err)
{
    struct keyring *keyring = must_allocate(1, sizeof *keyring);
    enum farm_status status = config->key_count ? tls_prepare(err) : FARM_OK;

    keyring->keyed = config->key_count > 0;
    keyring->everyone = (struct account){.quota = SIZE_MAX, .admin = true};
    list_init(&keyring->entries);
    for (size_t i = 0; i < config->key_count && status == FARM_OK; i++)
        status = load_entry(keyring, &config->keys[i], err);
    *out = keyring;
    return status;
}

void keyring_free(struct keyring *keyring)
{
    if (!keyring)
        return;
    for (struct list *node; (node = list_shift(&keyring->entries));) {
        struct entry *entry = list_item(node, struct entry, link);
        key_wipe(&entry->key);
        free(entry);
    }
    free(keyring);
}

void keyring_reload(struct keyring *keyring, const struct config *config)
{
    struct farm_error err;
    size_t valid = 0;

    list_each (node, &keyring->entries)
        list_item(node, struct entry, link)->listed = false;
    for (size_t i = 0; i < config->key_count; i++) {
        const struct key_config *wanted = &config->keys[i];
        if (access(wanted->file, F_OK) != 0 && errno == ENOENT)
            log_warning("key \"%s\": %s does not exist", wanted->name, wanted->file);
        else if (load_entry(keyring, wanted, &err) != FARM_OK)
            log_error("key \"%s\" stays as it was: %s", wanted->name, err.message);
    }
    list_each (node, &keyring->entries) {
        struct entry *entry = list_item(node, struct entry, link);
        if (entry->valid && !entry->listed) {
            log_info("key \"%s\" is revoked", entry->account.name);
            entry->valid = false;
            key_wipe(&entry->key);
        }
        valid += entry->valid;
    }
    log_info("keys reloaded: %zu in force", valid);
}

bool keyring_is_keyed(const struct keyring *keyring)
{
    return keyring->keyed;
}

const struct key *keyring_key_at(void *keyring, size_t index)
{
    list_each (node, &((struct keyring *)keyring)->entries) {
        const struct entry *entry = list_item(node, struct entry, link);
        if (entry->valid && index-- == 0)
            return &entry->key;
    }
    return NULL;
}

struct account *keyring_account(struct keyring *keyring, const struct key *key)
{
    if (!key)
        return keyring->keyed ? NULL : &keyring->everyone;
    list_each (node, &keyring->entries) {
        struct entry *entry = list_item(node, struct entry, link);
        if (entry->valid && key_equal(&entry->key, key))
            return &entry->account;
    }
    return NULL;
}

bool keyring_is_revoked(const struct keyring *keyring, const struct account *account)
{
    return account != &keyring->everyone && !list_item(account, struct entry, account)->valid;
}
