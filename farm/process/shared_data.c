#include "farm/process/shared_data.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#define UNUSED_LIFE_MS 5000

struct shared_data {
    struct list link;
    struct blob *handle; /* It holds the name. */
    int fd;
    mono_ms kept_until;
};

static void keep(struct shared_data *data, mono_ms now)
{
    if (data->kept_until < NEVER)
        data->kept_until = now + UNUSED_LIFE_MS;
}

struct blob *shared_data_find(struct server *server, struct span name)
{
    list_each (node, &server->shared_data) {
        struct shared_data *data = list_item(node, struct shared_data, link);
        if (span_equal(blob_span(data->handle), name)) {
            keep(data, clock_now());
            return data->handle;
        }
    }
    return NULL;
}

static struct blob *add(struct server *server, struct span name, int fd, mono_ms kept_until)
{
    struct shared_data *data = must_allocate(1, sizeof *data);

    blob_set(&data->handle, name);
    data->fd = fd;
    data->kept_until = kept_until;
    list_append(&server->shared_data, &data->link);
    return data->handle;
}

static bool fill_and_seal(int fd, struct span content)
{
    for (size_t done = 0; done < content.size;) {
        ssize_t written = write(fd, content.data + done, content.size - done);
        if (written < 0)
            return false;
        done += (size_t)written;
    }
    return fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE) == 0;
}

struct blob *shared_data_store(struct server *server, struct span name, struct span content)
{
    int fd = memfd_create("envfarm-shared-data", MFD_CLOEXEC | MFD_ALLOW_SEALING);

    if (fd < 0)
        return NULL;
    if (fill_and_seal(fd, content))
        return add(server, name, fd, clock_now() + UNUSED_LIFE_MS);
    int cause = errno;
    close(fd);
    errno = cause;
    return NULL;
}

void shared_data_adopt(struct server *server, struct span name, int fd)
{
    add(server, name, fd, NEVER);
}

int shared_data_descriptor(const struct server *server, const struct blob *handle)
{
    list_each (node, &server->shared_data) {
        const struct shared_data *data = list_item(node, struct shared_data, link);
        if (data->handle == handle)
            return data->fd;
    }
    return -1;
}

void shared_data_sweep(struct server *server, mono_ms now)
{
    list_each (node, &server->shared_data) {
        struct shared_data *data = list_item(node, struct shared_data, link);
        if (data->handle->refs > 1) {
            keep(data, now);
        } else if (now >= data->kept_until) {
            list_remove(&data->link);
            blob_unref(data->handle);
            close(data->fd);
            free(data);
        }
    }
}
