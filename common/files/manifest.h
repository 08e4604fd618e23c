/* The list of a project's files, as a trainer sends it: an array of [path, size, executable, hash].
 *
 * The hash is XXH3-128. It need not resist forgery, because only holders of one key share a cache,
 * and each of them may run any code in the others' place. */
#ifndef COMMON_FILES_MANIFEST_H
#define COMMON_FILES_MANIFEST_H

#include "common/base/buffer.h"
#include "common/base/error.h"
#include "common/base/id.h"

#define MANIFEST_MOST_FILES 50000
#define MANIFEST_MOST_BYTES ((uint64_t)1 << 30)

struct manifest_file {
    struct span path; /* Borrowed. tree_path_is_safe() holds for it. */
    uint64_t size;
    bool executable;
    struct id hash;
};

struct manifest {
    struct manifest_file *files;
    size_t count;
    uint64_t total; /* Of the sizes. */
};

/* The paths point into `packed`. Free the manifest on failure too. */
FARM_MUST_CHECK enum farm_status manifest_read(struct span packed, struct manifest *manifest,
                                               struct farm_error *err);
void manifest_pack(const struct manifest *manifest, struct buffer *out);
void manifest_free(struct manifest *manifest);
/* Fails, naming the largest files, if all together have more than `most` bytes. `limit` says whose
 * limit that is. */
FARM_MUST_CHECK enum farm_status manifest_check_size(const struct manifest *manifest, uint64_t most,
                                                     const char *limit, struct farm_error *err);

void manifest_hash(struct span content, struct id *hash);
/* Hashes all of the file `from`, and copies it to `to` unless that is -1. False with errno. */
FARM_MUST_CHECK bool manifest_hash_file(int from, int to, struct id *hash);
/* Takes 32 hexadecimal digits, which are safe as a file's name. False for any other text. */
FARM_MUST_CHECK bool manifest_read_id(struct span text, struct id *id);

#endif
