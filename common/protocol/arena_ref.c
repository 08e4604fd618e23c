#include "common/protocol/arena_ref.h"

#include "common/msgpack/typed_value.h"
#include "common/msgpack/writer.h"

void arena_ref_pack(struct buffer *out, struct arena_ref place, struct span rest)
{
    size_t mark = pack_ext_open(out, EXT_ARENA_REF);
    buffer_append(out, &place, sizeof place);
    buffer_append(out, rest.data, rest.size);
    pack_ext_close(out, mark);
}

bool arena_ref_read(struct span value, struct arena_ref *place, struct span *rest)
{
    struct span content;

    if (!value_as_long_ext(value, EXT_ARENA_REF, &content) || content.size < sizeof *place)
        return false;
    memcpy(place, content.data, sizeof *place);
    *rest = (struct span){content.data + sizeof *place, content.size - sizeof *place};
    return true;
}
