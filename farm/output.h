/* What a template or a worker prints. It is always read, so printing never blocks, and only its end
 * is kept. */
#ifndef FARM_OUTPUT_H
#define FARM_OUTPUT_H

#include "farm/server.h"

/* All zeroes is an output that is not open. */
struct output {
    struct event *readable;
    struct buffer kept;
    bool forwarded; /* Also copied to standard error, at a bounded rate. */
};

/* Returns the end to print to, or -1 with errno. */
int output_open(struct output *output, struct server *server);
/* Reads what is waiting, and gives the last lines. */
struct span output_tail(struct output *output, size_t lines);
void output_close(struct output *output);

#endif
