/* Decides whether compressing a connection's replies pays: whether LZ4 saves bytes faster than the
 * link would have carried them. Both rates are measured, now and then, on real replies. */
#ifndef FARM_RPC_COMPRESSION_POLICY_H
#define FARM_RPC_COMPRESSION_POLICY_H

#include "common/base/buffer.h"
#include "common/base/clock.h"

/* Payloads outside these sizes are left alone: the small gain little, the large would stall the
 * loop. */
#define THRIFT_LEAST_PAYLOAD ((size_t)4 << 10)
#define THRIFT_MOST_PAYLOAD ((size_t)16 << 20)

/* All zeroes has measured nothing. */
struct thrift {
    double link_rate;   /* Bytes a second. */
    double saving_rate; /* Bytes saved for each second spent compressing. */
    mono_ms measure_link_at, measure_saving_at;
    size_t plain_bytes; /* Sent as they were, since the link was last measured. */
};

/* Whether to compress the next reply. */
bool thrift_advises(const struct thrift *thrift, mono_ms now);
void thrift_note_plain(struct thrift *thrift, size_t size);
void thrift_note_compressed(struct thrift *thrift, size_t saved, double seconds, mono_ms now);
/* True if enough has been sent uncompressed for the link's present rate to mean something. */
bool thrift_wants_link_rate(const struct thrift *thrift);
void thrift_note_link_rate(struct thrift *thrift, double rate, mono_ms now);

/* What TCP last saw a socket deliver, in bytes a second. 0 if it cannot tell. */
double thrift_delivery_rate(int fd);

#endif
