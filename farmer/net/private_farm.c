#include "farmer/net/private_farm.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/random.h"
#include "common/base/text.h"
#include "common/protocol/mailbox.h"
#include "common/protocol/private_farm.h"
#include "farmer/base/descriptor.h"
#include "farmer/net/farm_table.h"
#include "farmer/net/heartbeat.h"
#include "farmer/net/private_launch.h"

#define EXPLANATION_WAIT_MS 500 /* For a farm whose connection has failed to end and say why. */
#define ORDERLY_STOP_MS 30000
#define HASTY_STOP_MS 2000
#define SLICE_MS 100
/* A farm that leaves this many stop requests in a row unanswered is frozen. They are counted, not
 * timed, so that a pause of this process is not held against the farm. */
#define MAX_UNANSWERED 30

struct private_farm {
    struct farmer *farmer;
    pid_t pid;
    atomic_bool aborted;
    atomic_bool answered; /* The farm has answered a stop request since this was cleared. */

    pthread_mutex_t lock; /* Guards the rest. */
    int lifeline;
    int arena;
    size_t arena_size;
    bool ended;
    struct buffer start_failure;
};

/* With the lock held. */
static void read_lifeline(struct private_farm *farm)
{
    char bytes[4096];
    ssize_t got = read(farm->lifeline, bytes, sizeof bytes);

    farm->ended = got <= 0;
    for (ssize_t i = 0; i < got; i++) {
        if (bytes[i] == PRIVATE_STOP_BYTE)
            farm->answered = true;
        else
            buffer_append(&farm->start_failure, &bytes[i], 1);
    }
}

/* True once the farm has ended. */
static bool await_end(struct private_farm *farm, mono_ms timeout)
{
    mono_ms deadline = clock_now() + timeout;

    pthread_mutex_lock(&farm->lock);
    for (mono_ms left = timeout; !farm->ended && left > 0; left = deadline - clock_now()) {
        if (poll(&(struct pollfd){.fd = farm->lifeline, .events = POLLIN}, 1, (int)left) > 0)
            read_lifeline(farm);
    }
    bool ended = farm->ended;
    pthread_mutex_unlock(&farm->lock);
    return ended;
}

enum farm_status private_farm_explain(struct private_farm *farm, enum farm_status status,
                                      struct farm_error *err)
{
    struct buffer text = {0};

    if (!await_end(farm, EXPLANATION_WAIT_MS))
        return status;
    text_append_safe(&text, buffer_span(&farm->start_failure));
    error_set(err, FARM_ECONFIG, "%s", text.size ? buffer_text(&text) : "its process has ended");
    buffer_free(&text);
    return FARM_ECONFIG;
}

static bool wants_haste(const struct private_farm *farm)
{
    const struct farmer *farmer = farm->farmer;
    return farm->aborted || (farmer->interrupt && farmer->interrupt(farmer->interrupt_context));
}

/* A farm that a signal has suspended can still close its envs once it runs again. */
static void resume_if_suspended(const struct private_farm *farm)
{
    siginfo_t child = {0};

    if (waitid(P_PID, (id_t)farm->pid, &child, WSTOPPED | WNOHANG | WNOWAIT) == 0 && child.si_pid)
        kill(farm->pid, SIGCONT);
}

/* Lets the farm close its envs, until it ends, its time is up or the caller wants haste. False if
 * the farm is frozen. */
static bool stop_in_order(struct private_farm *farm)
{
    mono_ms deadline = clock_now() + ORDERLY_STOP_MS;
    char request = farm->farmer->interrupted ? PRIVATE_INTERRUPT_BYTE : PRIVATE_STOP_BYTE;

    for (int unanswered = 0; unanswered < MAX_UNANSWERED;) {
        resume_if_suspended(farm);
        (void)send(farm->lifeline, &request, 1, MSG_NOSIGNAL | MSG_DONTWAIT);
        if (await_end(farm, SLICE_MS) || clock_now() >= deadline || wants_haste(farm))
            return true;
        unanswered = atomic_exchange(&farm->answered, false) ? 0 : unanswered + 1;
    }
    return false;
}

/* If the farm has to be killed, its workers' guardians notice and kill the workers. */
static void end_process(struct private_farm *farm)
{
    bool responds = stop_in_order(farm);

    shutdown(farm->lifeline, SHUT_WR);
    /* While the farm holds the lifeline, no other process can have its pid. */
    if (!await_end(farm, responds ? HASTY_STOP_MS : SLICE_MS))
        kill(farm->pid, SIGKILL);
    while (waitpid(farm->pid, NULL, 0) < 0 && errno == EINTR)
        continue;
}

void private_farm_stop(struct private_farm *farm)
{
    if (!farm)
        return;
    if (farm->pid > 0)
        end_process(farm);
    pthread_mutex_lock(&farm->lock);
    farm->ended = true;
    descriptor_close(&farm->lifeline);
    descriptor_close(&farm->arena);
    pthread_mutex_unlock(&farm->lock);
}

