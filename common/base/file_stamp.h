/* Telling whether any of some files has changed, without reading them. */
#ifndef COMMON_BASE_FILE_STAMP_H
#define COMMON_BASE_FILE_STAMP_H

#include <sys/stat.h>

#include "common/base/buffer.h"

struct file_stamp {
    uint64_t hash;       /* A hash of each file's inode, size and times. */
    uint64_t changed_us; /* The latest change to any, since 1970. */
};

void file_stamp_add(struct file_stamp *stamp, const struct stat *file);
/* Each of the paths ends in a NUL. A file may be missing. */
struct file_stamp file_stamp_paths(struct span paths);

#endif
