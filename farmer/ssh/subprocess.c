#include "farmer/ssh/subprocess.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/ascii.h"
#include "common/base/clock.h"
#include "common/base/text.h"

#define STREAM_COUNT 3
#define TIME_LIMIT_MINUTES 15
#define POLL_MS 10
#define SIGNAL_CODE_BASE 128
#define ERROR_LINES 15
#define ERROR_BYTES 2500

static farmer_interrupt *interrupt_hook;

void subprocess_set_interrupt(farmer_interrupt *interrupt)
{
    interrupt_hook = interrupt;
}

bool subprocess_is_interrupted(void *context)
{
    return interrupt_hook && interrupt_hook(context);
}

/* They are files in memory. A pipe would stay open for as long as a tunnel's processes live. */
static enum farm_status open_streams(int *streams, struct span input, struct farm_error *err)
{
    for (int i = 0; i < STREAM_COUNT; i++) {
        streams[i] = memfd_create("envfarm-stream", MFD_CLOEXEC);
        if (streams[i] < 0)
            return farm_fail(err, FARM_ESYSTEM, "cannot make a file: %s", error_text(errno));
    }
    if (input.size &&
        pwrite(streams[STDIN_FILENO], input.data, input.size, 0) != (ssize_t)input.size)
        return farm_out_of_memory(err);
    return FARM_OK;
}

static enum farm_status spawn(const char *const *argv, const int *streams, pid_t *pid,
                              struct farm_error *err)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;

    posix_spawn_file_actions_init(&actions);
    for (int i = 0; i < STREAM_COUNT; i++)
        posix_spawn_file_actions_adddup2(&actions, streams[i], i);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
    int cause = posix_spawnp(pid, argv[0], &actions, &attributes, (char *const *)argv, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    if (cause)
        return farm_fail(err, FARM_ESYSTEM, "cannot run %s: %s", argv[0], error_text(cause));
    return FARM_OK;
}

static enum farm_status await_exit(pid_t pid, const char *name, int *exit_code,
                                   struct farm_error *err)
{
    mono_ms deadline = clock_now() + (mono_ms)TIME_LIMIT_MINUTES * 60 * 1000;
    int status = 0;
    pid_t ended;

    while ((ended = waitpid(pid, &status, WNOHANG)) == 0) {
        bool interrupted = subprocess_is_interrupted(NULL);
        if (interrupted || clock_now() > deadline) {
            kill(-pid, SIGKILL); /* No other group can have the id of an unreaped child. */
            waitpid(pid, NULL, 0);
            if (interrupted)
                return farm_fail(err, FARM_EINTERRUPTED, "interrupted");
            return farm_fail(err, FARM_ETIMEOUT, "%s has not finished within %d minutes", name,
                             TIME_LIMIT_MINUTES);
        }
        poll(NULL, 0, POLL_MS);
    }
    if (ended < 0)
        return farm_fail(err, FARM_ESYSTEM, "cannot wait for %s: %s", name, error_text(errno));
    *exit_code = WIFEXITED(status) ? WEXITSTATUS(status) : SIGNAL_CODE_BASE + WTERMSIG(status);
    return FARM_OK;
}

static bool read_stream(int fd, struct buffer *out)
{
    struct stat file;

    buffer_clear(out);
    if (fstat(fd, &file) != 0 || !buffer_extend(out, (size_t)file.st_size))
        return false;
    return pread(fd, out->data, out->size, 0) == file.st_size;
}

enum farm_status subprocess_run(struct subprocess *run, const char *const *argv, struct span input,
                                struct farm_error *err)
{
    int streams[STREAM_COUNT] = {-1, -1, -1};
    pid_t pid;
    enum farm_status status = open_streams(streams, input, err);

    if (status == FARM_OK)
        status = spawn(argv, streams, &pid, err);
    if (status == FARM_OK)
        status = await_exit(pid, argv[0], &run->exit_code, err);
    if (status == FARM_OK && !(read_stream(streams[STDOUT_FILENO], &run->output) &&
                               read_stream(streams[STDERR_FILENO], &run->errors)))
        status = farm_out_of_memory(err);
    for (int i = 0; i < STREAM_COUNT && streams[i] >= 0; i++)
        close(streams[i]);
    return status;
}

enum farm_status subprocess_fail(const struct subprocess *run, enum farm_status status,
                                 struct farm_error *err)
{
    struct span tail = text_tail(ascii_trim(buffer_span(&run->errors)), ERROR_LINES, ERROR_BYTES);
    struct buffer text = {0};

    for (size_t i = 0; i < tail.size; i++)
        if (tail.data[i] != '\r') /* ssh ends its lines as a raw terminal needs them. */
            buffer_append(&text, tail.data + i, 1);
    if (!text.size)
        buffer_printf(&text, "a command ended with code %d, and gave no reason", run->exit_code);
    error_set(err, status, "%s", buffer_text(&text));
    buffer_free(&text);
    return status;
}

void subprocess_find_line(const struct subprocess *run, const char *prefix, char *out, size_t size)
{
    size_t length = strlen(prefix);

    out[0] = '\0';
    for (size_t at = 0; at < run->output.size;) {
        const uint8_t *line = run->output.data + at;
        const uint8_t *end = memchr(line, '\n', run->output.size - at);
        size_t line_size = end ? (size_t)(end - line) : run->output.size - at;

        if (line_size >= length && memcmp(line, prefix, length) == 0) {
            span_copy_text((struct span){line + length, line_size - length}, out, size);
            return;
        }
        at += line_size + 1;
    }
}

void subprocess_free(struct subprocess *run)
{
    buffer_free(&run->output);
    buffer_free(&run->errors);
}
