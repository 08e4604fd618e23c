#include "common/msgpack/scanner.h"

static enum farm_status refuse_opening(uint8_t first, struct farm_error *err)
{
    if (first == TLS_FIRST_BYTE)
        return farm_fail(err, FARM_EPROTOCOL, "the peer speaks TLS, but this side has no key");
    if (first >= 'A' && first <= 'Z')
        return farm_fail(err, FARM_EPROTOCOL,
                         "the peer sent text, such as HTTP; this is MessagePack-RPC");
    return farm_fail(err, FARM_EPROTOCOL, "a message must be a MessagePack array");
}

static bool opens_array(uint8_t first)
{
    return (first & 0xf0) == 0x90 || first == 0xdc || first == 0xdd;
}

static enum farm_status refuse_excess(size_t least_size, size_t max_size, size_t elements,
                                      struct farm_error *err)
{
    if (least_size > max_size)
        return farm_fail(err, FARM_ELIMIT, "a message of %zu bytes or more passes the limit of %zu",
                         least_size, max_size);
    if (elements > MAX_ELEMENTS)
        return farm_fail(err, FARM_ELIMIT, "a message has more than %zu elements", MAX_ELEMENTS);
    return farm_fail(err, FARM_ELIMIT, "a message is nested more than %d deep", MAX_DEPTH);
}

enum farm_status scanner_scan(struct scanner *scanner, struct span input, size_t max_size,
                              size_t *size, struct farm_error *err)
{
    /* Copies, since the compiler must assume that each byte read is part of the scanner. */
    size_t offset = scanner->offset;
    size_t elements = scanner->elements;
    size_t depth = scanner->depth;
    size_t children;

    *size = 0;
    if (!offset && input.size && !opens_array(input.data[0]))
        return refuse_opening(input.data[0], err);
    while (offset < input.size) {
        size_t length = wire_measure(input.data + offset, input.size - offset, &children);
        if (!length && input.data[offset] == 0xc1)
            return farm_fail(err, FARM_EPROTOCOL, "byte 0xc1 is not MessagePack");
        size_t least_end = offset + length + children;
        if (least_end > max_size || elements + children > MAX_ELEMENTS ||
            (children && depth == MAX_DEPTH))
            return refuse_excess(least_end, max_size, elements + children, err);
        if (!length || length > input.size - offset)
            break;

        offset += length;
        if (children) {
            elements += children;
            scanner->left[depth++] = (uint32_t)children;
            continue;
        }
        while (depth && --scanner->left[depth - 1] == 0)
            depth--;
        if (!depth) {
            *size = offset;
            offset = elements = 0;
            break;
        }
    }
    scanner->offset = offset;
    scanner->elements = elements;
    scanner->depth = depth;
    return FARM_OK;
}
