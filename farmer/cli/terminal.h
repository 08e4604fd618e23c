/* Printing text that is safe on a terminal, and handling Ctrl-C. */
#ifndef FARMER_CLI_TERMINAL_H
#define FARMER_CLI_TERMINAL_H

#include <stdio.h>

#include "farmer/cli/command.h"

/* Prints `lead`, then `text`, which may come from a farm or an env, then a newline. */
void terminal_print(FILE *stream, const char *lead, const char *text);

/* Notes that the JSON which was printed last tells of the command's failure already. */
void terminal_note_failure_printed(void);
/* Prints the failure as the one problem of a JSON document, unless that was noted. */
void terminal_print_json_failure(enum farm_status status, const char *message);

/* From now on SIGINT, SIGTERM, SIGHUP and SIGPIPE ask the command to stop. */
void terminal_catch_signals(void);
/* The signal that did so, or 0. */
int terminal_stop_signal(void);

/* Opens the invocation's farm list. The farmer prints its warnings, and its waits end on a stop. */
FARM_MUST_CHECK enum farm_status terminal_open_farmer(const struct invocation *invocation,
                                                      struct farmer **out, struct farm_error *err);

#endif
