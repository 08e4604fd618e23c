/* Reference-counted bytes, such as an item's result or the options that several workers share. */
#ifndef FARM_CORE_BLOB_H
#define FARM_CORE_BLOB_H

#include "common/base/buffer.h"

struct blob {
    size_t refs;
    size_t size;
    size_t capacity;
    uint8_t data[];
};

/* Makes `*blob`, which may be NULL, a copy of `content`. Its memory is reused if nothing else
 * refers to it, so a lease that steps allocates nothing. */
void blob_set(struct blob **blob, struct span content);
/* These three accept NULL. */
struct blob *blob_ref(struct blob *blob);
void blob_unref(struct blob *blob);

static inline struct span blob_span(const struct blob *blob)
{
    return blob ? (struct span){blob->data, blob->size} : (struct span){NULL, 0};
}

#endif
