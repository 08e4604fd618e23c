/* One poll() for all that a thread is waiting on. Each part adds its descriptors and deadlines, the
 * thread waits, and each part looks at what happened. */
#ifndef FARMER_BASE_POLL_SET_H
#define FARMER_BASE_POLL_SET_H

#include <poll.h>

#include "common/base/buffer.h"
#include "common/base/clock.h"

#define NOT_WATCHED SIZE_MAX

/* All zeroes is empty. */
struct poll_set {
    struct buffer entries;
    mono_ms wake_at;
};

void watch_begin(struct poll_set *watch, mono_ms wake_at);
/* Returns the place to ask about afterwards. */
size_t watch_add(struct poll_set *watch, int fd, short events);
/* False if a signal ended the wait. */
bool watch_wait(struct poll_set *watch);
short watch_events(const struct poll_set *watch, size_t place);
void watch_free(struct poll_set *watch);

static inline void watch_until(struct poll_set *watch, mono_ms wake_at)
{
    watch->wake_at = clock_min(watch->wake_at, wake_at);
}

#endif
