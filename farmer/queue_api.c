/* The public calls for a program's own event loop. A queue is a completion queue by another name.
 */
#include "farmer/batch/c_results.h"
#include "farmer/batch/completions.h"
#include "farmer/batch_api.h"

enum farm_status farmer_queue_open(struct farmer *farmer, struct farmer_queue **out,
                                   struct farm_error *err)
{
    struct completions *completions;
    enum farm_status status = completions_new(farmer, &completions, err);

    *out = (struct farmer_queue *)completions;
    return status;
}

int farmer_queue_fd(const struct farmer_queue *queue)
{
    return completions_fd((const struct completions *)queue);
}

size_t farmer_queue_advance(struct farmer_queue *queue, uint64_t *tags, size_t most,
                            double *timeout)
{
    int milliseconds;
    size_t count = completions_advance((struct completions *)queue, tags, most, &milliseconds);

    *timeout = milliseconds / 1000.0;
    return count;
}

void farmer_queue_close(struct farmer_queue *queue)
{
    completions_free((struct completions *)queue);
}

static enum farm_status begin(struct farmer_queue *queue, uint64_t tag,
                              const struct batch_request *request, struct farmer_batch **out,
                              struct farm_error *err)
{
    struct completions *completions = (struct completions *)queue;
    enum farm_status status = batch_begin(completions_farmer(completions), request, NULL, out, err);

    if (status != FARM_OK)
        return status;
    completions_adopt(completions, *out, tag);
    status = completions_watch_adopted(*out, err);
    if (status != FARM_OK) {
        farmer_batch_release(*out);
        *out = NULL;
    }
    return status;
}

enum farm_status farmer_queue_acquire_batch(struct farmer_queue *queue, uint64_t tag,
                                            const char *env, size_t count, double timeout,
                                            const struct farmer_option *options,
                                            struct farmer_batch **out, struct farm_error *err)
{
    struct batch_request request = {
        .env = env, .count = count, .timeout = timeout, .options = options};
    return begin(queue, tag, &request, out, err);
}

enum farm_status farmer_queue_acquire(struct farmer_queue *queue, uint64_t tag, const char *env,
                                      double timeout, const struct farmer_option *options,
                                      struct farmer_lease **out, struct farm_error *err)
{
    struct batch_request request = {
        .env = env, .count = 1, .timeout = timeout, .single = true, .options = options};
    struct farmer_batch *batch;
    enum farm_status status = begin(queue, tag, &request, &batch, err);

    *out = (struct farmer_lease *)batch;
    return status;
}

enum farm_status farmer_batch_finish(struct farmer_batch *batch, struct farm_error *err)
{
    if (c_results_are_attached(batch))
        return api_collect(batch, 0, err);
    enum farm_status status = batch_collect_open(batch, 0, err);
    return status == FARM_OK ? c_results_attach(batch, err) : status;
}

enum farm_status farmer_finish(struct farmer_lease *lease, const struct farmer_result **out,
                               struct farm_error *err)
{
    return api_give_result(lease, farmer_batch_finish((struct farmer_batch *)lease, err), out);
}
