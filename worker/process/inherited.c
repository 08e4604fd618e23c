/* Makes a fork of the trainer into what an executed template is from its start. */
#include "worker/inherited.h"

#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#include "common/base/process.h"
#include "worker/descriptors.h"
#include "worker/worker.h"

int host_descriptor_shift;
struct inheritance inheritance;

static bool numbers_are_free(void)
{
    for (int fd = CHANNEL_FD; fd <= SHARED_DATA_FD; fd++) {
        if (fcntl(fd, F_GETFD) >= 0)
            return false;
    }
    return true;
}

static bool move_descriptor(int from, int to)
{
    return dup2(from, to) == to && close(from) == 0;
}

bool worker_begin_inherited(bool reseeds, int channel, int lifeline, int arena, int output)
{
    while (!numbers_are_free())
        host_descriptor_shift++;
    if (!move_descriptor(channel, CHANNEL_FD) || !move_descriptor(lifeline, LIFELINE_FD) ||
        !move_descriptor(arena, ARENA_FD) ||
        !process_place_descriptors((const int[]){-1, output, output}, 3) ||
        dup2(STDIN_FILENO, SHARED_DATA_FD) < 0 || !process_tie_to_lifeline(LIFELINE_FD, getpid()))
        return false;
    if (output > STDERR_FILENO)
        close(output);
    inheritance.from_trainer = true;
    inheritance.keeps_generators = !reseeds;
    setenv(ROLE_VARIABLE, "template", 1);
    return worker_begin();
}
