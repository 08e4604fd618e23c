/* Decides whether compressing a connection's replies pays: whether LZ4 saves bytes faster than the
 * link would have carried them. Both rates are measured, now and then, on real replies. */
#ifndef FARM_RPC_COMPRESSION_POLICY_H
#define FARM_RPC_COMPRESSION_POLICY_H

#include "common/base/buffer.h"
#include "common/base/clock.h"

/* Payloads outside these sizes are left alone: the small gain little, the large would stall the
 * loop. */
#define MIN_PAYLOAD_TO_COMPRESS ((size_t)4 << 10)
#define MAX_PAYLOAD_TO_COMPRESS ((size_t)16 << 20)

/* All zeroes has measured nothing. */
struct compression_policy {
    double link_rate;   /* Bytes a second. */
    double saving_rate; /* Bytes saved for each second spent compressing. */
    mono_ms measure_link_at, measure_saving_at;
    size_t plain_bytes; /* Sent as they were, since the link was last measured. */
};

/* Whether to compress the next reply. */
bool compression_policy_pays(const struct compression_policy *policy, mono_ms now);
void compression_policy_note_plain(struct compression_policy *policy, size_t size);
void compression_policy_note_compressed(struct compression_policy *policy, size_t saved,
                                        double seconds, mono_ms now);
/* True if enough has been sent uncompressed for the link's present rate to mean something. */
bool compression_policy_wants_link_rate(const struct compression_policy *policy);
void compression_policy_note_link_rate(struct compression_policy *policy, double rate, mono_ms now);

/* What TCP last saw a socket deliver, in bytes a second. 0 if it cannot tell. */
double socket_delivery_rate(int fd);

#endif
