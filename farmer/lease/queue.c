#include "farmer/lease/queue.h"

#include "farmer/net/context.h"

/* Slots often come free together, and this many of them can go to this farmer in one round trip. */
#define MOST_ASKING 32

struct acquisition_queue {
    struct list link;
    struct farmer *farmer;
    size_t count;
    bool is_late;
    size_t asking;
    struct list waiting;
    char env[];
};

static struct acquisition_queue *queue_for(struct farmer *farmer, const char *env, size_t count,
                                           bool is_late)
{
    list_each (node, &farmer->acquisition_queues) {
        struct acquisition_queue *known = list_item(node, struct acquisition_queue, link);
        if (known->count == count && known->is_late == is_late && strcmp(known->env, env) == 0)
            return known;
    }
    struct acquisition_queue *queue = calloc(1, sizeof *queue + strlen(env) + 1);
    if (!queue)
        return NULL;
    queue->farmer = farmer;
    queue->count = count;
    queue->is_late = is_late;
    memcpy(queue->env, env, strlen(env) + 1);
    list_init(&queue->waiting);
    list_append(&farmer->acquisition_queues, &queue->link);
    return queue;
}

static void join(struct queue_place *place, struct acquisition_queue *queue, struct task *task)
{
    *place = (struct queue_place){.queue = queue, .task = task};
    list_init(&place->link);
    if (queue && queue->asking < MOST_ASKING)
        queue->asking++;
    else if (queue)
        list_append(&queue->waiting, &place->link);
}

void queue_join(struct queue_place *place, struct farmer *farmer, const char *env, size_t count,
                struct task *task)
{
    join(place, queue_for(farmer, env, count, false), task);
}

void queue_mark_late(struct queue_place *place)
{
    const struct acquisition_queue *first = place->queue;

    list_remove(&place->link);
    join(place, queue_for(first->farmer, first->env, first->count, true), place->task);
}

bool queue_is_late(const struct queue_place *place)
{
    return place->queue && place->queue->is_late;
}

struct queue_place *queue_dismiss_next(const struct queue_place *place)
{
    struct list *node = list_shift(&place->queue->waiting);

    if (!node)
        return NULL;
    struct queue_place *next = list_item(node, struct queue_place, link);
    next->queue = NULL;
    task_wake(next->task);
    return next;
}

void queue_leave(struct queue_place *place)
{
    struct acquisition_queue *queue = place->queue;

    if (!queue)
        return;
    if (queue_is_waiting(place)) {
        list_remove(&place->link);
    } else if (!list_is_empty(&queue->waiting)) {
        task_wake(list_item(list_shift(&queue->waiting), struct queue_place, link)->task);
    } else if (!--queue->asking) {
        list_remove(&queue->link);
        free(queue);
    }
    place->queue = NULL;
}
