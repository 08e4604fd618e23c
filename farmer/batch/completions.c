#include "farmer/batch/completions.h"

#include <errno.h>
#include <sys/eventfd.h>

#include "farmer/base/descriptor.h"
#include "farmer/batch/operations.h"
#include "farmer/net/context.h"

/* Another thread can close the farmer, or take a turn at its loop and leave a timer behind. Neither
 * makes the descriptor readable. */
#define LONGEST_SLEEP_MS 100

struct completions {
    struct farmer *farmer;
    int epoll; /* Holds the loop's descriptor and the bell. */
    /* An eventfd for what finishes in a call that is not this queue's. The loop's own bell will not
     * do, because a thread that is polling the loop would take the ring. */
    int bell;
    size_t adopted; /* Each such batch calls completions_free() too. */

    /* The loop's lock guards the rest. */
    struct list waiting, finished;
    bool is_armed; /* The next batch to finish rings the bell. */
    bool has_rung;
};

static struct farmer_batch *batch_at(struct list *node)
{
    return list_item(node, struct farmer_batch, watch.link);
}

static bool add_readable(int epoll, int fd)
{
    return epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN}) == 0;
}

static enum farm_status open_descriptors(struct completions *completions, struct farm_error *err)
{
    enum farm_status status = farmer_check_usable(completions->farmer, err);

    if (status != FARM_OK)
        return status;
    if ((completions->epoll = descriptor_epoll()) < 0 ||
        (completions->bell = descriptor_eventfd()) < 0 ||
        !add_readable(completions->epoll, completions->bell) ||
        !add_readable(completions->epoll, loop_fd(&completions->farmer->loop)))
        return farm_fail(err, FARM_ESYSTEM, "cannot make a descriptor: %s", error_text(errno));
    return FARM_OK;
}

enum farm_status completions_new(struct farmer *farmer, struct completions **out,
                                 struct farm_error *err)
{
    enum farm_status status = farmer_check_usable(farmer, err);
    struct completions *completions = status == FARM_OK ? malloc(sizeof *completions) : NULL;

    *out = NULL;
    if (!completions)
        return status == FARM_OK ? farm_out_of_memory(err) : status;
    *completions =
        (struct completions){.farmer = farmer, .epoll = -1, .bell = -1, .is_armed = true};
    list_init(&completions->waiting);
    list_init(&completions->finished);
    farmer_retain(farmer);

    loop_lock(&farmer->loop); /* Otherwise another thread could close the loop's descriptor. */
    farmer->loop.outside_drivers++;
    status = open_descriptors(completions, err);
    loop_unlock(&farmer->loop);
    if (status == FARM_OK)
        *out = completions;
    else
        completions_free(completions);
    return status;
}

void completions_free(struct completions *completions)
{
    /* In a forked child the lock may be held, and the descriptors' numbers used again. */
    if (!completions || farmer_is_inherited(completions->farmer))
        return;
    if (completions->adopted) {
        completions->adopted--;
        return;
    }
    struct loop *loop = &completions->farmer->loop;

    loop_lock(loop);
    list_each (node, &completions->waiting)
        completions_forget(batch_at(node));
    list_each (node, &completions->finished)
        completions_forget(batch_at(node));
    loop->outside_drivers--;
    loop_unlock(loop);
    descriptor_close(&completions->epoll);
    descriptor_close(&completions->bell);
    farmer_drop(completions->farmer);
    free(completions);
}

int completions_fd(const struct completions *completions)
{
    return completions->epoll;
}

static void finish(struct farmer_batch *batch)
{
    struct completions *completions = batch->watch.completions;

    list_remove(&batch->watch.link);
    list_append(&completions->finished, &batch->watch.link);
    if (!completions->is_armed)
        return;
    completions->is_armed = false;
    completions->has_rung = true;
    eventfd_write(completions->bell, 1);
}

static void check_batch(struct task *task, mono_ms now)
{
    struct farmer_batch *batch = list_item(task, struct farmer_batch, watch.task);
    (void)now;

    if (batch_can_collect(batch))
        finish(batch);
}

enum farm_status completions_watch(struct completions *completions, struct farmer_batch *batch,
                                   uint64_t tag, struct farm_error *err)
{
    struct loop *loop = &completions->farmer->loop;
    enum farm_status status = farmer_check_usable(batch->farmer, err);

    if (status != FARM_OK)
        return status;
    if (batch->farmer != completions->farmer)
        return farm_fail(err, FARM_EINVAL, "the env belongs to another farmer");
    loop_lock(loop);
    completions_forget(batch);
    batch->watch.completions = completions;
    batch->watch.tag = tag;
    task_init(&batch->watch.task, loop, check_batch);
    list_append(&completions->waiting, &batch->watch.link);
    batch->observer = &batch->watch.task;
    check_batch(&batch->watch.task, 0);
    loop_unlock(loop);
    return FARM_OK;
}

struct farmer *completions_farmer(const struct completions *completions)
{
    return completions->farmer;
}

void completions_adopt(struct completions *completions, struct farmer_batch *batch, uint64_t tag)
{
    completions->adopted++;
    batch->watch.adopter = completions;
    batch->watch.tag = tag;
}

bool completions_have_adopted(const struct farmer_batch *batch)
{
    return batch->watch.adopter != NULL;
}

enum farm_status completions_watch_adopted(struct farmer_batch *batch, struct farm_error *err)
{
    return completions_watch(batch->watch.adopter, batch, batch->watch.tag, err);
}

void completions_forget(struct farmer_batch *batch)
{
    if (!batch->watch.completions)
        return;
    batch->watch.completions = NULL;
    batch->observer = NULL;
    list_remove(&batch->watch.link);
    task_stop(&batch->watch.task);
}

/* What finishes from now until take_finished() is found there, and needs no bell. */
static void silence_bell(struct completions *completions)
{
    loop_lock(&completions->farmer->loop);
    if (completions->has_rung)
        eventfd_read(completions->bell, &(eventfd_t){0});
    completions->is_armed = completions->has_rung = false;
    loop_unlock(&completions->farmer->loop);
}

static size_t take_finished(struct completions *completions, uint64_t *tags, size_t most)
{
    size_t count = 0;

    while (completions->farmer->closed && !list_is_empty(&completions->waiting))
        finish(batch_at(completions->waiting.next));
    while (count < most && !list_is_empty(&completions->finished)) {
        struct farmer_batch *batch = batch_at(completions->finished.next);
        tags[count++] = batch->watch.tag;
        completions_forget(batch);
    }
    completions->is_armed = true;
    return count;
}

size_t completions_advance(struct completions *completions, uint64_t *tags, size_t most,
                           int *timeout)
{
    struct loop *loop = &completions->farmer->loop;

    *timeout = LONGEST_SLEEP_MS;
    if (farmer_is_inherited(completions->farmer))
        return 0;
    silence_bell(completions);
    loop_advance(loop);
    *timeout = loop_timeout_within(loop, LONGEST_SLEEP_MS);

    loop_lock(loop);
    size_t count = take_finished(completions, tags, most);
    if (!list_is_empty(&completions->finished))
        *timeout = 0;
    loop_unlock(loop);
    return count;
}
