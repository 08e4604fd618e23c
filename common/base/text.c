#include "common/base/text.h"

/* The length of the UTF-8 character at the start of `text`, or 0 if there is none. */
static size_t decode(const uint8_t *text, size_t size, uint32_t *code)
{
    static const uint32_t least[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    uint8_t first = text[0];

    *code = first;
    if (first < 0x80)
        return 1;
    size_t length = first >= 0xf0 ? 4 : 2 + (size_t)(first >= 0xe0);
    if (first < 0xc0 || first > 0xf4 || length > size)
        return 0;

    *code = first & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        *code = *code << 6 | (text[i] & 0x3f);
    }
    bool surrogate = *code >= 0xd800 && *code <= 0xdfff;
    return *code >= least[length] && *code <= 0x10ffff && !surrogate ? length : 0;
}

/* The same, and 0 too for a character that could harm a terminal. */
static size_t safe_length(const uint8_t *text, size_t size)
{
    uint32_t code;
    size_t length = decode(text, size, &code);
    bool controls = (code < ' ' && code != '\n' && code != '\t') || (code >= 0x7f && code < 0xa0);
    bool reorders = (code >= 0x202a && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);

    return controls || reorders ? 0 : length;
}

void text_append_valid(struct buffer *out, struct span text)
{
    uint32_t code;

    for (size_t at = 0; at < text.size;) {
        size_t length = decode(text.data + at, text.size - at, &code);
        if (length)
            buffer_append(out, text.data + at, length);
        else
            buffer_append(out, "\xef\xbf\xbd", 3);
        at += length ? length : 1;
    }
}

void text_append_safe(struct buffer *out, struct span text)
{
    for (size_t at = 0; at < text.size;) {
        size_t length = safe_length(text.data + at, text.size - at);
        if (length)
            buffer_append(out, text.data + at, length);
        else
            buffer_printf(out, "\\x%02x", text.data[at]);
        at += length ? length : 1;
    }
}

struct span text_tail(struct span text, size_t lines, size_t bytes)
{
    size_t end = text.size;
    while (end && text.data[end - 1] == '\n')
        end--;
    if (!end)
        return span_of_text("");

    size_t start = end;
    while (start && end - start < bytes && (text.data[start - 1] != '\n' || --lines))
        start--;
    return (struct span){text.data + start, end - start};
}
