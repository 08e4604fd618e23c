#include "farm/process/orphans.h"

#include <signal.h>
#include <unistd.h>

#include "common/base/process.h"
#include "common/protocol/worker_channel.h"
#include "farm/process/env_source.h"

/* Orphans arrive only as their parents finish dying, which takes a large process a while. */
#define WATCH_MS 30000
#define BIRTH_PRECISION_MS 20

struct search {
    const struct server *server;
    mono_ms born_after;
};

void orphans_expect(struct orphans *orphans, mono_ms started_at, mono_ms now)
{
    if (now >= orphans->expected_until || started_at < orphans->born_after)
        orphans->born_after = started_at;
    orphans->expected_until = now + WATCH_MS;
}

/* The farm's other children are templates, the guardians of clones and those that have outlived
 * their template, daemons that an import started, and whatever it had before it was executed. */
static void kill_if_orphan(pid_t pid, void *context)
{
    const struct search *search = context;

    if (env_sources_find_template(search->server, pid))
        return;
    if (getsid(pid) != getsid(0) && !process_is_named(pid, GUARDIAN_NAME) &&
        process_birth(pid) >= search->born_after)
        kill(pid, SIGKILL);
}

void orphans_sweep(const struct orphans *orphans, const struct server *server, mono_ms now)
{
    struct search search = {server, orphans->born_after - BIRTH_PRECISION_MS};

    if (now < orphans->expected_until)
        process_each_child(getpid(), kill_if_orphan, &search);
}
