/* The protocol's constants and its MessagePack-RPC envelope. docs/protocol.md is the reference. */
#ifndef COMMON_PROTOCOL_RPC_H
#define COMMON_PROTOCOL_RPC_H

#include "common/base/error.h"
#include "common/base/id.h"
#include "common/msgpack/scanner.h"

#define PROTOCOL_VERSION 1
#define MAX_FARM_CAPACITY 65536

/* The env to ask for when the holder brings its own factories. */
#define CODE_ENV_NAME "<code>"

#define DEFAULT_MAX_MESSAGE ((size_t)256 << 20)
#define MAX_GREETING 4096         /* Bytes in a message before `hello` has succeeded. */
#define MAX_CALLS_IN_FLIGHT 8192  /* On one connection. */
#define MAX_ITEMS_IN_FLIGHT 65536 /* On one connection. */
#define MAX_RESERVATIONS 64       /* On one connection. */

/* Upper bounds, in bytes, for whoever must fit items into a message: what surrounds the items of a
 * `run` request, and what surrounds one item's argument or result. */
#define REQUEST_OVERHEAD 32
#define ITEM_OVERHEAD 64

/* What can be asked of an env. Only the farm asks for OP_MAKE, OP_CLOSE and OP_FORK. */
enum op {
    OP_STEP,
    OP_RESET,
    OP_CALL,
    OP_INSPECT,
    OP_RESTORE,
    OP_MAKE,
    OP_RESUME,
    OP_CLOSE,
    OP_FORK,
    OP_DEPART
};
#define OP_COUNT (OP_DEPART + 1)

const char *op_name(enum op op);
/* False for an unknown name, and for the operations that only the farm may ask for. */
bool op_from_name(struct span name, enum op *op);

enum autoreset { AUTORESET_DISABLED, AUTORESET_NEXT_STEP, AUTORESET_SAME_STEP };

const char *autoreset_name(enum autoreset mode);
bool autoreset_from_name(struct span name, enum autoreset *mode);

enum rpc_kind { RPC_REQUEST = 0, RPC_RESPONSE = 1, RPC_NOTIFICATION = 2 };

struct rpc_message {
    enum rpc_kind kind;
    uint32_t id;
    struct span method; /* Its text. */
    struct span params; /* A packed array. */
    struct span error;  /* Of a response: packed, and nil on success. */
    struct span result;
};

/* `message` is exactly one value, as a scanner found it. */
bool rpc_read(struct span message, struct rpc_message *out);
/* The caller appends `params` values. */
void rpc_pack_request(struct buffer *out, uint32_t id, const char *method, size_t params);
void rpc_pack_notification(struct buffer *out, const char *method, size_t params);
/* The caller appends the result. */
void rpc_pack_success(struct buffer *out, uint32_t id);
/* `error` is as rpc_pack_error() makes it. */
void rpc_pack_failure(struct buffer *out, uint32_t id, struct span error);
/* [name, message], or [name, message, details] if there are details, which are a packed map. */
void rpc_pack_error(struct buffer *out, enum farm_status status, const char *message,
                    struct span details);
/* Fills `err` from such an error, made safe to print, and returns its status. Never FARM_OK. */
enum farm_status rpc_read_error(struct span error, struct farm_error *err);

#endif
