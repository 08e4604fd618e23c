/* What the libFuzzer targets share. A broken INVARIANT is a finding, as a sanitizer's report is. */
#ifndef TESTS_FUZZ_H
#define TESTS_FUZZ_H

#include "common/base/error.h"
#include "common/msgpack/reader.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static inline struct span unread_of(const struct reader *reader)
{
    return (struct span){reader->at, (size_t)(reader->end - reader->at)};
}

/* In an allocation of its exact size, so that ASan sees a read past its end. To be freed. */
static inline struct span exact_copy(struct span span)
{
    uint8_t *copy = malloc(span.size ? span.size : 1);
    INVARIANT(copy);
    if (span.size)
        memcpy(copy, span.data, span.size);
    return (struct span){copy, span.size};
}

static inline bool is_one_value(struct span packed)
{
    struct reader reader = reader_of(packed);
    return read_value(&reader).size == packed.size && !reader.failed;
}

/* A refusal must carry its status and say something. */
static inline bool accepted(enum farm_status status, const struct farm_error *err)
{
    INVARIANT(status == FARM_OK || (err->status == status && err->message[0]));
    return status == FARM_OK;
}

#endif
