/* A snapshot as a user holds it: bytes that may be kept in a file and opened by a later release.
 * docs/snapshots.md has the format. */
#ifndef FARMER_CORE_STORED_SNAPSHOT_H
#define FARMER_CORE_STORED_SNAPSHOT_H

#include "farmer/core/episode.h"
#include "farmer/core/recorder.h"

#define STORED_SNAPSHOT_FORMAT 1

/* Which env a snapshot is of. The spans are text, and may be empty. */
struct snapshot_origin {
    struct span env;         /* The name that it was acquired by. */
    struct span identity;    /* What its host says that it is. */
    struct span fingerprint; /* Of its code. */
    uint64_t spaces;         /* A hash of both. */
    uint64_t arguments;      /* A hash of those that it was made with, or 0. */
};

/* The spans are borrowed from the bytes that were read. */
struct stored_snapshot {
    struct snapshot_origin origin;
    struct span record; /* As recorder_pack() makes it. */
    struct span last;   /* The latest transition. */
    uint64_t length;    /* Of the episode so far. */
    bool over;          /* That transition ended the episode. */
    struct span
        fault; /* Text, if the episode was lost to a fault. The record then has no replay. */
};

/* `fault` is empty unless the episode has been lost. */
void stored_snapshot_pack(struct buffer *out, const struct snapshot_origin *origin,
                          const struct recorder *recorder, const struct episode *episode,
                          struct span fault);
/* FARM_EINVAL if the bytes are no snapshot, are damaged, or are of a later format. */
FARM_MUST_CHECK enum farm_status
stored_snapshot_read(struct span bytes, struct stored_snapshot *out, struct farm_error *err);

#endif
