#include "farm/rpc/compression_policy.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>

/* Less than this can pass in one burst, at the speed of memory. */
#define LINK_SAMPLE_BYTES ((size_t)512 << 10)
#define LINK_INTERVAL_MS 30000
#define SAVING_INTERVAL_MS 2000
/* The farmer has to expand it again, and the farm has other work. */
#define MARGIN 2

bool thrift_advises(const struct thrift *thrift, mono_ms now)
{
    if (now >= thrift->measure_link_at)
        return false;
    return now >= thrift->measure_saving_at || thrift->saving_rate > MARGIN * thrift->link_rate;
}

void thrift_note_plain(struct thrift *thrift, size_t size)
{
    thrift->plain_bytes += size;
}

void thrift_note_compressed(struct thrift *thrift, size_t saved, double seconds, mono_ms now)
{
    double rate = (double)saved / (seconds + 1e-6);

    /* One reply during which the farm was not running must not end it. */
    thrift->saving_rate = rate > thrift->saving_rate ? rate : (3 * thrift->saving_rate + rate) / 4;
    thrift->measure_saving_at = now + SAVING_INTERVAL_MS;
    thrift->plain_bytes = 0;
}

bool thrift_wants_link_rate(const struct thrift *thrift)
{
    return thrift->plain_bytes >= LINK_SAMPLE_BYTES;
}

void thrift_note_link_rate(struct thrift *thrift, double rate, mono_ms now)
{
    thrift->plain_bytes = 0;
    if (rate > 0) {
        thrift->link_rate = rate;
        thrift->measure_link_at = now + LINK_INTERVAL_MS;
    }
}

double thrift_delivery_rate(int fd)
{
    struct tcp_info info = {0};
    socklen_t size = sizeof info;

    if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size) != 0)
        return 0;
    return (double)info.tcpi_delivery_rate;
}
