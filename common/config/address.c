#include "common/config/address.h"

#include <arpa/inet.h>
#include <net/if.h>
#include <stdio.h>

#include "common/base/ascii.h"
#include "common/base/quote.h"
#include "common/config/units.h"

#define MAX_HOST_LENGTH 253
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."

/* The colon before the port, or NULL. A bare IPv6 address has several colons and no port. */
static const char *port_colon(const char *text)
{
    const char *colon = strrchr(text, ':');

    if (colon && (colon == strchr(text, ':') || colon[-1] == ']'))
        return colon;
    return NULL;
}

bool address_names_port(const char *text)
{
    return port_colon(text) != NULL;
}

/* Stores the usual spelling, so that one address is always one text. */
static enum farm_status read_ipv6(char *host, struct address *out, struct farm_error *err)
{
    struct in6_addr binary;
    char usual[INET6_ADDRSTRLEN];
    char *percent = strchr(host, '%');
    const char *zone = percent ? percent + 1 : "";

    if (percent) {
        *percent = '\0';
        if (!*zone || strlen(zone) >= IF_NAMESIZE || zone[strspn(zone, NAME_CHARACTERS)])
            return farm_fail(err, FARM_EINVAL, "%s is not a network interface", quote(zone).text);
    }
    if (inet_pton(AF_INET6, host, &binary) != 1 ||
        !inet_ntop(AF_INET6, &binary, usual, sizeof usual))
        return farm_fail(err, FARM_EINVAL,
                         "%s is not an IPv6 address; write HOST:PORT, or [IPV6]:PORT",
                         quote(host).text);
    (void)snprintf(out->host, sizeof out->host, "%s%s%s", usual, percent ? "%" : "", zone);
    return FARM_OK;
}

static enum farm_status read_name(const char *host, struct address *out, struct farm_error *err)
{
    struct in_addr binary;

    if (host[strspn(host, NAME_CHARACTERS)] || host[0] == '.' || host[0] == '-' ||
        strstr(host, ".."))
        return farm_fail(err, FARM_EINVAL,
                         "%s is not a host name, which has letters, digits, '-' and '_' between "
                         "its dots",
                         quote(host).text);
    /* The resolver would take 20099, 10.1 and 010.0.0.1 for addresses that nobody meant. */
    if (!host[strspn(host, "0123456789")])
        return farm_fail(err, FARM_EINVAL, "%s is a number, not a host; write HOST:PORT",
                         quote(host).text);
    if (!host[strspn(host, "0123456789.")] && inet_pton(AF_INET, host, &binary) != 1)
        return farm_fail(err, FARM_EINVAL,
                         "%s is not an IPv4 address: four numbers up to 255, without leading zeros",
                         quote(host).text);
    for (size_t i = 0; host[i]; i++)
        out->host[i] = (char)ascii_lower(host[i]);
    return FARM_OK;
}

static enum farm_status read_host(struct span typed, struct address *out, struct farm_error *err)
{
    char host[sizeof out->host];
    bool bracketed = typed.size >= 2 && typed.data[0] == '[' && typed.data[typed.size - 1] == ']';

    if (bracketed)
        typed = (struct span){typed.data + 1, typed.size - 2};
    if (typed.size == 0)
        return farm_fail(err, FARM_EINVAL, "the host is missing; write HOST:PORT, as in %s:%d",
                         "127.0.0.1", DEFAULT_PORT);
    if (typed.size > MAX_HOST_LENGTH)
        return farm_fail(err, FARM_EINVAL, "the host is longer than %d bytes", MAX_HOST_LENGTH);
    span_copy_text(typed, host, sizeof host);
    return bracketed || strchr(host, ':') ? read_ipv6(host, out, err) : read_name(host, out, err);
}

enum farm_status address_parse(const char *text, bool listening, struct address *out,
                               struct farm_error *err)
{
    struct address address = {0};
    struct span host = span_of_text(text);
    const char *colon = port_colon(text);
    uint64_t port = DEFAULT_PORT;

    if (strstr(text, "://"))
        return farm_fail(err, FARM_EINVAL, "%s is a URL; write only HOST:PORT", quote(text).text);
    if (colon) {
        host.size = (size_t)(colon - text);
        if (units_parse_count(colon + 1, listening ? 0 : 1, UINT16_MAX, &port, err) != FARM_OK) {
            error_prefix(err, "port");
            return FARM_EINVAL;
        }
    }
    enum farm_status status = read_host(ascii_trim(host), &address, err);
    if (status != FARM_OK)
        return status;
    address.port = (uint16_t)port;
    *out = address;
    return FARM_OK;
}

bool address_equal(const struct address *a, const struct address *b)
{
    return a->port == b->port && strcmp(a->host, b->host) == 0;
}

void address_format(const struct address *address, char out[ADDRESS_TEXT_SIZE])
{
    bool ipv6 = strchr(address->host, ':') != NULL;

    (void)snprintf(out, ADDRESS_TEXT_SIZE, "%s%s%s:%u", ipv6 ? "[" : "", address->host,
                   ipv6 ? "]" : "", (unsigned)address->port);
}
