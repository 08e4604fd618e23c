#include "farm/loop/context.h"

#include <unistd.h>

struct event *loop_event_new(struct server *server, int fd, short what, event_callback_fn callback,
                             void *context)
{
    struct event *event =
        event_new(server->base, fd, (short)(what | EV_PERSIST), callback, context);
    INVARIANT(event);
    return event;
}

void loop_event_watch(struct event *event, bool wanted)
{
    if (!event || wanted == (event_pending(event, EV_READ | EV_WRITE | EV_SIGNAL, NULL) != 0))
        return;
    if (wanted)
        event_add(event, NULL);
    else
        event_del(event);
}

void loop_event_free(struct event **event)
{
    if (*event)
        event_free(*event);
    *event = NULL;
}

void loop_event_close(struct event **event)
{
    int fd = *event ? event_get_fd(*event) : -1;
    loop_event_free(event);
    if (fd >= 0)
        close(fd);
}
