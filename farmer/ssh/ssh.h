/* One host, reached by the user's own ssh with the user's own config. */
#ifndef FARMER_SSH_SSH_H
#define FARMER_SSH_SSH_H

#include <jansson.h>

#include "common/config/address.h"
#include "farmer/ssh/subprocess.h"

#define SSH_NAME_SIZE 256

struct ssh {
    const char *destination;       /* As typed: an alias, a name, or USER@ either. Borrowed. */
    char host_name[SSH_NAME_SIZE]; /* What the config makes of it. */
    char user[SSH_NAME_SIZE];
    char connect_timeout[48]; /* As an option of ssh. */
    char keepalive[48];
    struct subprocess last; /* The latest run of ssh. */
};

/* FARM_EINVAL unless ssh, and any shell that its config starts, can only take it for a host. */
FARM_MUST_CHECK enum farm_status ssh_check_destination(const char *destination,
                                                       struct farm_error *err);
/* Reads what the config says of the host, and does not connect. Close it even after a failure. */
FARM_MUST_CHECK enum farm_status ssh_open(struct ssh *ssh, const char *destination,
                                          struct farm_error *err);
void ssh_close(struct ssh *ssh);

/* Logs in, with `options` before the host and `command`, which may be NULL, after it. `options`
 * ends with NULL. FARM_EUNREACHABLE if ssh itself fails. */
FARM_MUST_CHECK enum farm_status ssh_log_in(struct ssh *ssh, const char *const *options,
                                            const char *command, struct span input,
                                            struct farm_error *err);
/* Calls a function of host.sh on the host. `words`, which this takes over, is an array of its name
 * and its arguments. FARM_EFAULT if the function fails, and as ssh_log_in() otherwise. */
FARM_MUST_CHECK enum farm_status ssh_call(struct ssh *ssh, json_t *words, struct span input,
                                          struct farm_error *err);
/* Copies what the latest call answered under `name`, or "". */
void ssh_answer(const struct ssh *ssh, const char *name, char *out, size_t size);
/* The address by which this machine reaches a farm that listens on `listening` on the host. */
FARM_MUST_CHECK enum farm_status ssh_farm_address(const struct ssh *ssh,
                                                  const struct address *listening,
                                                  struct address *out, struct farm_error *err);

#endif
