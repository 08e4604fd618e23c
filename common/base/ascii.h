/* Character classes that ignore the locale, which belongs to the program that loads us. */
#ifndef COMMON_BASE_ASCII_H
#define COMMON_BASE_ASCII_H

#include "common/base/buffer.h"

static inline bool ascii_is_digit(int c)
{
    return c >= '0' && c <= '9';
}

static inline bool ascii_is_space(int c)
{
    return c == ' ' || (c >= '\t' && c <= '\r');
}

static inline int ascii_lower(int c)
{
    return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c;
}

static inline bool ascii_is_letter(int c)
{
    return ascii_lower(c) >= 'a' && ascii_lower(c) <= 'z';
}

/* `text` without the white space at its ends. */
static inline struct span ascii_trim(struct span text)
{
    while (text.size && ascii_is_space(text.data[0]))
        text = (struct span){text.data + 1, text.size - 1};
    while (text.size && ascii_is_space(text.data[text.size - 1]))
        text.size--;
    return text;
}

#endif
