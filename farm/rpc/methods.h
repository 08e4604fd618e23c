/* The RPC methods. docs/protocol.md describes each. */
#ifndef FARM_RPC_METHODS_H
#define FARM_RPC_METHODS_H

#include "farm/rpc/connection.h"

/* On FARM_OK a method has replied, or has arranged to. Otherwise its caller sends the error. */
typedef enum farm_status method(const struct request *request, struct farm_error *err);

struct method_entry {
    const char *name;
    method *run;
};

/* Runs the method of that name, and sends its error if it fails. */
void methods_dispatch(const struct request *request, struct span name);

/* A token is text of 1 to ID_LENGTH characters. Nil gives a random one. */
FARM_MUST_CHECK enum farm_status methods_read_token(struct span packed, struct id *token,
                                                    struct farm_error *err);

#endif
