#include "common/base/log.h"

#include <jansson.h>
#include <limits.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "common/base/text.h"

static enum farmer_log_level least_level = FARMER_LOG_INFO;
static bool as_json;

void log_set_level(enum farmer_log_level least)
{
    least_level = least;
}

void log_set_json(bool json)
{
    as_json = json;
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

/* The message is cut until the line fits one write, so a full pipe cannot leave half an object. */
static void append_json(struct buffer *line, const char *stamp, const char *level, struct span text)
{
    struct buffer safe = {0};
    char room[PIPE_BUF - 1];
    size_t size = SIZE_MAX;

    for (; size > sizeof room; text.size -= (text.size + 7) / 8) {
        buffer_clear(&safe);
        text_append_safe(&safe, text);
        json_t *entry =
            json_pack("{ssssss}", "time", stamp, "level", level, "message", buffer_text(&safe));
        size = entry ? json_dumpb(entry, room, sizeof room, 0) : 0;
        json_decref(entry);
    }
    buffer_append(line, room, size);
    buffer_free(&safe);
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
    if (as_json) {
        append_json(&line, stamp, levels[level], span_of_text(text));
    } else {
        buffer_printf(&line, "%s %s ", stamp, levels[level]);
        append_indented(&line, text);
    }
    buffer_append(&line, "\n", 1);
    log_copy(buffer_span(&line));
    buffer_free(&line);
}
