/* What this machine remembers of each host that `farmer up` has started a farm on. A farm list has
 * no place for it, so it is a JSON object in ~/.envfarm/hosts, with these members:
 *
 *   host         as it was typed for ssh
 *   farm         the address in the lists, once it is known
 *   lists        the absolute paths of the lists that have it
 *   key_file, python, flags    as `up` was given them
 *   tunnel_port  the local port, or 0 without a tunnel */
#ifndef FARMER_SSH_RECORD_H
#define FARMER_SSH_RECORD_H

#include "common/base/error.h"
#include "common/config/json_document.h"

/* Makes the folder, and gives all the records as an array. */
FARM_MUST_CHECK enum farm_status record_load_all(json_t **out, struct farm_error *err);
FARM_MUST_CHECK enum farm_status record_save(const json_t *record, struct farm_error *err);
void record_remove(const char *host);

bool record_has_list(const json_t *record, const char *list);
/* The path of a file that belongs to a host. It is short, as that of a socket must be. */
void record_path(const char *host, const char *extension, char *out, size_t size);

#endif
