#include "farmer/ssh/tunnel.h"

#include <arpa/inet.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "farmer/ssh/record.h"

#define CLOSE_PATIENCE_MS 5000
#define POLL_MS 10

struct control_socket {
    char path[PATH_MAX];
    char escaped[2 * PATH_MAX]; /* ssh reads a % in it as the start of a token. */
};

static void find_socket(const char *destination, struct control_socket *out)
{
    char *next = out->escaped;

    record_path(destination, "ssh", out->path, sizeof out->path);
    for (const char *c = out->path; *c; c++) {
        if (*c == '%')
            *next++ = '%';
        *next++ = *c;
    }
    *next = '\0';
}

/* The user's config is left out, or a request to forward would add its forwardings too. */
static enum farm_status control(const struct control_socket *socket, const char *request,
                                const char *option, struct farm_error *err)
{
    const char *argv[] = {"ssh", "-F",    "none", "-S",     socket->escaped,
                          "-O",  request, option, "tunnel", NULL};
    struct subprocess run = {0};
    enum farm_status status = subprocess_run(&run, argv, (struct span){0}, err);

    if (status == FARM_OK && run.exit_code)
        status = subprocess_fail(&run, FARM_EUNREACHABLE, err);
    subprocess_free(&run);
    return status;
}

bool tunnel_port_is_free(uint16_t port)
{
    struct sockaddr_in address = {
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

    if (fd < 0)
        return false;
    bool is_free = setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
                   bind(fd, (struct sockaddr *)&address, sizeof address) == 0;
    close(fd);
    return is_free;
}

enum farm_status tunnel_open(struct ssh *ssh, uint16_t port, const struct address *farm,
                             bool *opened, struct farm_error *err)
{
    struct control_socket socket;
    char target[ADDRESS_TEXT_SIZE], forwarding[2 * ADDRESS_TEXT_SIZE];
    const char *options[] = {"-fN", "-oControlMaster=yes", "-oControlPersist=no",
                             "-S",  socket.escaped,        NULL};

    find_socket(ssh->destination, &socket);
    enum farm_status status = control(&socket, "check", "-T", err);
    *opened = status == FARM_EUNREACHABLE;
    if (*opened) {
        unlink(socket.path); /* A tunnel that was killed leaves it behind. */
        status = ssh_log_in(ssh, options, NULL, (struct span){0}, err);
    }
    address_format(farm, target);
    (void)snprintf(forwarding, sizeof forwarding, "-L127.0.0.1:%u:%s", port, target);
    if (status == FARM_OK) /* A tunnel that has this forwarding keeps it as it is. */
        status = control(&socket, "forward", forwarding, err);
    if (status != FARM_OK)
        error_prefix(err, "cannot open a tunnel from port %u", port);
    return status;
}

void tunnel_close(const char *destination)
{
    struct control_socket socket;
    struct farm_error err;

    find_socket(destination, &socket);
    if (access(socket.path, F_OK) != 0)
        return;
    enum farm_status status = control(&socket, "exit", "-T", &err);
    if (status == FARM_EUNREACHABLE)
        unlink(socket.path);
    mono_ms deadline = clock_now() + CLOSE_PATIENCE_MS;
    while (status == FARM_OK && access(socket.path, F_OK) == 0 && clock_now() < deadline)
        poll(NULL, 0, POLL_MS);
}