struct span private_farm_share(struct private_farm *farm, size_t size, uint64_t *offset)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    void *data = MAP_FAILED;

    size = (size + page - 1) / page * page;
    pthread_mutex_lock(&farm->lock);
    *offset = farm->arena_size;
    if (ftruncate(farm->arena, (off_t)(*offset + size)) == 0) {
        farm->arena_size += size;
        data = mmap(NULL, size, PROT_READ, MAP_SHARED, farm->arena, (off_t)*offset);
    }
    pthread_mutex_unlock(&farm->lock);
    return data == MAP_FAILED ? (struct span){NULL, 0} : (struct span){data, size};
}

struct trainer_page *private_farm_map_page(struct private_farm *farm)
{
    pthread_mutex_lock(&farm->lock);
    struct trainer_page *page = trainer_page_map(farm->arena);
    pthread_mutex_unlock(&farm->lock);
    return page;
}

void private_farm_unshare(struct private_farm *farm, struct span shared, uint64_t offset)
{
    if (!shared.size)
        return;
    munmap((void *)shared.data, shared.size);
    pthread_mutex_lock(&farm->lock);
    (void)fallocate(farm->arena, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)offset,
                    (off_t)shared.size);
    pthread_mutex_unlock(&farm->lock);
}

void private_farm_free(struct private_farm *farm)
{
    if (!farm)
        return;
    pthread_mutex_destroy(&farm->lock);
    buffer_free(&farm->start_failure);
    free(farm);
}

void farmer_abort_private(struct farmer *farmer)
{
    if (farmer->private_farm)
        farmer->private_farm->aborted = true;
}

/* An abstract name leaves no file behind. Listening before the farm runs means no wait for it. */
static int listen_for(struct remote_farm *remote)
{
    struct sockaddr_un *address = (struct sockaddr_un *)&remote->endpoints.items[0].address;
    int fd = descriptor_socket(AF_UNIX, SOCK_STREAM);
    struct id name;

    random_id(&name);
    address->sun_family = AF_UNIX;
    (void)snprintf(address->sun_path + 1, sizeof address->sun_path - 1, "envfarm-%s", name.text);
    remote->endpoints.items[0].size = sizeof *address;
    remote->endpoints.count = 1;
    if (fd >= 0 &&
        (bind(fd, (struct sockaddr *)address, sizeof *address) != 0 || listen(fd, SOMAXCONN) != 0))
        descriptor_close(&fd);
    return fd;
}

static enum farm_status launch(struct private_farm *farm, struct remote_farm *remote,
                               const struct private_command *command, struct farm_error *err)
{
    int ends[2] = {-1, -1};
    int listener = listen_for(remote);
    farm->arena = descriptor_memory();
    if (ftruncate(farm->arena, TRAINER_PAGE_SIZE) == 0)
        farm->arena_size = TRAINER_PAGE_SIZE;
    int failure =
        listener >= 0 && farm->arena >= 0 && descriptor_pair(ends)
            ? private_launch(command, (struct private_descriptors){listener, ends[1], farm->arena},
                             &farm->pid)
            : errno;

    farm->lifeline = ends[0];
    descriptor_close(&ends[1]);
    descriptor_close(&listener);
    if (!failure)
        return FARM_OK;
    farm->pid = 0;
    return farm_fail(err, FARM_ESYSTEM, "cannot run %s: %s", command->program, error_text(failure));
}

static enum farm_status start(struct farmer *farmer, const struct private_command *command,
                              struct farm_error *err)
{
    struct remote_farm *remote = farm_table_add(farmer, &(struct address){.port = 0}, &(size_t){0});
    struct private_farm *farm = remote ? calloc(1, sizeof *farm) : NULL;

    if (!farm)
        return farm_out_of_memory(err);
    farmer->private_farm = farm;
    farm->farmer = farmer;
    pthread_mutex_init(&farm->lock, NULL);
    (void)snprintf(remote->name, sizeof remote->name, "the private farm");
    remote->is_private = remote->listed = true;
    remote->capacity = FARMLIST_UNLIMITED;

    enum farm_status status = launch(farm, remote, command, err);
    return status == FARM_OK ? heartbeat_start(farmer, err) : status;
}

enum farm_status farmer_open_private_with(const struct private_command *command,
                                          struct farmer **out, struct farm_error *err)
{
    struct farmer *farmer;
    enum farm_status status = farmer_new(&farmer, err);

    if (status == FARM_OK)
        status = start(farmer, command, err);
    *out = status == FARM_OK ? farmer : NULL;
    if (status != FARM_OK)
        farmer_close(farmer);
    return status;
}

enum farm_status farmer_open_private(const char *program, const char *const *arguments,
                                     const char *const *environment, struct farmer **out,
                                     struct farm_error *err)
{
    struct private_command command = {
        .program = program, .arguments = arguments, .environment = environment};
    return farmer_open_private_with(&command, out, err);
}
