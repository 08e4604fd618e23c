/* The files that envs have written in a project's tree, which may have been closed or never have
 * existed. Everything here blocks, and so belongs in a disk job. */
#ifndef FARM_PROJECT_OUTPUTS_H
#define FARM_PROJECT_OUTPUTS_H

#include "common/base/buffer.h"
#include "common/base/error.h"

/* Appends an array of [path, size], for the outputs at or below `path`, which may be empty. */
FARM_MUST_CHECK enum farm_status outputs_list(const char *tree, struct span path,
                                              struct buffer *out, struct farm_error *err);
/* Appends a bin of `size` bytes from `offset` on, or of fewer where the file ends or is gone. */
FARM_MUST_CHECK enum farm_status outputs_read(const char *tree, struct span path, uint64_t offset,
                                              size_t size, struct buffer *out,
                                              struct farm_error *err);

#endif
