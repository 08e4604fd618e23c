/* The code in a commit: a factory for each slot, and the data that they share. docs/protocol.md has
 * the forms. */
#ifndef FARMER_LEASE_SHIPPED_CODE_H
#define FARMER_LEASE_SHIPPED_CODE_H

#include "common/base/buffer.h"
#include "common/base/id.h"

struct shared_data {
    struct id name;
    struct span content; /* Empty if there is none. Then each code is a plain pickle. */
};

enum code_form {
    CODE_NONE,
    CODE_PLAIN,     /* There is no shared data. */
    CODE_WHOLE,     /* Each code gets a copy of the parts that it uses. Every farm takes this. */
    CODE_WITH_DATA, /* The shared data is sent, once. */
    CODE_WITH_NAME, /* The farm has the shared data already. */
};

struct shipped_code {
    const struct span *codes; /* NULL if the env is not the trainer's code. */
    size_t count;
    const struct shared_data *shared; /* Or NULL. */
};

/* The form for a farm that takes `room` bytes, given what it has said of shared data. */
enum code_form shipped_code_choose_form(const struct shipped_code *code, bool farm_takes_data,
                                        bool farm_has_data, size_t room);
/* How many of a commit's params it fills. */
size_t shipped_code_param_count(enum code_form form);
/* A little less than shipped_code_pack() would append. */
size_t shipped_code_least_size(const struct shipped_code *code, enum code_form form);
void shipped_code_pack(const struct shipped_code *code, enum code_form form, struct buffer *out);

#endif
