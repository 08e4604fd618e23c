#include "farm/core/blob.h"

#include "common/base/error.h"

/* Results vary a little in size, and an episode's last is the largest. */
#define SLACK 64
#define MOST_WASTE ((size_t)64 << 10)

static bool can_hold(const struct blob *blob, size_t size)
{
    return blob && blob->refs == 1 && size <= blob->capacity &&
           blob->capacity <= 2 * size + MOST_WASTE;
}

void blob_set(struct blob **blob, struct span content)
{
    if (!can_hold(*blob, content.size)) {
        blob_unref(*blob);
        *blob = must_allocate(1, sizeof **blob + content.size + SLACK);
        (*blob)->refs = 1;
        (*blob)->capacity = content.size + SLACK;
    }
    (*blob)->size = content.size;
    if (content.size)
        memcpy((*blob)->data, content.data, content.size);
}

struct blob *blob_ref(struct blob *blob)
{
    if (blob)
        blob->refs++;
    return blob;
}

void blob_unref(struct blob *blob)
{
    if (blob && --blob->refs == 0)
        free(blob);
}
