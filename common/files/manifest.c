#include "common/files/manifest.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>
#include <xxhash.h>

#include "common/files/tree.h"
#include "common/msgpack/reader.h"
#include "common/msgpack/writer.h"

#define FILES_NAMED 5

bool manifest_read_id(struct span text, struct id *id)
{
    span_copy_text(text, id->text, sizeof id->text);
    return text.size == ID_LENGTH && strspn(id->text, "0123456789abcdef") == ID_LENGTH;
}

static bool read_file(struct span packed, struct manifest_file *file)
{
    struct reader reader = reader_of(packed);
    size_t fields = read_array(&reader);

    file->path = read_text(&reader);
    file->size = read_uint(&reader);
    file->executable = read_bool(&reader);
    return manifest_read_id(read_text(&reader), &file->hash) && fields >= 4 && !reader.failed &&
           tree_path_is_safe(file->path) && file->size <= MANIFEST_MOST_BYTES;
}

enum farm_status manifest_read(struct span packed, struct manifest *manifest,
                               struct farm_error *err)
{
    struct reader reader = reader_of(packed);
    size_t count = read_array(&reader);

    *manifest = (struct manifest){0};
    if (reader.failed || count > MANIFEST_MOST_FILES)
        return farm_fail(err, FARM_EINVAL, "a manifest is an array of at most %d files",
                         MANIFEST_MOST_FILES);
    manifest->files = calloc(count + 1, sizeof *manifest->files);
    if (!manifest->files)
        return farm_out_of_memory(err);
    for (; manifest->count < count; manifest->count++) {
        struct manifest_file *file = &manifest->files[manifest->count];
        if (!read_file(read_value(&reader), file))
            return farm_fail(err, FARM_EINVAL,
                             "file %zu of the manifest is not [path, size, executable, hash], with "
                             "a relative path that has no \".\" or \"..\" in it",
                             manifest->count);
        manifest->total += file->size;
    }
    return manifest_check_size(manifest, MANIFEST_MOST_BYTES, "the limit", err);
}

void manifest_pack(const struct manifest *manifest, struct buffer *out)
{
    pack_array(out, manifest->count);
    for (size_t i = 0; i < manifest->count; i++) {
        const struct manifest_file *file = &manifest->files[i];
        pack_array(out, 4);
        pack_bin(out, file->path.data, file->path.size);
        pack_uint(out, file->size);
        pack_bool(out, file->executable);
        pack_text(out, file->hash.text);
    }
}

void manifest_free(struct manifest *manifest)
{
    free(manifest->files);
    *manifest = (struct manifest){0};
}

static bool ranks_before(const struct manifest_file *a, const struct manifest_file *b)
{
    return a->size != b->size ? a->size > b->size : a < b;
}

/* The largest file that ranks after `last`, which may be NULL. NULL if there is none. */
static const struct manifest_file *next_largest(const struct manifest *manifest,
                                                const struct manifest_file *last)
{
    const struct manifest_file *best = NULL;

    for (size_t i = 0; i < manifest->count; i++) {
        const struct manifest_file *file = &manifest->files[i];
        if ((!last || ranks_before(last, file)) && (!best || ranks_before(file, best)))
            best = file;
    }
    return best;
}

static double mebibytes(uint64_t bytes)
{
    return (double)bytes / (1 << 20);
}

enum farm_status manifest_check_size(const struct manifest *manifest, uint64_t most,
                                     const char *limit, struct farm_error *err)
{
    const struct manifest_file *file = NULL;
    struct buffer largest = {0};

    if (manifest->total <= most)
        return FARM_OK;
    for (int i = 0; i < FILES_NAMED && (file = next_largest(manifest, file)); i++)
        buffer_printf(&largest, "\n  %9.1f MiB  /%.*s", mebibytes(file->size), (int)file->path.size,
                      (const char *)file->path.data);
    error_set(err, FARM_EINVAL,
              "the project has %.1f MiB, and %s is %.1f MiB. Have git ignore what the envs do not "
              "need, move it out of the project, or pass ship=False. The largest files are:%s",
              mebibytes(manifest->total), limit, mebibytes(most), buffer_text(&largest));
    buffer_free(&largest);
    return FARM_EINVAL;
}

static void write_digits(XXH128_hash_t value, struct id *hash)
{
    (void)snprintf(hash->text, sizeof hash->text, "%016" PRIx64 "%016" PRIx64,
                   (uint64_t)value.high64, (uint64_t)value.low64);
}

void manifest_hash(struct span content, struct id *hash)
{
    write_digits(XXH3_128bits(content.data, content.size), hash);
}

bool manifest_hash_file(int from, int to, struct id *hash)
{
    XXH3_state_t *state = XXH3_createState();
    uint8_t block[1 << 16];
    ssize_t got;

    if (!state)
        return false;
    XXH3_128bits_reset(state);
    for (off_t at = 0; (got = pread(from, block, sizeof block, at)) > 0; at += got) {
        XXH3_128bits_update(state, block, (size_t)got);
        if (to >= 0 && !tree_write(to, (struct span){block, (size_t)got}))
            break;
    }
    int cause = errno;
    write_digits(XXH3_128bits_digest(state), hash);
    XXH3_freeState(state);
    errno = cause;
    return got == 0;
}
