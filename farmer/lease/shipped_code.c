#include "farmer/lease/shipped_code.h"

#include "common/base/error.h"
#include "common/msgpack/reader.h"
#include "common/msgpack/writer.h"

/* A whole code is the pickle of `functools.partial(pickle.loads, buffers=[PART...])(PICKLE)`. These
 * are its opcodes, which Python's pickletools documents. */
#define WHOLE_START                                                                                \
    "\x80\x05"                                                                                     \
    "cfunctools\npartial\n(cpickle\nloads\nt}Vbuffers\n]("
#define WHOLE_PART "\x96"
#define WHOLE_PICKLE "es\x92\x8e"
#define WHOLE_END "\x85R."

static struct span next_part(struct reader *extents, const struct shared_data *shared)
{
    size_t offset = read_uint(extents);
    size_t size = read_uint(extents);

    INVARIANT(offset <= shared->content.size && size <= shared->content.size - offset);
    return (struct span){shared->content.data + offset, size};
}

static size_t size_of_parts(const struct shipped_code *code)
{
    size_t total = 0;

    for (size_t i = 0; i < code->count; i++) {
        struct reader extents = reader_of(wire_at(code->codes[i], 0));
        for (size_t left = read_array(&extents) / 2; left; left--)
            total += next_part(&extents, code->shared).size;
    }
    return total;
}

enum code_form shipped_code_choose_form(const struct shipped_code *code, bool farm_takes_data,
                                        bool farm_has_data, size_t room)
{
    if (!code->codes)
        return CODE_NONE;
    if (!code->shared)
        return CODE_PLAIN;
    if (!farm_takes_data)
        return CODE_WHOLE;
    if (farm_has_data)
        return CODE_WITH_NAME;
    /* Most of the data may be for envs that run on other farms. */
    size_t all = code->shared->content.size;
    size_t used = size_of_parts(code);
    bool fits = shipped_code_least_size(code, CODE_WITH_DATA) < room;
    return used < all / 2 || (used < all && !fits) ? CODE_WHOLE : CODE_WITH_DATA;
}

size_t shipped_code_param_count(enum code_form form)
{
    if (form == CODE_NONE)
        return 0;
    return form == CODE_WITH_DATA || form == CODE_WITH_NAME ? 2 : 1;
}

size_t shipped_code_least_size(const struct shipped_code *code, enum code_form form)
{
    size_t total = 0;

    for (size_t i = 0; form != CODE_NONE && i < code->count; i++)
        total += code->codes[i].size;
    if (form == CODE_WHOLE)
        return total + size_of_parts(code);
    return total + (form == CODE_WITH_DATA ? code->shared->content.size : 0);
}

static void append_counted(struct buffer *out, const char *opcodes, struct span bytes)
{
    buffer_append(out, opcodes, strlen(opcodes));
    for (int shift = 0; shift < 64; shift += 8)
        buffer_append(out, &(uint8_t){(uint8_t)((uint64_t)bytes.size >> shift)}, 1);
    buffer_append(out, bytes.data, bytes.size);
}

static void pack_whole(struct span code, const struct shared_data *shared, struct buffer *out)
{
    struct reader extents = reader_of(wire_at(code, 0));
    struct buffer whole = {0};

    buffer_append(&whole, WHOLE_START, strlen(WHOLE_START));
    for (size_t left = read_array(&extents) / 2; left; left--)
        append_counted(&whole, WHOLE_PART, next_part(&extents, shared));
    append_counted(&whole, WHOLE_PICKLE, wire_text(wire_at(code, 1)));
    buffer_append(&whole, WHOLE_END, strlen(WHOLE_END));
    pack_bin(out, whole.data, whole.size);
    out->failed |= whole.failed;
    buffer_free(&whole);
}

void shipped_code_pack(const struct shipped_code *code, enum code_form form, struct buffer *out)
{
    if (form == CODE_NONE)
        return;
    pack_array(out, code->count);
    for (size_t i = 0; i < code->count; i++) {
        if (form == CODE_WHOLE)
            pack_whole(code->codes[i], code->shared, out);
        else
            pack_bin(out, code->codes[i].data, code->codes[i].size);
    }
    if (shipped_code_param_count(form) == 1)
        return;
    pack_array(out, 2);
    pack_text(out, code->shared->name.text);
    if (form == CODE_WITH_DATA)
        pack_bin(out, code->shared->content.data, code->shared->content.size);
    else
        pack_nil(out);
}
