#include "common/base/file_stamp.h"

static uint64_t nanoseconds(struct timespec time)
{
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

void file_stamp_add(struct file_stamp *stamp, const struct stat *file)
{
    uint64_t changed_ns = nanoseconds(file->st_ctim);
    uint64_t facts[] = {file->st_ino, (uint64_t)file->st_size, nanoseconds(file->st_mtim),
                        changed_ns};

    stamp->hash = span_hash((struct span){(const uint8_t *)facts, sizeof facts}, stamp->hash);
    if (changed_ns / 1000 > stamp->changed_us)
        stamp->changed_us = changed_ns / 1000;
}

struct file_stamp file_stamp_paths(struct span paths)
{
    struct file_stamp stamp = {0};

    for (size_t at = 0; at < paths.size; at += strlen((const char *)paths.data + at) + 1) {
        struct stat file;
        if (stat((const char *)paths.data + at, &file) != 0)
            file = (struct stat){0};
        file_stamp_add(&stamp, &file);
    }
    return stamp;
}
