#include "farm/own_address.h"

#include <ifaddrs.h>
#include <limits.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/in.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* The kernel's IFF_LOWER_UP. IFF_RUNNING follows it up to a second later. */
#define HAS_CARRIER 0x10000

/* Points in an address's favour. Each outweighs all those before it together. */
enum score { USABLE = 1, IPV4 = 2, ON_DEFAULT_ROUTE = 4, HAS_HOST_NAME = 8 };

union ip_address {
    struct sockaddr any;
    struct sockaddr_in ipv4;
    struct sockaddr_in6 ipv6;
};

struct host_facts {
    bool takes_ipv4, takes_ipv6;
    struct addrinfo *named; /* What the host's name stands for. */
    char default_interface[IF_NAMESIZE];
};

static const struct in_addr *ipv4_of(const struct sockaddr *address)
{
    return &((const struct sockaddr_in *)address)->sin_addr;
}

static const struct in6_addr *ipv6_of(const struct sockaddr *address)
{
    return &((const struct sockaddr_in6 *)address)->sin6_addr;
}

bool sockaddr_is_loopback(const struct sockaddr *address)
{
    if (address->sa_family == AF_INET)
        return ntohl(ipv4_of(address)->s_addr) >> 24 == IN_LOOPBACKNET;
    const struct in6_addr *ip = ipv6_of(address);
    return IN6_IS_ADDR_LOOPBACK(ip) ||
           (IN6_IS_ADDR_V4MAPPED(ip) && ip->s6_addr[12] == IN_LOOPBACKNET);
}

static bool is_wildcard(const struct sockaddr *address)
{
    return address->sa_family == AF_INET ? ipv4_of(address)->s_addr == htonl(INADDR_ANY)
                                         : IN6_IS_ADDR_UNSPECIFIED(ipv6_of(address));
}

static bool is_link_local(const struct sockaddr *address)
{
    return address->sa_family == AF_INET ? ntohl(ipv4_of(address)->s_addr) >> 16 == 0xA9FE
                                         : IN6_IS_ADDR_LINKLOCAL(ipv6_of(address));
}

static bool is_among(const struct sockaddr *address, const struct addrinfo *info)
{
    for (; info; info = info->ai_next) {
        if (info->ai_family == address->sa_family &&
            (info->ai_family == AF_INET
                 ? ipv4_of(info->ai_addr)->s_addr == ipv4_of(address)->s_addr
                 : IN6_ARE_ADDR_EQUAL(ipv6_of(info->ai_addr), ipv6_of(address))))
            return true;
    }
    return false;
}

/* The kernel lists the best of several default routes first. */
static void find_default_interface(char out[IF_NAMESIZE])
{
    FILE *routes = fopen("/proc/net/route", "re");
    char line[256], mask[9];
    bool found = false;

    while (routes && !found && fgets(line, sizeof line, routes))
        found = sscanf(line, "%15s %*s %*s %*s %*s %*s %*s %8s", out, mask) == 2 &&
                strcmp(mask, "00000000") == 0;
    if (!found)
        out[0] = '\0';
    if (routes)
        (void)fclose(routes);
}

static struct host_facts gather_facts(int fd, sa_family_t family)
{
    struct host_facts facts = {.takes_ipv6 = family == AF_INET6};
    char name[HOST_NAME_MAX + 1] = "";
    int ipv6_only = 0;

    if (facts.takes_ipv6)
        getsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &ipv6_only, &(socklen_t){sizeof ipv6_only});
    facts.takes_ipv4 = !ipv6_only;
    gethostname(name, sizeof name - 1);
    if (getaddrinfo(name, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &facts.named) != 0)
        facts.named = NULL;
    find_default_interface(facts.default_interface);
    return facts;
}

static int score_of(const struct ifaddrs *interface, const struct host_facts *facts)
{
    const struct sockaddr *address = interface->ifa_addr;
    bool ipv4 = address && address->sa_family == AF_INET;
    bool ipv6 = address && address->sa_family == AF_INET6;

    if (!(ipv4 && facts->takes_ipv4) && !(ipv6 && facts->takes_ipv6))
        return 0;
    if (!(interface->ifa_flags & HAS_CARRIER) || sockaddr_is_loopback(address) ||
        is_link_local(address))
        return 0;
    return USABLE | (ipv4 ? IPV4 : 0) |
           (strcmp(interface->ifa_name, facts->default_interface) == 0 ? ON_DEFAULT_ROUTE : 0) |
           (is_among(address, facts->named) ? HAS_HOST_NAME : 0);
}

static void write_host(const struct sockaddr *address, struct address *out)
{
    socklen_t size =
        address->sa_family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6);
    getnameinfo(address, size, out->host, sizeof out->host, NULL, 0, NI_NUMERICHOST);
}

static bool choose_interface(int fd, sa_family_t family, struct address *out)
{
    struct ifaddrs *all;
    int best = 0;

    (void)snprintf(out->host, sizeof out->host, family == AF_INET ? "127.0.0.1" : "::1");
    if (getifaddrs(&all) != 0)
        return false;
    struct host_facts facts = gather_facts(fd, family);
    for (const struct ifaddrs *interface = all; interface; interface = interface->ifa_next) {
        int score = score_of(interface, &facts);
        if (score > best) {
            best = score;
            write_host(interface->ifa_addr, out);
        }
    }
    if (facts.named)
        freeaddrinfo(facts.named);
    freeifaddrs(all);
    return best > 0;
}

static union ip_address bound_address(int fd)
{
    union ip_address bound = {.ipv6 = {0}};

    INVARIANT(getsockname(fd, &bound.any, &(socklen_t){sizeof bound}) == 0);
    return bound;
}

bool own_address_is_loopback(int fd)
{
    union ip_address bound = bound_address(fd);
    return sockaddr_is_loopback(&bound.any);
}

uint16_t own_address_port(int fd)
{
    union ip_address bound = bound_address(fd);
    return ntohs(bound.any.sa_family == AF_INET ? bound.ipv4.sin_port : bound.ipv6.sin6_port);
}

bool own_address_find(int fd, struct address *out)
{
    union ip_address storage = bound_address(fd);
    const struct sockaddr *bound = &storage.any;

    out->port = own_address_port(fd);
    if (is_wildcard(bound))
        return choose_interface(fd, bound->sa_family, out);
    write_host(bound, out);
    return !sockaddr_is_loopback(bound);
}
