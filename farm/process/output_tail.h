/* What a template or a worker prints. It is always read, so printing never blocks, and only its end
 * is kept. */
#ifndef FARM_PROCESS_OUTPUT_TAIL_H
#define FARM_PROCESS_OUTPUT_TAIL_H

#include "farm/loop/context.h"

/* Receives everything that is printed, and then an empty span when the output is closed. */
typedef void output_sink(void *context, struct span bytes);

/* All zeroes is an output that is not open. */
struct output_tail {
    struct event *readable;
    struct buffer kept;
    output_sink *sink;
    void *context;
    bool forwarded; /* Also copied to standard error, at a bounded rate. */
};

/* Opens a pipe and returns its write end for the process, or -1 with errno. */
int output_tail_open(struct output_tail *output, struct server *server, output_sink *sink,
                     void *context);
/* The same for a pipe that exists. It takes over `fd`, the end to read. */
void output_tail_adopt(struct output_tail *output, struct server *server, int fd, output_sink *sink,
                       void *context);
/* Reads what is waiting, and gives the last lines. */
struct span output_tail_lines(struct output_tail *output, size_t lines);
void output_tail_close(struct output_tail *output);

#endif
