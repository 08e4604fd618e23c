/* Showing, inside a message, what someone typed. */
#ifndef COMMON_BASE_QUOTE_H
#define COMMON_BASE_QUOTE_H

#define QUOTE_MAX_BYTES 80

struct quoted {
    char text[4 * QUOTE_MAX_BYTES + 8];
};

/* `typed` in double quotes, cut to one short line, and safe on a terminal. Use `quote(x).text` as
 * an argument: it lasts until the end of that statement. */
struct quoted quote(const char *typed);

#endif
