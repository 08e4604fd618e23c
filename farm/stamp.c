#include "farm/stamp.h"

#include <sys/stat.h>

static uint64_t microseconds(struct timespec time)
{
    return (uint64_t)time.tv_sec * 1000000 + (uint64_t)time.tv_nsec / 1000;
}

struct stamp stamp_files(struct span paths)
{
    struct stamp stamp = {0};

    for (size_t at = 0; at < paths.size; at += strlen((const char *)paths.data + at) + 1) {
        struct stat file;
        if (stat((const char *)paths.data + at, &file) != 0)
            file = (struct stat){0};
        uint64_t changed_us = microseconds(file.st_ctim);
        uint64_t facts[] = {file.st_ino, (uint64_t)file.st_size, microseconds(file.st_mtim),
                            changed_us};
        stamp.hash = span_hash((struct span){(const uint8_t *)facts, sizeof facts}, stamp.hash);
        stamp.changed_us = changed_us > stamp.changed_us ? changed_us : stamp.changed_us;
    }
    return stamp;
}
