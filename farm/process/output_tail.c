#include "farm/process/output_tail.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "common/base/log.h"
#include "common/base/text.h"

#define KEPT_SIZE ((size_t)4 << 10)
#define TAIL_SIZE ((size_t)2500) /* So that it fits in an error, beside the cause. */
#define PIPE_SIZE ((size_t)64 << 10)
#define FORWARDED_A_SECOND ((size_t)64 << 10)

/* The rate is shared by all outputs, as standard error is. */
static void forward(struct span bytes)
{
    static mono_ms second_began;
    static size_t used;
    mono_ms now = clock_now();

    if (now >= second_began + 1000) {
        second_began = now;
        used = 0;
    }
    if (used > FORWARDED_A_SECOND)
        return;
    log_copy((struct span){bytes.data, size_min(bytes.size, FORWARDED_A_SECOND - used)});
    used += bytes.size;
    if (used > FORWARDED_A_SECOND)
        log_copy(
            span_of_text("\n[envfarm: the envs print over 64 KiB a second; some is left out]\n"));
}

static void read_output(struct output_tail *output)
{
    uint8_t bytes[PIPE_SIZE];
    ssize_t got = read(event_get_fd(output->readable), bytes, sizeof bytes);

    if (got <= 0) {
        loop_event_watch(output->readable, got < 0 && errno == EAGAIN);
        return;
    }
    output->sink(output->context, (struct span){bytes, (size_t)got});
    if (output->forwarded)
        forward((struct span){bytes, (size_t)got});
    size_t fresh = size_min((size_t)got, KEPT_SIZE);
    buffer_drop_front(&output->kept,
                      output->kept.size - size_min(output->kept.size, KEPT_SIZE - fresh));
    buffer_append(&output->kept, bytes + (size_t)got - fresh, fresh);
}

static void on_readable(evutil_socket_t fd, short what, void *output)
{
    (void)fd, (void)what;
    read_output(output);
}

void output_tail_adopt(struct output_tail *output, struct server *server, int fd, output_sink *sink,
                       void *context)
{
    fcntl(fd, F_SETFL, O_NONBLOCK);
    output->sink = sink;
    output->context = context;
    output->forwarded = server->config->private_farm;
    output->readable = loop_event_new(server, fd, EV_READ, on_readable, output);
    loop_event_watch(output->readable, true);
}

int output_tail_open(struct output_tail *output, struct server *server, output_sink *sink,
                     void *context)
{
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) != 0)
        return -1;
    output_tail_adopt(output, server, ends[0], sink, context);
    return ends[1];
}

struct span output_tail_lines(struct output_tail *output, size_t lines)
{
    if (output->readable)
        read_output(output);
    return text_tail(buffer_span(&output->kept), lines, TAIL_SIZE);
}

void output_tail_close(struct output_tail *output)
{
    if (output->readable)
        output->sink(output->context, (struct span){NULL, 0});
    loop_event_close(&output->readable);
    buffer_free(&output->kept);
}
