#include "common/protocol/rpc.h"

#include "common/base/text.h"
#include "common/msgpack/writer.h"

#define MAX_ERROR_TEXT ((size_t)16 << 10)

static const char *const op_names[OP_COUNT] = {
    [OP_STEP] = "step",       [OP_RESET] = "reset",     [OP_CALL] = "call",
    [OP_INSPECT] = "inspect", [OP_RESTORE] = "restore", [OP_MAKE] = "construct",
    [OP_RESUME] = "resume",   [OP_DEPART] = "depart",   [OP_CLOSE] = "close",
    [OP_FORK] = "fork",
};

static const char *const autoreset_names[] = {
    [AUTORESET_DISABLED] = "disabled",
    [AUTORESET_NEXT_STEP] = "next_step",
    [AUTORESET_SAME_STEP] = "same_step",
};

/* `count` if it is none of them. */
static size_t index_of(struct span name, const char *const *names, size_t count)
{
    size_t index = 0;
    while (index < count && !span_is(name, names[index]))
        index++;
    return index;
}

const char *op_name(enum op op)
{
    return op_names[op];
}

bool op_from_name(struct span name, enum op *op)
{
    *op = (enum op)index_of(name, op_names, OP_COUNT);
    return *op < OP_COUNT && *op != OP_MAKE && *op != OP_CLOSE && *op != OP_FORK;
}

const char *autoreset_name(enum autoreset mode)
{
    return autoreset_names[mode];
}

bool autoreset_from_name(struct span name, enum autoreset *mode)
{
    size_t index = index_of(name, autoreset_names, AUTORESET_SAME_STEP + 1);
    if (index > AUTORESET_SAME_STEP)
        return false;
    *mode = (enum autoreset)index;
    return true;
}

bool rpc_read(struct span message, struct rpc_message *out)
{
    struct reader reader = reader_of(message);
    size_t count = read_array(&reader);
    uint64_t kind = read_uint(&reader);

    *out = (struct rpc_message){0};
    if (kind > RPC_NOTIFICATION || count != (kind == RPC_NOTIFICATION ? 3 : 4))
        return false;
    uint64_t id = kind == RPC_NOTIFICATION ? 0 : read_uint(&reader);
    out->kind = (enum rpc_kind)kind;
    out->id = (uint32_t)id;
    if (kind == RPC_RESPONSE)
        out->error = read_value(&reader);
    else
        out->method = read_text(&reader);

    struct span last = {reader.at, (size_t)(reader.end - reader.at)};
    *(kind == RPC_RESPONSE ? &out->result : &out->params) = last;
    return !reader.failed && id <= UINT32_MAX &&
           (kind == RPC_RESPONSE || wire_type_of(last) == WIRE_ARRAY);
}

static void pack_envelope(struct buffer *out, enum rpc_kind kind, uint32_t id)
{
    pack_array(out, 4);
    pack_uint(out, kind);
    pack_uint(out, id);
}

void rpc_pack_request(struct buffer *out, uint32_t id, const char *method, size_t params)
{
    pack_envelope(out, RPC_REQUEST, id);
    pack_text(out, method);
    pack_array(out, params);
}

void rpc_pack_notification(struct buffer *out, const char *method, size_t params)
{
    pack_array(out, 3);
    pack_uint(out, RPC_NOTIFICATION);
    pack_text(out, method);
    pack_array(out, params);
}

void rpc_pack_success(struct buffer *out, uint32_t id)
{
    pack_envelope(out, RPC_RESPONSE, id);
    pack_nil(out);
}

void rpc_pack_failure(struct buffer *out, uint32_t id, struct span error)
{
    pack_envelope(out, RPC_RESPONSE, id);
    pack_raw(out, error);
    pack_nil(out);
}

void rpc_pack_error(struct buffer *out, enum farm_status status, const char *message,
                    struct span details)
{
    struct buffer safe = {0};

    text_append_safe(&safe, span_of_text(message));
    pack_array(out, details.size ? 3 : 2);
    pack_text(out, farmer_status_name(status));
    pack_str(out, buffer_span(&safe));
    buffer_append(out, details.data, details.size);
    buffer_free(&safe);
}

static enum farm_status status_from_name(struct span name)
{
    for (int status = FARM_OK + 1; status < STATUS_COUNT; status++) {
        if (span_is(name, farmer_status_name((enum farm_status)status)))
            return (enum farm_status)status;
    }
    return FARM_EPROTOCOL;
}

enum farm_status rpc_read_error(struct span error, struct farm_error *err)
{
    enum farm_status status = status_from_name(wire_text(wire_at(error, 0)));
    struct span message = wire_text(wire_at(error, 1));
    struct span traceback = wire_text(wire_get(wire_at(error, 2), "traceback"));
    struct buffer text = {0};

    message.size = message.size < MAX_ERROR_TEXT ? message.size : MAX_ERROR_TEXT;
    text_append_safe(&text, message.size ? message : span_of_text("an error without a message"));
    if (traceback.size) {
        buffer_printf(&text, "\n");
        text_append_safe(&text, text_tail(traceback, SIZE_MAX, MAX_ERROR_TEXT));
    }
    error_set(err, status, "%s", buffer_text(&text));
    buffer_free(&text);
    return status;
}
