/* Small files that are read and written in one piece. */
#ifndef FARMER_SSH_WHOLE_FILE_H
#define FARMER_SSH_WHOLE_FILE_H

#include "common/base/buffer.h"
#include "common/base/error.h"

FARM_MUST_CHECK enum farm_status whole_file_read(const char *path, struct buffer *out,
                                                 struct farm_error *err);
/* A reader finds the old content or the new, never a part. The file keeps its permissions. */
FARM_MUST_CHECK enum farm_status whole_file_write(const char *path, struct span content,
                                                  struct farm_error *err);

#endif
