#include "farmer/lease/free_cores.h"

#include <fcntl.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "common/base/buffer.h"
#include "common/config/units.h"

#define WINDOW_US 25000
/* A longer one held other work, such as a gradient update, and says little about the steps. */
#define LONGEST_WINDOW_US (8 * (uint64_t)WINDOW_US)
/* A trainer that has waited for a core for more than this share of its own running time has been
 * sharing it with some other program. */
#define TOLERATED_WAIT 0.5
/* This much of a core in the trainer's other threads means that they need one. */
#define LEAST_USE 0.2
#define MOST_DOUBTS 6

void free_cores_init(struct free_cores *cores)
{
    const char *setting = getenv("ENVFARM_POLLING");
    bool allowed = true;

    if (setting && *setting && units_parse_bool(setting, &allowed, NULL) != FARM_OK)
        allowed = false;
    *cores = (struct free_cores){.disabled = !allowed};
}

static uint64_t read_clock(clockid_t clock)
{
    struct timespec time = {0};

    clock_gettime(clock, &time);
    return (uint64_t)time.tv_sec * 1000000 + (uint64_t)time.tv_nsec / 1000;
}

/* The file has the nanoseconds that the thread has run, and then those that it has waited to. */
static uint64_t read_time_waited(void)
{
    int fd = open("/proc/thread-self/schedstat", O_RDONLY | O_CLOEXEC);
    char text[96] = "";
    char *rest;

    if (fd < 0)
        return 0;
    (void)!read(fd, text, sizeof text - 1);
    close(fd);
    (void)!strtoull(text, &rest, 10);
    return strtoull(rest, NULL, 10) / 1000;
}

static struct cpu_use measure(const struct free_cores *cores, uint64_t now)
{
    return (struct cpu_use){.thread = pthread_self(),
                            .at = now,
                            .thread_ran = read_clock(CLOCK_THREAD_CPUTIME_ID),
                            .thread_waited = read_time_waited(),
                            .yielded = cores->yielded,
                            .process_ran = read_clock(CLOCK_PROCESS_CPUTIME_ID)};
}

static unsigned cores_of_other_threads(const struct cpu_use *from, const struct cpu_use *to)
{
    double ran =
        (double)(to->process_ran - from->process_ran) - (double)(to->thread_ran - from->thread_ran);
    double cores = ran / (double)(to->at - from->at);

    return cores > 0 ? (unsigned)(cores + 1 - LEAST_USE) : 0;
}

/* Polling hides the need of another program that has been crowded onto the trainer's core. Each
 * time that this seems so, the workers sleep for twice as long. */
static void judge_waiting(struct free_cores *cores, const struct cpu_use *now)
{
    double waited = (double)(now->thread_waited - cores->last.thread_waited) -
                    (double)(now->yielded - cores->last.yielded);
    double ran = (double)(now->thread_ran - cores->last.thread_ran);

    if (!cores->count)
        return;
    if (waited <= TOLERATED_WAIT * ran) {
        cores->doubts = 0;
        return;
    }
    cores->rest_until = now->at + ((uint64_t)WINDOW_US << cores->doubts);
    cores->doubts += cores->doubts < MOST_DOUBTS;
}

unsigned free_cores_count(struct free_cores *cores, unsigned cpus, uint64_t now_us)
{
    if (cores->disabled || now_us < cores->last.at + WINDOW_US)
        return cores->count;
    struct cpu_use now = measure(cores, now_us);
    unsigned taken = cpus; /* Steps that come from several threads leave no turn to poll through. */

    if (now_us > cores->last.at + LONGEST_WINDOW_US) {
        cores->last = now;
        return cores->count;
    }
    if (pthread_equal(cores->last.thread, now.thread)) {
        judge_waiting(cores, &now);
        taken = 1 + cores_of_other_threads(&cores->last, &now);
    }
    cores->count = now_us < cores->rest_until || taken > cpus ? 0 : cpus - taken;
    cores->last = now;
    return cores->count;
}
