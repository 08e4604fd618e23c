#include "farm/core/internal.h"

/* Crews that are made together share the bytes of their terms with `sibling`. */
struct crew *crew_new(const struct terms *terms, size_t size, const struct span *codes,
                      const struct crew *sibling)
{
    struct crew *crew = must_allocate(1, sizeof *crew + size * sizeof(struct blob *));

    if (sibling) {
        crew->options = blob_share(sibling->options);
        crew->identity = blob_share(sibling->identity);
    } else {
        blob_set(&crew->options, terms->options);
        blob_set(&crew->identity, terms->identity);
    }
    crew->terms = *terms;
    crew->terms.options = blob_span(crew->options);
    crew->terms.identity = blob_span(crew->identity);
    crew->size = size;
    for (size_t i = 0; codes && i < size; i++)
        blob_set(&crew->codes[i], codes[i]);
    return crew;
}

void crew_drop(struct crew *crew)
{
    if (--crew->owners)
        return;
    for (size_t i = 0; i < crew->size; i++)
        blob_drop(crew->codes[i]);
    blob_drop(crew->options);
    blob_drop(crew->identity);
    free(crew);
}
