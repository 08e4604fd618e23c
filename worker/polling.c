#include "worker/polling.h"

#include <poll.h>
#include <sched.h>

/* After a longer turn, the time to wake up is too small a share to be worth a core. */
#define LONGEST_TURN_US 2000
#define SLACK_US 100
#define YIELD_EVERY_US 20
#define LOOKS_PER_CLOCK_READ 128
/* A gap this long between two looks means that the core was given to something else. */
#define PREEMPTED_US 500
#define FIRST_REST_US 2000
#define LONGEST_REST_US 1000000
#define LONGEST_SOCKET_POLL_US 400
#define SOCKET_REST_FACTOR 32

/* A long pause, such as a gradient update, counts for little, so it does not stop the polling in
 * the steps that follow it. */
void polling_note_work(struct polling *polling, uint64_t now)
{
    if (!polling->idle_since)
        return;
    uint64_t turn = size_min(now - polling->idle_since, 2 * LONGEST_TURN_US);
    polling->turn_us = polling->turn_us ? (7 * polling->turn_us + turn) / 8 : turn;
}

void polling_note_idle(struct polling *polling, uint64_t now)
{
    polling->idle_since = now;
}

static _Atomic uint64_t *take_place(struct trainer_page *trainer, uint64_t now, uint64_t until)
{
    size_t count = size_min(trainer->free_cores, MOST_POLLERS);

    for (size_t i = 0; i < count; i++) {
        uint64_t held = trainer->polling_until[i];
        if (held <= now && atomic_compare_exchange_strong(&trainer->polling_until[i], &held, until))
            return &trainer->polling_until[i];
    }
    return NULL;
}

/* Each time that the core turns out to be wanted, the worker leaves it alone for twice as long. */
static void rest(struct polling *polling, uint64_t now)
{
    polling->rest_us = size_min(2 * polling->rest_us + FIRST_REST_US, LONGEST_REST_US);
    polling->rest_until = now + polling->rest_us;
}

static void poll_until(struct polling *polling, const struct trainer_page *trainer, uint64_t until,
                       bool (*has_work)(const void *context), const void *context)
{
    uint64_t now = clock_us();

    for (uint64_t yield_at = now; now < until && !has_work(context);) {
        uint64_t before = now;
        if (now >= yield_at) {
            if (sched_getcpu() == trainer->trainer_cpu)
                return;
            sched_yield();
            yield_at = now + YIELD_EVERY_US;
        }
        for (int i = 0; i < LOOKS_PER_CLOCK_READ && !has_work(context); i++)
            pause_processor();
        now = clock_us();
        /* While other workers are busy, it is they who have had the core. */
        if (now - before > PREEMPTED_US && has_work(context))
            rest(polling, now);
    }
    polling->rest_us -= size_min(polling->rest_us, polling->rest_us / 16 + 1);
}

void polling_await(struct polling *polling, struct trainer_page *trainer,
                   bool (*has_work)(const void *context), const void *context)
{
    uint64_t until = polling->idle_since + 2 * polling->turn_us + SLACK_US;
    uint64_t now = clock_us();

    if (now >= until || now < polling->rest_until || polling->turn_us > LONGEST_TURN_US ||
        !trainer_page_has_cores_to_spare(trainer) || sched_getcpu() == trainer->trainer_cpu)
        return;
    _Atomic uint64_t *place = take_place(trainer, now, until);
    if (!place)
        return;
    poll_until(polling, trainer, until, has_work, context);
    atomic_compare_exchange_strong(place, &until, 0);
}

void polling_await_socket(struct polling *polling, int fd)
{
    uint64_t began = clock_us();
    uint64_t spent = 0;

    if (began < polling->rest_until)
        return;
    for (bool readable = false; !readable && spent < LONGEST_SOCKET_POLL_US;
         spent = clock_us() - began) {
        sched_yield();
        readable = poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, 0) != 0;
    }
    if (spent >= LONGEST_SOCKET_POLL_US)
        polling->rest_until = began + SOCKET_REST_FACTOR * spent;
}
