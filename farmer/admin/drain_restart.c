/* The topics "drain" and "restart". */
#include "common/msgpack/writer.h"
#include "farmer/admin/query.h"

static enum farm_status drain(void *context, struct dialogue *dialogue,
                              const struct rpc_message *answer)
{
    const struct query *query = context;

    if (answer)
        return dialogue_take(dialogue, answer);
    pack_bool(dialogue_ask(dialogue, "drain", 1), !query->question.undo);
    return FARM_OK;
}

static enum farm_status restart(void *context, struct dialogue *dialogue,
                                const struct rpc_message *answer)
{
    const struct question *question = &((const struct query *)context)->question;

    if (answer)
        return dialogue_take(dialogue, answer);
    struct buffer *out = dialogue_ask(dialogue, "restart", 1);
    pack_map(out, question->capacity ? 2 : 1);
    pack_field_bool(out, "force", question->force);
    if (question->capacity)
        pack_field_uint(out, "capacity", question->capacity);
    return FARM_OK;
}

const struct topic drain_topic = {
    .name = "drain", .options = {"undo"}, .changes_farm = true, .next_request = drain};
const struct topic restart_topic = {.name = "restart",
                                    .options = {"capacity", "force"},
                                    .changes_farm = true,
                                    .next_request = restart};
