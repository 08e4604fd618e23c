#include "farm/core/internal.h"

/* Groups of one commit share their options and reuse key with `sibling`, which is NULL for the
 * first. */
struct worker_group *worker_group_new(const struct lease_spec *spec, size_t size,
                                      const struct span *codes, const struct worker_group *sibling)
{
    struct worker_group *group = must_allocate(1, sizeof *group + size * sizeof(struct blob *));

    if (sibling) {
        group->options = blob_ref(sibling->options);
        group->reuse_key = blob_ref(sibling->reuse_key);
    } else {
        blob_set(&group->options, spec->options);
        blob_set(&group->reuse_key, spec->reuse_key);
    }
    group->spec = *spec;
    group->spec.options = blob_span(group->options);
    group->spec.reuse_key = blob_span(group->reuse_key);
    blob_ref(spec->shared_data);
    group->size = size;
    for (size_t i = 0; codes && i < size; i++)
        blob_set(&group->codes[i], codes[i]);
    return group;
}

void worker_group_unref(struct worker_group *group)
{
    if (--group->refs)
        return;
    for (size_t i = 0; i < group->size; i++)
        blob_unref(group->codes[i]);
    blob_unref(group->spec.shared_data);
    blob_unref(group->options);
    blob_unref(group->reuse_key);
    free(group);
}
