#include "farm/rpc/compression_policy.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>

/* Fewer bytes than this can leave in one burst at the speed of memory, and so say nothing of the
 * link. */
#define LINK_SAMPLE_BYTES ((size_t)512 << 10)
#define LINK_INTERVAL_MS 30000
#define SAVING_INTERVAL_MS 2000
/* Compression must beat the link by this factor, since the client has to expand the payload again
 * and the farm has other work. */
#define MARGIN 2

bool compression_policy_pays(const struct compression_policy *policy, mono_ms now)
{
    if (now >= policy->measure_link_at)
        return false;
    return now >= policy->measure_saving_at || policy->saving_rate > MARGIN * policy->link_rate;
}

void compression_policy_note_plain(struct compression_policy *policy, size_t size)
{
    policy->plain_bytes += size;
}

void compression_policy_note_compressed(struct compression_policy *policy, size_t saved,
                                        double seconds, mono_ms now)
{
    double rate = (double)saved / (seconds + 1e-6);

    /* The rate falls only gradually, so that one reply during which the farm was descheduled does
     * not turn compression off. */
    policy->saving_rate = rate > policy->saving_rate ? rate : (3 * policy->saving_rate + rate) / 4;
    policy->measure_saving_at = now + SAVING_INTERVAL_MS;
    policy->plain_bytes = 0;
}

bool compression_policy_wants_link_rate(const struct compression_policy *policy)
{
    return policy->plain_bytes >= LINK_SAMPLE_BYTES;
}

void compression_policy_note_link_rate(struct compression_policy *policy, double rate, mono_ms now)
{
    policy->plain_bytes = 0;
    if (rate > 0) {
        policy->link_rate = rate;
        policy->measure_link_at = now + LINK_INTERVAL_MS;
    }
}

double socket_delivery_rate(int fd)
{
    struct tcp_info info = {0};
    socklen_t size = sizeof info;

    if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size) != 0)
        return 0;
    return (double)info.tcpi_delivery_rate;
}
