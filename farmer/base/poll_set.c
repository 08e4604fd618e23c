#include "farmer/base/poll_set.h"

#define LONGEST_WAIT_MS 60000

static size_t count_of(const struct poll_set *watch)
{
    return watch->entries.size / sizeof(struct pollfd);
}

void watch_begin(struct poll_set *watch, mono_ms wake_at)
{
    buffer_clear(&watch->entries);
    watch->wake_at = wake_at;
}

size_t watch_add(struct poll_set *watch, int fd, short events)
{
    size_t place = count_of(watch);
    buffer_append(&watch->entries, &(struct pollfd){.fd = fd, .events = events},
                  sizeof(struct pollfd));
    return place;
}

bool watch_wait(struct poll_set *watch)
{
    mono_ms wait = clock_min(watch->wake_at - clock_now(), LONGEST_WAIT_MS);
    return poll((struct pollfd *)watch->entries.data, count_of(watch), wait > 0 ? (int)wait : 0) >=
           0;
}

short watch_events(const struct poll_set *watch, size_t place)
{
    if (place >= count_of(watch))
        return 0;
    return ((const struct pollfd *)watch->entries.data)[place].revents;
}

void watch_free(struct poll_set *watch)
{
    buffer_free(&watch->entries);
}
