#include "common/config/json_lenient.h"

#include "common/base/ascii.h"

#define UTF8_BOM "\xEF\xBB\xBF"

static bool starts_with(struct span text, size_t at, const char *prefix)
{
    size_t size = strlen(prefix);
    return at + size <= text.size && memcmp(text.data + at, prefix, size) == 0;
}

static size_t line_at(struct span text, size_t at)
{
    size_t line = 1;

    for (size_t i = 0; i < at; i++)
        line += text.data[i] == '\n';
    return line;
}

static void append_utf8(struct buffer *out, uint32_t code)
{
    static const uint8_t leads[] = {0x00, 0xC0, 0xE0, 0xF0};
    int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    uint8_t bytes[4];

    for (int i = more; i > 0; i--, code >>= 6)
        bytes[i] = 0x80 | (code & 0x3F);
    bytes[0] = (uint8_t)(leads[more] | code);
    buffer_append(out, bytes, (size_t)more + 1);
}

static uint32_t utf16_unit(const uint8_t *at, bool big_endian)
{
    return (uint32_t)at[!big_endian] << 8 | at[big_endian];
}

/* Not iconv(), whose converters small containers leave out. jansson refuses a lone surrogate. */
static void append_utf16(struct buffer *out, struct span raw, bool big_endian)
{
    for (size_t at = 0; at + 2 <= raw.size; at += 2) {
        uint32_t code = utf16_unit(raw.data + at, big_endian);
        uint32_t next = at + 4 <= raw.size ? utf16_unit(raw.data + at + 2, big_endian) : 0;

        if ((code & 0xFC00) == 0xD800 && (next & 0xFC00) == 0xDC00) {
            code = 0x10000 + ((code & 0x3FF) << 10 | (next & 0x3FF));
            at += 2;
        }
        append_utf8(out, code);
    }
}

/* Without a BOM, UTF-16 shows in the zero half of the first character, which is ASCII. */
static void append_decoded(struct buffer *out, struct span raw)
{
    bool pairs = raw.size >= 2 && raw.size % 2 == 0;

    if (starts_with(raw, 0, "\xFF\xFE") || (pairs && raw.data[0] && !raw.data[1]))
        append_utf16(out, raw, false);
    else if (starts_with(raw, 0, "\xFE\xFF") || (pairs && !raw.data[0] && raw.data[1]))
        append_utf16(out, raw, true);
    else
        buffer_append(out, raw.data, raw.size);
}

static void mend_lone_returns(struct buffer *text)
{
    for (size_t at = 0; at < text->size; at++)
        if (text->data[at] == '\r' && !starts_with(buffer_span(text), at, "\r\n"))
            text->data[at] = '\n';
}

/* Just past the string that opens at `at`, or the end of its line if it never closes. */
static size_t string_end(struct span text, size_t at)
{
    for (at++; at < text.size && text.data[at] != '\n'; at++) {
        if (text.data[at] == '"')
            return at + 1;
        at += text.data[at] == '\\' && at + 1 < text.size;
    }
    return at;
}

/* Just past the comment or invisible character at `at`. That is `at` if there is none, and
 * SIZE_MAX if a comment never ends. */
static size_t filler_end(struct span text, size_t at)
{
    /* No-break and zero-width spaces come along with text that is pasted from a page. */
    static const char *const invisible[] = {UTF8_BOM, "\xC2\xA0", "\xE2\x80\x8B"};

    if (text.data[at] == '#' || starts_with(text, at, "//")) {
        const uint8_t *end = memchr(text.data + at, '\n', text.size - at);
        return end ? (size_t)(end - text.data) : text.size;
    }
    if (starts_with(text, at, "/*")) {
        const uint8_t *end = memmem(text.data + at + 2, text.size - at - 2, "*/", 2);
        return end ? (size_t)(end - text.data) + 2 : SIZE_MAX;
    }
    for (size_t i = 0; i < sizeof invisible / sizeof *invisible; i++)
        if (starts_with(text, at, invisible[i]))
            return at + strlen(invisible[i]);
    return at;
}

static enum farm_status blank_extras(struct buffer *out, struct farm_error *err)
{
    struct span text = buffer_span(out);
    uint8_t *comma = NULL; /* The last token, if that is a comma after a value. */
    uint8_t last = '[';

    for (size_t at = 0; at < text.size;) {
        uint8_t c = text.data[at];
        size_t end = filler_end(text, at);

        if (end == SIZE_MAX)
            return farm_fail(err, FARM_ECONFIG, "line %zu: this /* comment is never closed",
                             line_at(text, at));
        if (end > at) {
            for (; at < end; at++)
                out->data[at] = text.data[at] == '\n' ? '\n' : ' ';
        } else if (ascii_is_space(c)) {
            at++;
        } else {
            if (comma && (c == ']' || c == '}'))
                *comma = ' ';
            comma = c == ',' && !strchr("[{,:", last) ? out->data + at : NULL;
            last = c;
            at = c == '"' ? string_end(text, at) : at + 1;
        }
    }
    return FARM_OK;
}

enum farm_status json_lenient_make_strict(struct span raw, struct buffer *out,
                                          struct farm_error *err)
{
    append_decoded(out, raw);
    if (out->failed)
        return farm_out_of_memory(err);
    mend_lone_returns(out);

    const uint8_t *zero = out->size ? memchr(out->data, 0, out->size) : NULL;
    if (zero)
        return farm_fail(err, FARM_ECONFIG,
                         "line %zu: a zero byte; this is half written, or not UTF-8 or UTF-16 text",
                         line_at(buffer_span(out), (size_t)(zero - out->data)));
    return blank_extras(out, err);
}

static size_t number_end(struct span text, size_t at)
{
    while (at < text.size && strchr("+-.0123456789eE", text.data[at]))
        at++;
    return at;
}

void json_lenient_quote_numbers(struct span strict, struct buffer *out)
{
    for (size_t at = 0, end; at < strict.size; at = end) {
        uint8_t c = strict.data[at];
        bool is_number = c == '-' || (c >= '0' && c <= '9');

        if (is_number)
            end = number_end(strict, at);
        else
            end = c == '"' ? string_end(strict, at) : at + 1;
        buffer_append(out, "\"", is_number);
        buffer_append(out, strict.data + at, end - at);
        buffer_append(out, "\"", is_number);
    }
}
