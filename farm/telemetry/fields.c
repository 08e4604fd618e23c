#include "farm/telemetry/fields.h"

#include <math.h>

#include "common/base/text.h"
#include "common/msgpack/writer.h"

void field_text(struct buffer *out, const char *key, struct span text)
{
    struct buffer valid = {0};

    text_append_valid(&valid, text);
    pack_text(out, key);
    pack_str(out, buffer_span(&valid));
    out->failed |= valid.failed;
    buffer_free(&valid);
}

void field_uint_unless(struct buffer *out, const char *key, uint64_t number, uint64_t none)
{
    if (number == none)
        pack_field_raw(out, key, (struct span){NULL, 0});
    else
        pack_field_uint(out, key, number);
}

void field_seconds(struct buffer *out, const char *key, double seconds)
{
    if (isnan(seconds))
        pack_field_raw(out, key, (struct span){NULL, 0});
    else
        pack_field_real(out, key, seconds);
}
