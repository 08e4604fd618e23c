/* A batch in terms of packed values. The public C calls and the Python extension are both written
 * on this; a single lease is a batch of one.
 *
 * Stage an operation for some envs, submit them together, then collect. Each env has one operation
 * at a time. Everything is resumable: after FARM_ETIMEOUT or FARM_EINTERRUPTED, collect again, or
 * drain, or release. */
#ifndef FARMER_BATCH_BATCH_H
#define FARMER_BATCH_BATCH_H

#include "common/protocol/rpc.h"
#include "common/protocol/space.h"
#include "common/protocol/transition.h"

struct task;

struct batch_request {
    const char *env; /* CODE_ENV_NAME with `codes`. */
    size_t count;
    double timeout;
    /* A lone lease: it has no autoreset unless asked, may be stepped past an episode's end, ends at
     * a fault, and its errors name no index. */
    bool single;
    /* Each env is a shard, and the caller reads results as such. It needs the option vector_env. */
    bool shards;
    /* env_kwargs        a JSON object
     * envs_per_worker   a count, or "auto"
     * autoreset         "next_step" (the default), "same_step" or "disabled"
     * on_fault          "truncate" (the default), "raise" or "replay"
     * snapshots         a truth value
     * replay_limit, checkpoint_steps, compare_infos
     * fault_on          "module.Class" names, parted by commas
     * step_timeout, reset_timeout, construct_timeout
     * recycle_episodes, recycle_steps, recycle_memory
     * spares            a count
     * reuse             a truth value */
    const struct farmer_option *options;
    struct span kwargs;       /* A packed map, in the place of env_kwargs. Or empty. */
    const struct span *codes; /* A pickled factory for each env. Or NULL. */
    /* NULL, or the random name of data that the codes share, as docs/protocol.md describes. The
     * data is the sealed file `shared_data_fd`, which the batch maps, so the caller may close it.
     */
    const char *shared_data_name;
    int shared_data_fd;
    struct project *project; /* What the codes run in, or NULL. The batch retains it. */
};

/* Returns with every env built. If a constructor raised (FARM_EBUILD) and `details` is not NULL, it
 * gets the host's packed details. */
FARM_MUST_CHECK enum farm_status batch_open(struct farmer *farmer,
                                            const struct batch_request *request,
                                            struct farmer_batch **out, struct buffer *details,
                                            struct farm_error *err);
/* The first half of batch_open(), which does not block. `observer` is NULL, or a task of the
 * farmer's loop that is woken whenever a collect with a timeout of 0 may have become able to
 * succeed. */
FARM_MUST_CHECK enum farm_status batch_begin(struct farmer *farmer,
                                             const struct batch_request *request,
                                             struct task *observer, struct farmer_batch **out,
                                             struct farm_error *err);
/* The second half. After any failure but FARM_ETIMEOUT or FARM_EINTERRUPTED, release the batch. */
FARM_MUST_CHECK enum farm_status batch_collect_open(struct farmer_batch *batch, double timeout,
                                                    struct farm_error *err);
/* The packed description of an env, as its host made it. Without `codes`, all have equal spaces.
 * Like the results below, it may be read only while the env has no operation pending. */
struct span batch_description(const struct farmer_batch *batch, size_t index);
/* Of a batch of shards: one shard's rows, and the batched space of its observations. */
size_t batch_shard_rows(const struct farmer_batch *batch, size_t index);
const struct farmer_space *batch_shard_observations(const struct farmer_batch *batch, size_t index);

/* Gives the buffer to which the caller appends the one packed argument of `op`:
 *   OP_STEP   the action
 *   OP_RESET  [seed, options]
 *   OP_CALL   [verb, name, args, kwargs]
 *   OP_RESTORE   [the bytes of batch_snapshot(), a seed or nil]. Its result is a reset's.
 * NULL if the index is out of range, is staged already or has an operation that has not been
 * collected, or if the batch cannot be used. Then all that was staged is dropped. */
struct buffer *batch_stage(struct farmer_batch *batch, size_t index, enum op op,
                           struct farm_error *err);
/* Drops all that is staged. */
void batch_unstage(struct farmer_batch *batch);

enum batch_pace {
    BATCH_LOCK_STEP,  /* One request for each farm. */
    BATCH_FIRST_READY /* One for each worker, so that none waits for another. */
};

/* Checks all that is staged, then sends all of it, or drops all of it. Does not block. */
FARM_MUST_CHECK enum farm_status batch_submit(struct farmer_batch *batch, enum batch_pace pace,
                                              struct farm_error *err);
/* Operations submitted and not yet collected. */
size_t batch_pending(const struct farmer_batch *batch);

/* Whether batch_collect_all(), or batch_collect_open() while it is opening, would return at once.
 */
bool batch_is_ready(struct farmer_batch *batch);
/* Waits for, and collects, every pending operation. If any failed, returns the failure of the
 * lowest index. */
FARM_MUST_CHECK enum farm_status batch_collect_all(struct farmer_batch *batch, double timeout,
                                                   struct farm_error *err);
/* Collects the `count` that finish first, and writes their indices. A failed one is collected
 * alone, and its failure returned. */
FARM_MUST_CHECK enum farm_status batch_collect_first(struct farmer_batch *batch, size_t *indices,
                                                     size_t count, double timeout,
                                                     struct farm_error *err);
/* Waits for these envs, whatever becomes of the others, and collects them. If any failed, the first
 * of those in `indices` is collected alone, and its failure returned. FARM_EINVAL, with nothing
 * collected, if there are none, or if one is named twice or has nothing pending. */
FARM_MUST_CHECK enum farm_status batch_collect_chosen(struct farmer_batch *batch,
                                                      const size_t *indices, size_t count,
                                                      double timeout, struct farm_error *err);
/* Waits for every pending operation and drops its result or failure. */
FARM_MUST_CHECK enum farm_status batch_drain(struct farmer_batch *batch, struct farm_error *err);
/* Makes the envs that the latest collect or drain took pending and done again, in the same order
 * and ahead of any others, so that the next collect gives the same results or failure. It does
 * nothing if that call took none, or if anything has been staged since. */
void batch_undo_collect(struct farmer_batch *batch);

/* An env's latest transition, which stands until its next reset or step is submitted and succeeds.
 * NULL before the first. After a fault, its info holds "fault", and the episode's statistics if the
 * env records them (with "same_step", those are in final_info). */
const struct transition *batch_transition(const struct farmer_batch *batch, size_t index);
/* Appends the snapshot of an env that has no operation pending. It asks no farm. */
FARM_MUST_CHECK enum farm_status batch_snapshot(const struct farmer_batch *batch, size_t index,
                                                struct buffer *out, struct farm_error *err);
/* FARM_EINVAL, with the reason, unless the bytes are a whole snapshot. */
FARM_MUST_CHECK enum farm_status batch_check_snapshot(struct span bytes, struct farm_error *err);
/* The packed value that an env's latest OP_CALL gave. */
struct span batch_value(const struct farmer_batch *batch, size_t index);
/* Of the failure that a collect has just returned: the env, and the host's packed details, if any.
 * False if it was not the failure of one env. */
bool batch_failure(const struct farmer_batch *batch, size_t *index, struct span *details);

#endif
