#include "common/log.h"

#include <limits.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "common/text.h"

static enum farmer_log_level least_level = FARMER_LOG_INFO;

void log_set_level(enum farmer_log_level least)
{
    least_level = least;
}

void log_copy(struct span bytes)
{
    struct pollfd room = {.fd = STDERR_FILENO, .events = POLLOUT};

    /* A pipe that polls as writable takes PIPE_BUF bytes without blocking. */
    while (bytes.size && poll(&room, 1, 0) == 1 && room.revents == POLLOUT) {
        ssize_t done = write(room.fd, bytes.data, bytes.size < PIPE_BUF ? bytes.size : PIPE_BUF);
        if (done <= 0)
            return;
        bytes = (struct span){bytes.data + done, bytes.size - (size_t)done};
    }
}

/* Further lines are indented, so that none can pass for an entry of its own. */
static void append_indented(struct buffer *line, const char *text)
{
    for (const char *end; (end = strchr(text, '\n')); text = end + 1) {
        text_append_safe(line, (struct span){(const uint8_t *)text, (size_t)(end - text)});
        buffer_printf(line, "\n    ");
    }
    text_append_safe(line, span_of_text(text));
}

void log_line(enum farmer_log_level level, const char *format, ...)
{
    static const char *const levels[] = {"debug", "info", "warning", "error"};
    struct buffer line = {0};
    char text[8192];
    char stamp[32];
    struct tm parts;
    va_list arguments;

    if (level < least_level)
        return;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);

    time_t now = time(NULL);
    (void)strftime(stamp, sizeof stamp, "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&now, &parts));
    buffer_printf(&line, "%s %s ", stamp, levels[level]);
    append_indented(&line, text);
    buffer_append(&line, "\n", 1);
    log_copy(buffer_span(&line));
    buffer_free(&line);
}
