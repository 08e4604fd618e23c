/* Env arguments and reset options: typed as JSON, sent as MessagePack. */
#ifndef COMMON_CONFIG_JSON_TO_MSGPACK_H
#define COMMON_CONFIG_JSON_TO_MSGPACK_H

#include "common/base/buffer.h"
#include "common/base/error.h"

/* Appends the JSON object in `text` as a packed map. `what` names it in errors (FARM_EINVAL). */
FARM_MUST_CHECK enum farm_status json_to_msgpack(const char *text, const char *what,
                                                 struct buffer *out, struct farm_error *err);
/* The same for any JSON value. `text` may be NULL, which is refused. */
FARM_MUST_CHECK enum farm_status json_value_to_msgpack(const char *text, const char *what,
                                                       struct buffer *out, struct farm_error *err);

#endif
