#include "common/base/quote.h"

#include <stdio.h>

#include "common/base/text.h"

struct quoted quote(const char *typed)
{
    struct quoted quoted;
    struct buffer safe = {0};
    size_t size = strnlen(typed, QUOTE_MAX_BYTES);
    const char *newline = memchr(typed, '\n', size);

    if (newline)
        size = (size_t)(newline - typed);
    text_append_safe(&safe, (struct span){(const uint8_t *)typed, size});
    (void)snprintf(quoted.text, sizeof quoted.text, "\"%s%s\"", buffer_text(&safe),
                   typed[size] ? "..." : "");
    buffer_free(&safe);
    return quoted;
}
