#include "farmer/base/poll_set.h"

#define LONGEST_WAIT_MS 60000

static size_t count_of(const struct watch *watch)
{
    return watch->entries.size / sizeof(struct pollfd);
}

void watch_begin(struct watch *watch, mono_ms wake_at)
{
    buffer_clear(&watch->entries);
    watch->wake_at = wake_at;
}

size_t watch_add(struct watch *watch, int fd, short events)
{
    size_t place = count_of(watch);
    buffer_append(&watch->entries, &(struct pollfd){.fd = fd, .events = events},
                  sizeof(struct pollfd));
    return place;
}

bool watch_wait(struct watch *watch)
{
    mono_ms wait = clock_min(watch->wake_at - clock_now(), LONGEST_WAIT_MS);
    return poll((struct pollfd *)watch->entries.data, count_of(watch), wait > 0 ? (int)wait : 0) >=
           0;
}

short watch_events(const struct watch *watch, size_t place)
{
    if (place >= count_of(watch))
        return 0;
    return ((const struct pollfd *)watch->entries.data)[place].revents;
}

void watch_free(struct watch *watch)
{
    buffer_free(&watch->entries);
}
