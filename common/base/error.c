#include "common/base/error.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

_Noreturn void invariant_broken(const char *condition, const char *file, int line)
{
    (void)fprintf(stderr, "envfarm: bug at %s:%d: expected %s\n", file, line, condition);
    abort();
}

/* A text that is too long loses its middle: a traceback says most at its two ends. */
static void store_message(struct farm_error *err, const char *text)
{
    static const char gap[] = "\n[...]\n";
    size_t length = strlen(text);
    size_t half = (sizeof err->message - sizeof gap) / 2;

    if (length < sizeof err->message) {
        memcpy(err->message, text, length + 1);
        return;
    }
    size_t head = half;
    const char *tail = text + length - half;
    while (head && (text[head] & 0xc0) == 0x80) /* Cut between characters. */
        head--;
    while ((*tail & 0xc0) == 0x80)
        tail++;
    (void)snprintf(err->message, sizeof err->message, "%.*s%s%s", (int)head, text, gap, tail);
}

void error_set(struct farm_error *err, enum farm_status status, const char *format, ...)
{
    char *text;
    va_list arguments;

    if (!err)
        return;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    err->status = status;
    store_message(err, length < 0 ? "out of memory" : text);
    if (length >= 0)
        free(text);
}

void error_prefix(struct farm_error *err, const char *format, ...)
{
    char *prefix;
    va_list arguments;

    if (!err)
        return;
    va_start(arguments, format);
    int length = vasprintf(&prefix, format, arguments);
    va_end(arguments);
    if (length < 0)
        return;
    error_set(err, err->status, "%s: %s", prefix, err->message);
    free(prefix);
}

const char *error_text(int number)
{
    static _Thread_local char room[128];
    return strerror_r(number, room, sizeof room);
}

void *must_allocate(size_t count, size_t size)
{
    void *memory = calloc(count ? count : 1, size);
    if (!memory) {
        (void)fputs("envfarm: out of memory\n", stderr);
        abort();
    }
    return memory;
}

const char *farmer_status_name(enum farm_status status)
{
    static const char *const names[] = {
        [FARM_OK] = "ok",
        [FARM_EINVAL] = "invalid",
        [FARM_ECONFIG] = "config",
        [FARM_ENOMEM] = "out_of_memory",
        [FARM_ESYSTEM] = "system",
        [FARM_EPROTOCOL] = "protocol",
        [FARM_EVERSION] = "version",
        [FARM_EDENIED] = "denied",
        [FARM_ELIMIT] = "limit",
        [FARM_ENOENV] = "unknown_env",
        [FARM_EFULL] = "full",
        [FARM_ENOFIT] = "never_fits",
        [FARM_EUNREACHABLE] = "unreachable",
        [FARM_ESTALE] = "unknown_lease",
        [FARM_EBUSY] = "busy",
        [FARM_EAGAIN] = "ask_again",
        [FARM_EENV] = "env_error",
        [FARM_EBUILD] = "build_error",
        [FARM_EFAULT] = "fault",
        [FARM_ELOST] = "lost",
        [FARM_ETIMEOUT] = "timeout",
        [FARM_EINTERRUPTED] = "interrupted",
    };
    static_assert(sizeof names / sizeof *names == STATUS_COUNT, "a name for each status");
    return (size_t)status < STATUS_COUNT ? names[status] : "unknown";
}
