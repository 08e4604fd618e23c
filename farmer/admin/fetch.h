/* Brings home what the envs of a project have written, from all of its farms at once. */
#ifndef FARMER_ADMIN_FETCH_H
#define FARMER_ADMIN_FETCH_H

#include "farmer/lease/project.h"

struct fetch_request {
    struct project *project;
    const char *path; /* A file or a folder, by the absolute path that it has in the trainer. */
    /* Where each farm gets a folder named after it. NULL is the folder `path`, or the file's. */
    const char *destination;
};

/* Appends the path of each file that it has written to `written`, with a NUL after it. A farm that
 * fails is logged as a warning, unless all do. No file is ever left half-written. */
FARM_MUST_CHECK enum farm_status farmer_fetch(struct farmer *farmer,
                                              const struct fetch_request *request,
                                              struct buffer *written, struct farm_error *err);

#endif
