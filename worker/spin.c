#include "worker/spin.h"

#include <poll.h>
#include <sched.h>
#include <stdbool.h>

#include "common/base/clock.h"

#define LONGEST_SPIN_US 400
#define REST_FACTOR 32

void spin_until_readable(struct spin *spin, int fd)
{
    uint64_t began = clock_us();
    uint64_t spent = 0;

    if (began < spin->rest_until_us)
        return;
    for (bool readable = false; !readable && spent < LONGEST_SPIN_US; spent = clock_us() - began) {
        sched_yield();
        readable = poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, 0) != 0;
    }
    if (spent >= LONGEST_SPIN_US)
        spin->rest_until_us = began + REST_FACTOR * spent;
}
