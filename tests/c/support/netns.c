#include "tests/c/support/netns.h"

#include <arpa/inet.h>
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <unistd.h>

enum { HEADER_SIZE = 12, TYPE_A = 1, NAME_SERVER_PORT = 53, MOST_ADDRESSES = 24 };
enum verdict { FOUND = 0, SERVER_FAILURE = 2, NO_SUCH_NAME = 3, STALLED = -1 };

static struct {
    int socket;
    pthread_mutex_t lock;
    enum verdict verdict;
    struct in_addr addresses[MOST_ADDRESSES];
    size_t count, questions;
} server = {.lock = PTHREAD_MUTEX_INITIALIZER,

            .verdict = NO_SUCH_NAME};

/* Turns a question, which ends in its type and class, into its answer. Returns the new size, or 0
 * for no answer. */
static size_t answer(uint8_t *packet, size_t size)
{
    static const uint8_t record[] = {0xC0, HEADER_SIZE, 0, TYPE_A, 0, 1, 0, 0, 0, 0, 0, 4};

    pthread_mutex_lock(&server.lock);
    server.questions++;
    bool stalled = server.verdict == STALLED;
    packet[2] |= 0x84;
    packet[3] = (uint8_t)(0x80 | server.verdict);
    packet[7] = server.verdict == FOUND && packet[size - 3] == TYPE_A ? (uint8_t)server.count : 0;
    for (size_t i = 0; i < packet[7]; i++, size += sizeof record + 4)
        memcpy(mempcpy(packet + size, record, sizeof record), &server.addresses[i], 4);
    pthread_mutex_unlock(&server.lock);
    return stalled ? 0 : size;
}

static void *serve_names(void *unused)
{
    uint8_t packet[1024];
    struct sockaddr_in peer;
    socklen_t size = sizeof peer;
    ssize_t got;

    while ((got = recvfrom(server.socket, packet, sizeof packet / 2, 0, &peer, &size)) >
           HEADER_SIZE) {
        size_t length = answer(packet, (size_t)got);
        if (length)
            sendto(server.socket, packet, length, 0, &peer, size);
    }
    return unused;
}

static void start_name_server(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons(NAME_SERVER_PORT),
                                  .sin_addr = {htonl(INADDR_LOOPBACK)}};
    pthread_t thread;

    server.socket = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    ck_assert_int_eq(bind(server.socket, &address, sizeof address), 0);
    ck_assert_int_eq(pthread_create(&thread, NULL, serve_names, NULL), 0);
    pthread_detach(thread);
}

static void tell_kernel(const char *path, const char *text)
{
    FILE *file = fopen(path, "we");
    ck_assert_msg(file && fputs(text, file) >= 0 && fclose(file) == 0, "cannot write %s", path);
}

static void cover(const char *name, const char *text)
{
    const char *path = test_format("/etc/%s", name);
    ck_assert_msg(mount(temp_file(name, text), path, "", MS_BIND, NULL) == 0, "%s: %s", path,
                  strerror(errno));
}

void netns_enter(void)
{
    const char *users = test_format("0 %u 1", geteuid()),
               *groups = test_format("0 %u 1", getegid());

    ck_assert_msg(unshare(CLONE_NEWUSER | CLONE_NEWNET | CLONE_NEWNS | CLONE_NEWUTS) == 0,
                  "cannot make namespaces: %s", strerror(errno));
    tell_kernel("/proc/self/setgroups", "deny");
    tell_kernel("/proc/self/uid_map", users);
    tell_kernel("/proc/self/gid_map", groups);
    ck_assert_int_eq(sethostname(NETNS_HOST_NAME, strlen(NETNS_HOST_NAME)), 0);
    cover("resolv.conf", "nameserver 127.0.0.1\noptions timeout:30 attempts:1\n");
    cover("nsswitch.conf", "hosts: dns\n");
    /* The host's caching daemon would answer in place of our server. */
    if (access("/run/nscd", F_OK) == 0)
        ck_assert_int_eq(mount("none", "/run/nscd", "tmpfs", 0, NULL), 0);
    netns_ip("link set lo up");
    start_name_server();
}

void netns_ip(const char *arguments)
{
    const char *script = "echo \"$0\" | tr ';' '\\n' | PATH=$PATH:/usr/sbin:/sbin ip -batch -";
    struct run_result result = run_program(ARGS("/bin/sh", "-c", script, arguments));

    ck_assert_msg(result.status == 0, "ip %s: %s", arguments, result.err);
}

static void set_verdict(enum verdict verdict, const char *const *addresses)
{
    pthread_mutex_lock(&server.lock);
    server.verdict = verdict;
    for (server.count = 0; addresses[server.count] && server.count < MOST_ADDRESSES; server.count++)
        inet_pton(AF_INET, addresses[server.count], &server.addresses[server.count]);
    pthread_mutex_unlock(&server.lock);
}

void netns_answer(const char *const *addresses)
{
    set_verdict(*addresses ? FOUND : NO_SUCH_NAME, addresses);
}

void netns_answer_with_failure(void)
{
    set_verdict(SERVER_FAILURE, ARGS(NULL));
}

void netns_stall(void)
{
    set_verdict(STALLED, ARGS(NULL));
}

size_t netns_questions(void)
{
    pthread_mutex_lock(&server.lock);
    size_t count = server.questions;
    pthread_mutex_unlock(&server.lock);
    return count;
}
