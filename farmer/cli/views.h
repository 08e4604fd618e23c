/* The documents of farmer_ask(), printed for people. Their text is already safe on a terminal, but
 * may hold newlines and tabs. */
#ifndef FARMER_CLI_VIEWS_H
#define FARMER_CLI_VIEWS_H

#include <stdio.h>

#include "common/config/json_document.h"

typedef void view(const json_t *document);

view view_status, view_leases, view_logs, view_errors, view_trace, view_check;

/* The problems and hints, each with its remedy. */
void view_findings(FILE *stream, const json_t *document);

#endif
