/* A project's manifest. Whatever is accepted must name only files within the project's tree. */
#include "common/files/manifest.h"
#include "common/files/tree.h"
#include "tests/fuzz/fuzz.h"

/* This judges the path in another way than tree_path_is_safe() does. */
static void check_path(struct span path)
{
    struct buffer between = {0};

    INVARIANT(path.size && path.size <= TREE_LONGEST_PATH && !memchr(path.data, 0, path.size));
    buffer_printf(&between, "/%.*s/", (int)path.size, (const char *)path.data);
    const char *text = buffer_text(&between);
    INVARIANT(!strstr(text, "//") && !strstr(text, "/./") && !strstr(text, "/../"));
    buffer_free(&between);
}

static void check_files(const struct manifest *manifest)
{
    uint64_t total = 0;

    for (size_t i = 0; i < manifest->count; i++) {
        const struct manifest_file *file = &manifest->files[i];
        check_path(file->path);
        INVARIANT(strspn(file->hash.text, "0123456789abcdef") == ID_LENGTH);
        total += file->size;
        INVARIANT(total >= file->size);
    }
    INVARIANT(total == manifest->total && total <= MANIFEST_MOST_BYTES);
}

static void check_round_trip(const struct manifest *manifest)
{
    struct buffer packed = {0}, repacked = {0};
    struct manifest again;

    manifest_pack(manifest, &packed);
    INVARIANT(manifest_read(buffer_span(&packed), &again, NULL) == FARM_OK);
    manifest_pack(&again, &repacked);
    INVARIANT(again.count == manifest->count);
    INVARIANT(span_equal(buffer_span(&packed), buffer_span(&repacked)));
    manifest_free(&again);
    buffer_free(&packed);
    buffer_free(&repacked);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct manifest manifest;
    struct farm_error err;

    if (accepted(manifest_read((struct span){data, size}, &manifest, &err), &err)) {
        check_files(&manifest);
        check_round_trip(&manifest);
        INVARIANT(accepted(manifest_check_size(&manifest, 0, "none", &err), &err) ==
                  !manifest.total);
    }
    manifest_free(&manifest);
    return 0;
}
