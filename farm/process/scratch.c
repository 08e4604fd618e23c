#include "farm/process/scratch.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/random.h"
#include "farm/process/cleaner.h"

/* After this the farm ends, and the cleaner carries on alone. */
#define REMOVAL_WAIT_MS 2000

struct scratch {
    struct buffer root;
    struct buffer pattern; /* Matches the roots of all farms of this host. */
    int lock;
    int cleaner;
    struct buffer unsent; /* Names, each of ID_LENGTH. */
};

/* The host is in the name because a folder's lock is not seen by other hosts that share it. */
static void name_root(struct scratch *scratch, const char *parent)
{
    char host[HOST_NAME_MAX + 1] = "";

    gethostname(host, HOST_NAME_MAX);
    buffer_printf(&scratch->root, "%s/envfarm-%08x-", parent[1] ? parent : "",
                  (unsigned)span_hash(span_of_text(host), 0));
    for (size_t i = 0; i < scratch->root.size; i++) {
        char letter = (char)scratch->root.data[i];
        buffer_printf(&scratch->pattern, "%s%c", strchr("*?[\\", letter) ? "\\" : "", letter);
    }
    buffer_printf(&scratch->root, "XXXXXX");
    buffer_printf(&scratch->pattern, "??????");
    buffer_text(&scratch->root);
    INVARIANT(!scratch->root.failed);
}

static bool start_cleaner(struct scratch *scratch)
{
    scratch->cleaner =
        cleaner_start(scratch_root(scratch), scratch->lock, buffer_text(&scratch->pattern));
    return scratch->cleaner >= 0;
}

/* The folder of the leases cannot be listed. So a worker that may list folders above it still does
 * not learn the names of the others. */
static bool make_root(struct scratch *scratch)
{
    if (!mkdtemp((char *)scratch->root.data))
        return false;
    scratch->lock = open(scratch_root(scratch), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return scratch->lock >= 0 && start_cleaner(scratch) && flock(scratch->lock, LOCK_EX) == 0 &&
           mkdirat(scratch->lock, LEASES_FOLDER, S_IWUSR | S_IXUSR) == 0;
}

enum farm_status scratch_open(struct scratch **out, struct farm_error *err)
{
    struct scratch *scratch = *out = must_allocate(1, sizeof *scratch);
    const char *given = getenv("TMPDIR");
    char parent[PATH_MAX];

    scratch->lock = scratch->cleaner = -1;
    given = given && *given ? given : "/tmp";
    if (realpath(given, parent)) {
        name_root(scratch, parent);
        if (make_root(scratch))
            return FARM_OK;
    }
    return farm_fail(err, FARM_ESYSTEM,
                     "cannot make scratch folders in %s: %s; set TMPDIR to another folder", given,
                     error_text(errno));
}

void scratch_free(struct scratch *scratch)
{
    if (!scratch)
        return;
    if (scratch->cleaner >= 0) {
        struct pollfd ended = {.fd = scratch->cleaner, .events = POLLIN};
        shutdown(scratch->cleaner, SHUT_WR);
        while (poll(&ended, 1, REMOVAL_WAIT_MS) < 0 && errno == EINTR)
            continue;
        close(scratch->cleaner);
    }
    if (scratch->lock >= 0)
        close(scratch->lock);
    buffer_free(&scratch->root);
    buffer_free(&scratch->pattern);
    buffer_free(&scratch->unsent);
    free(scratch);
}

const char *scratch_root(const struct scratch *scratch)
{
    return (const char *)scratch->root.data;
}

void scratch_choose(const struct scratch *scratch, struct id *name, struct buffer *path)
{
    random_id(name);
    buffer_printf(path, "%s/" LEASES_FOLDER "/%s", scratch_root(scratch), name->text);
}

void scratch_remove(struct scratch *scratch, const struct id *name)
{
    buffer_append(&scratch->unsent, name->text, ID_LENGTH);
    scratch_sweep(scratch);
}

/* The cleaner sends nothing, so its socket is readable only once it has ended. */
void scratch_sweep(struct scratch *scratch)
{
    if (poll(&(struct pollfd){.fd = scratch->cleaner, .events = POLLIN}, 1, 0) > 0) {
        close(scratch->cleaner);
        scratch->cleaner = -1;
    }
    if (scratch->cleaner < 0 && !start_cleaner(scratch))
        return;
    while (scratch->unsent.size &&
           send(scratch->cleaner, scratch->unsent.data + scratch->unsent.size - ID_LENGTH,
                ID_LENGTH, MSG_DONTWAIT | MSG_NOSIGNAL) == ID_LENGTH)
        scratch->unsent.size -= ID_LENGTH;
}
