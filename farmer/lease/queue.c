#include "farmer/lease/queue.h"

#include "farmer/net/context.h"

/* Slots often come free together, and this many of them can go to this farmer in one round trip. */
#define MOST_ASKING 32

struct acquisition_queue {
    struct list link;
    size_t count;
    size_t asking;
    struct list waiting;
    char env[];
};

static struct acquisition_queue *queue_for(struct farmer *farmer, const char *env, size_t count)
{
    list_each (node, &farmer->acquisition_queues) {
        struct acquisition_queue *known = list_item(node, struct acquisition_queue, link);
        if (known->count == count && strcmp(known->env, env) == 0)
            return known;
    }
    struct acquisition_queue *queue = calloc(1, sizeof *queue + strlen(env) + 1);
    if (!queue)
        return NULL;
    queue->count = count;
    memcpy(queue->env, env, strlen(env) + 1);
    list_init(&queue->waiting);
    list_append(&farmer->acquisition_queues, &queue->link);
    return queue;
}

void queue_join(struct queue_place *place, struct farmer *farmer, const char *env, size_t count,
                struct task *task)
{
    struct acquisition_queue *queue = queue_for(farmer, env, count);

    *place = (struct queue_place){.queue = queue, .task = task};
    list_init(&place->link);
    if (queue && queue->asking < MOST_ASKING)
        queue->asking++;
    else if (queue)
        list_append(&queue->waiting, &place->link);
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
