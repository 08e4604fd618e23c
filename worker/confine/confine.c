#include "worker/confine/confine.h"

#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <linux/capability.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/base/error.h"
#include "common/protocol/mailbox.h"
#include "worker/confine/landlock.h"
#include "worker/confine/paths.h"
#include "worker/confine/socket_filter.h"

/* What the worker's own loop needs before it can make an env and report a failure. */
#define LEAST_FREE_MEMORY ((size_t)32 << 20)

static struct {
    bool wants_paths;
    struct buffer paths; /* The template's rules. */
    char *scratch;
    bool denies_network;
    int bell_socket;
} state = {.bell_socket = -1};

static _Noreturn void give_up(const char *action)
{
    dprintf(STDERR_FILENO, "cannot confine the worker: cannot %s: %s\n", action, error_text(errno));
    _exit(1);
}

static void keep_scratch(const char *path)
{
    state.scratch = strdup(path);
    INVARIANT(state.scratch);
}

/* In an executed worker the variable is the bell's socket, a letter that says whether the
 * network is denied, and the scratch folder. */
void confine_begin(bool is_template)
{
    const char *value = getenv(CONFINE_VARIABLE);
    char *letter;

    if (!value)
        return;
    state.wants_paths = is_template;
    if (is_template) {
        paths_add_system(&state.paths);
    } else {
        state.bell_socket = (int)strtol(value, &letter, 10);
        INVARIANT(*letter);
        state.denies_network = *letter == 'y';
        keep_scratch(letter + 1);
        fcntl(state.bell_socket, F_SETFD, FD_CLOEXEC);
    }
    unsetenv(CONFINE_VARIABLE);
}

void confine_prepare_exec(void)
{
    struct buffer value = {0};

    if (!state.scratch)
        return;
    buffer_printf(&value, "%d%c%s", state.bell_socket, state.denies_network ? 'y' : 'n',
                  state.scratch);
    setenv(CONFINE_VARIABLE, buffer_text(&value), 1);
    buffer_free(&value);
    fcntl(state.bell_socket, F_SETFD, 0);
}

bool confine_wants_paths(void)
{
    return state.wants_paths;
}

void confine_allow(const char *path, enum path_rule rule)
{
    if (state.wants_paths)
        paths_add(&state.paths, path, rule);
}

static int allow_library(struct dl_phdr_info *library, size_t size, void *context)
{
    (void)size, (void)context;
    confine_allow(library->dlpi_name, PATH_READ);
    return 0;
}

void confine_allow_loaded(const char *program)
{
    confine_allow(program, PATH_READ);
    dl_iterate_phdr(allow_library, NULL);
}

static void add_farms_paths(size_t size, int progress_fd)
{
    uint8_t *room = buffer_extend(&state.paths, size);

    if (!room || pread(progress_fd, room, size, OUTBOX_OFFSET) != (ssize_t)size)
        give_up("read the farm's rules");
}

static void make_scratch(void)
{
    static const char *const variables[] = {"HOME", "PWD", "TMPDIR"};
    struct span rest = buffer_span(&state.paths);

    for (struct path_entry entry; paths_next(&rest, &entry);) {
        if (entry.rule == PATH_SCRATCH)
            keep_scratch(entry.path);
    }
    INVARIANT(state.scratch);
    if (mkdir(state.scratch, S_IRWXU) != 0)
        give_up("make its scratch folder");
    for (size_t i = 0; i < sizeof variables / sizeof *variables; i++)
        setenv(variables[i], state.scratch, 1);
}

/* Without this socket the worker offers no mailbox, and its steps go through the farm. */
static void connect_to_bell(int arena_fd)
{
    struct trainer_page *page = trainer_page_map(arena_fd);

    if (!page)
        return;
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (connect(fd, (struct sockaddr *)&page->bell, page->bell_size) == 0)
        state.bell_socket = fd;
    else if (fd >= 0)
        close(fd);
    munmap(page, TRAINER_PAGE_SIZE);
}

/* RLIMIT_AS would count libraries and reserved address space, which can be several times what an
 * env uses. */
static void limit_memory(uint64_t bytes)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_DATA, &limit) != 0)
        give_up("read its memory limit");
    limit.rlim_cur = limit.rlim_max = size_min(bytes, limit.rlim_cur);
    if (setrlimit(RLIMIT_DATA, &limit) != 0)
        give_up("limit its memory");

    void *trial =
        mmap(NULL, LEAST_FREE_MEMORY, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (trial == MAP_FAILED) {
        dprintf(STDERR_FILENO,
                "the env's imports leave no room under the memory limit of %zu MiB; raise "
                "--memory-limit\n",
                (size_t)(limit.rlim_cur >> 20));
        _exit(1);
    }
    munmap(trial, LEAST_FREE_MEMORY);
}

/* A worker of root's could otherwise raise its memory limit, or set the clock. */
static void drop_privileges(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};

    if (prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) != 0 || syscall(SYS_capset, &header, none) != 0)
        give_up("drop its privileges");
}

void confine_apply(const struct confinement_request *request, int progress_fd, int arena_fd)
{
    int abi = request->landlock_abi;

    if (!abi)
        return;
    state.wants_paths = false;
    state.denies_network = !request->network;
    add_farms_paths(request->paths_size, progress_fd);
    paths_add_own_process(&state.paths);
    make_scratch();
    connect_to_bell(arena_fd);
    drop_privileges();
    if (state.paths.failed || !landlock_restrict(abi, buffer_span(&state.paths), request->network))
        give_up("apply Landlock");
    if (!request->network && !socket_filter_install(landlock_covers_unix_sockets(abi)))
        give_up("apply a seccomp filter");
    if (request->memory)
        limit_memory(request->memory);
    buffer_free(&state.paths);
}

void confine_enter_scratch(void)
{
    if (state.scratch && chdir(state.scratch) != 0)
        give_up("enter its scratch folder");
}

bool worker_is_confined(void)
{
    return state.scratch != NULL;
}

bool confine_allows_network(void)
{
    return !state.denies_network;
}

const char *confine_scratch(void)
{
    return state.scratch;
}

int confine_take_bell_socket(void)
{
    int fd = state.bell_socket;

    state.bell_socket = -1;
    return fd;
}
