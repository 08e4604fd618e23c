/* Text that came from someone else. */
#ifndef COMMON_BASE_TEXT_H
#define COMMON_BASE_TEXT_H

#include "common/base/buffer.h"

/* Appends `text` as valid UTF-8 that is safe on a terminal. Control characters other than newline
 * and tab, and bytes that are not UTF-8, become \xNN. Doing it twice changes nothing more. */
void text_append_safe(struct buffer *out, struct span text);
/* Appends `text` as valid UTF-8, in which each byte that was not has become U+FFFD. */
void text_append_valid(struct buffer *out, struct span text);
/* The last `lines` lines of `text`, and of those at most `bytes`, without the final newline. */
struct span text_tail(struct span text, size_t lines, size_t bytes);

#endif
