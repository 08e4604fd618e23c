#include "common/scanner.h"

#include "common/tls.h"

static enum farm_status refuse_opening(uint8_t first, struct farm_error *err)
{
    if (first == TLS_FIRST_BYTE)
        return farm_fail(err, FARM_EPROTOCOL, "the peer speaks TLS, but this side has no key");
    if (first >= 'A' && first <= 'Z')
        return farm_fail(err, FARM_EPROTOCOL,
                         "the peer sent text, such as HTTP; this is MessagePack-RPC");
    return farm_fail(err, FARM_EPROTOCOL, "a message must be a MessagePack array");
}

/* `end` is the least length that the message can have with this token in it. */
static enum farm_status check_limits(const struct scanner *scanner, size_t end, size_t children,
                                     size_t max_size, struct farm_error *err)
{
    if (end > max_size)
        return farm_fail(err, FARM_ELIMIT, "a message of %zu bytes or more passes the limit of %zu",
                         end, max_size);
    if (scanner->elements + children > MAX_ELEMENTS)
        return farm_fail(err, FARM_ELIMIT, "a message has more than %zu elements", MAX_ELEMENTS);
    if (children && scanner->depth == MAX_DEPTH)
        return farm_fail(err, FARM_ELIMIT, "a message is nested more than %d deep", MAX_DEPTH);
    return FARM_OK;
}

enum farm_status scanner_scan(struct scanner *scanner, struct span input, size_t max_size,
                              size_t *size, struct farm_error *err)
{
    *size = 0;
    while (scanner->offset < input.size) {
        struct wire_token token;
        struct span rest = {input.data + scanner->offset, input.size - scanner->offset};
        size_t length = wire_header(rest, &token);
        if (!length)
            break;
        if (!scanner->offset && token.type != WIRE_ARRAY)
            return refuse_opening(input.data[0], err);
        if (token.type == WIRE_BAD)
            return farm_fail(err, FARM_EPROTOCOL, "byte 0xc1 is not MessagePack");

        length += wire_content_size(&token);
        size_t children = wire_children(&token);
        enum farm_status status =
            check_limits(scanner, scanner->offset + length + children, children, max_size, err);
        if (status != FARM_OK)
            return status;
        if (length > rest.size)
            break;

        scanner->offset += length;
        if (children) {
            scanner->elements += children;
            scanner->left[scanner->depth++] = (uint32_t)children;
            continue;
        }
        while (scanner->depth && --scanner->left[scanner->depth - 1] == 0)
            scanner->depth--;
        if (!scanner->depth) {
            *size = scanner->offset;
            scanner->offset = scanner->elements = 0;
            break;
        }
    }
    return FARM_OK;
}
