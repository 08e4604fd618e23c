/* A host and port, as typed. */
#ifndef COMMON_CONFIG_ADDRESS_H
#define COMMON_CONFIG_ADDRESS_H

#include "common/base/error.h"

#define DEFAULT_PORT 20099
#define ADDRESS_TEXT_SIZE 272

struct address {
    char host[256]; /* A name in lower case, or a numeric address without brackets. */
    uint16_t port;
};

/* "host", "host:port", "[::1]:port" or a bare IPv6 address. Port 0 only if `listening`. */
FARM_MUST_CHECK enum farm_status address_parse(const char *text, bool listening,
                                               struct address *out, struct farm_error *err);
/* Whether `text` gives a port of its own, instead of leaving it to the default. */
bool address_names_port(const char *text);
bool address_equal(const struct address *a, const struct address *b);
/* "host:port", with brackets round an IPv6 address. */
void address_format(const struct address *address, char out[ADDRESS_TEXT_SIZE]);

#endif
