/* A copy of a project for envs to run in, made from the cache and from what the trainer sends.
 * Everything here blocks, and so belongs in a disk job. */
#ifndef FARM_PROJECT_PROJECT_COPY_H
#define FARM_PROJECT_PROJECT_COPY_H

#include "common/files/manifest.h"
#include "common/files/tree.h"
#include "farm/project/cache.h"

#define MOST_PARTS 256

/* Some bytes of one of the manifest's files. */
struct file_part {
    size_t file;
    uint64_t offset, size;
};

struct project_copy {
    /* The owner sets these. */
    const char *cache_path;
    uint64_t cache_limit;
    struct id name;
    struct manifest manifest;
    size_t largest_piece;

    /* The next piece to ask the trainer for. With no parts, the copy is complete. */
    struct file_part parts[MOST_PARTS];
    size_t part_count;
    size_t piece_size;

    struct cache cache;
    int run, lock, tree;
    size_t placed; /* So many of the files are in the tree. */
    /* The start of a file that has come only in part. Its size is 0 if there is none. */
    struct file_part received;
};

/* Both go on as far as the cache allows, and then fill in the next piece. */
FARM_MUST_CHECK enum farm_status project_copy_open(struct project_copy *copy,
                                                   struct farm_error *err);
/* `piece` has `copy->piece_size` bytes. */
FARM_MUST_CHECK enum farm_status project_copy_add(struct project_copy *copy, struct span piece,
                                                  struct farm_error *err);
/* Removes the shipped files, and keeps what envs have written. Call it after every open. */
void project_copy_close(struct project_copy *copy);

/* Whether an env made or changed this file of a tree. Python's bytecode does not count. */
bool project_copy_is_output(const struct tree_entry *entry);

#endif
