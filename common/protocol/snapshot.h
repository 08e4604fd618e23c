/* A snapshot is all that a new env needs to take over from another: a saved state, the operations
 * since, a digest of their results, and the last transition.
 *
 * Recycling, replacement, replay, draining and a user's own snapshots differ only in who takes the
 * snapshot and which parts they fill. A worker takes one at a reset, and the farmer's recorder
 * takes one at any time. Every one of them is applied by restore_apply() in the new env's worker.
 */
#ifndef COMMON_PROTOCOL_SNAPSHOT_H
#define COMMON_PROTOCOL_SNAPSHOT_H

#include "common/protocol/rpc.h"
#include "common/protocol/transition.h"

/* The optional third element of a reset's argument: which keywords a Python env is not given. */
enum reset_omitted { OMIT_NOTHING, OMIT_OPTIONS, OMIT_BOTH };

/* The elements of an array, packed end to end. */
struct snapshot_items {
    size_t count;
    struct span bytes;
};

/* The spans are borrowed, packed values. A part that is left out is all zeroes. */
struct snapshot {
    struct span state; /* As the env's host saved it. */
    bool mid_episode;  /* The state is a checkpoint. Otherwise it is from just before a reset. */
    bool diverge;      /* The generators move to another stream, so another episode follows. */

    struct snapshot_items setters;    /* The arguments of calls that must succeed again. */
    struct span effects;              /* What other calls had changed, as the host reported it. */
    bool replays;                     /* `operations` are run, and their digest is the answer. */
    struct snapshot_items operations; /* Each as snapshot_pack_operation() makes it. */
    bool takes_details;               /* The holder understands the longer form of that answer. */

    /* In a handover, the old env has come to a reset and left it for the new env to make. */
    struct span seed, options;
    uint64_t omitted; /* As in a reset's argument: see enum reset_omitted. */
    struct span last; /* With "same_step", the transition that ended the episode before. */
    bool ended;       /* The old env's last step ended its episode. */
};

/* One step, reset or call that the env has run. */
struct snapshot_operation {
    enum op op;
    struct span argument;
    /* How it ended the first time. A step or reset that succeeded needs no such mark, because its
     * result is in the digest. */
    bool has_status;
    enum farm_status status;
};

void snapshot_pack_operation(struct buffer *out, const struct snapshot_operation *operation);
/* False if the next value is not such an operation. */
bool snapshot_read_operation(struct reader *reader, struct snapshot_operation *operation);

/* Appends a key and the array of these items, inside a map. */
void snapshot_pack_items(struct buffer *out, const char *key, struct snapshot_items items);
struct snapshot_items snapshot_read_items(struct span array);

/* A snapshot has two forms on the wire: the argument of `restore`, and that of `resume`. */
void snapshot_pack_restore(struct buffer *out, const struct snapshot *snapshot);
struct snapshot snapshot_read_restore(struct span packed);
void snapshot_pack_handover(struct buffer *out, const struct snapshot *snapshot);
struct snapshot snapshot_read_handover(struct span packed);

/* What a `restore` that replays answers. Release 0.1.0 gives and takes only `digests.results`. */
struct snapshot_answer {
    bool is_sound, has_infos;
    struct digests digests;
    struct span warning; /* Text, as a transition's warning. Or empty. */
};

/* `warning` is packed text, or empty. */
void snapshot_pack_answer(struct buffer *out, const struct snapshot *snapshot,
                          struct digests digests, struct span warning);
struct snapshot_answer snapshot_read_answer(struct span packed);

#endif
