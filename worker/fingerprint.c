#include "worker/fingerprint.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/socket.h>

#include "worker/descriptors.h"
#include "worker/worker.h"

static struct buffer paths; /* Each ends in a NUL. */
static char ready[1 + FINGERPRINT_SIZE];

static uint64_t hash_file(const char *path, uint64_t hash)
{
    uint8_t bytes[32768];
    FILE *file = fopen(path, "rbe");

    if (!file)
        return hash;
    while (!feof(file) && !ferror(file))
        hash = span_hash((struct span){bytes, fread(bytes, 1, sizeof bytes, file)}, hash);
    (void)fclose(file);
    return hash;
}

void worker_note_code(const char *name, const char *const *files, size_t count)
{
    uint64_t hash = span_hash(span_of_text(name), 0);

    for (size_t i = 0; i < count; i++) {
        hash = hash_file(files[i], hash);
        if (*files[i])
            buffer_append(&paths, files[i], strlen(files[i]) + 1);
    }
    (void)snprintf(ready + 1, FINGERPRINT_SIZE, "%016" PRIx64, hash);
}

const char *code_fingerprint(void)
{
    return ready + 1;
}

static void send_packet(const void *data, size_t size)
{
    while (send(CHANNEL_FD, data, size, MSG_NOSIGNAL) < 0 && errno == EINTR)
        continue;
}

void fingerprint_report(void)
{
    for (size_t at = 0, size; at < paths.size; at += size) {
        size = strlen((const char *)paths.data + at) + 1;
        send_packet(paths.data + at, size);
    }
    buffer_free(&paths);
    send_packet(ready, sizeof ready);
}
