#include "farmer/admin/fanout.h"

#include "farmer/net/blocking.h"

#define LARGEST_ANSWER ((size_t)32 << 20)

enum farm_status fanout_init(struct fanout *fanout, struct farmer *farmer, const char *name,
                             mono_ms patience, struct farm_error *err)
{
    *fanout = (struct fanout){.patience = patience};
    enum farm_status status = selection_make(&fanout->selection, farmer, name, patience, err);
    if (status != FARM_OK)
        return status;
    fanout->dialogues = calloc(fanout->selection.count + 1, sizeof *fanout->dialogues);
    if (!fanout->dialogues)
        return farm_out_of_memory(err);

    while (fanout->count < fanout->selection.count) {
        struct dialogue *dialogue = &fanout->dialogues[fanout->count];
        dialogue->fanout = fanout;
        dialogue->farm = fanout->selection.farms[fanout->count++];
        dialogue->row = json_pack("{so sn}", "farm",
                                  document_text(span_of_text(dialogue->farm->name)), "error");
        if (!dialogue->row)
            return farm_out_of_memory(err);
    }
    return FARM_OK;
}

void fanout_free(struct fanout *fanout)
{
    for (size_t i = 0; i < fanout->count; i++)
        json_decref(fanout->dialogues[i].row);
    free(fanout->dialogues);
    selection_free(&fanout->selection);
}

struct buffer *dialogue_ask(struct dialogue *dialogue, const char *method, size_t params)
{
    dialogue->request = connection_request(dialogue->connection, method, params);
    dialogue->sent = false;
    dialogue->send_at = 0;
    return &dialogue->connection->stream.out;
}

enum farm_status dialogue_check(struct dialogue *dialogue, const struct rpc_message *answer)
{
    if (!wire_is_nil(answer->error))
        return rpc_read_error(answer->error, &dialogue->failure);
    if (wire_type_of(answer->result) != WIRE_MAP || answer->result.size > LARGEST_ANSWER)
        return farm_fail(&dialogue->failure, FARM_EPROTOCOL, "its answer makes no sense");
    return FARM_OK;
}

enum farm_status dialogue_take(struct dialogue *dialogue, const struct rpc_message *answer)
{
    enum farm_status status = dialogue_check(dialogue, answer);

    if (status != FARM_OK)
        return status;
    json_t *result = document_from_wire(answer->result);
    json_object_update_missing(dialogue->row, result);
    json_decref(result);
    return FARM_OK;
}

static bool is_holding_back(const struct dialogue *dialogue)
{
    return dialogue->request && !dialogue->sent;
}

static enum farm_status listen_to(struct dialogue *dialogue, mono_ms now)
{
    struct fanout *fanout = dialogue->fanout;
    struct rpc_message answer = {0};
    enum farm_status status = connection_advance(dialogue->connection, now, &dialogue->failure);
    bool begun = dialogue->request != 0;

    if (status != FARM_OK || !connection_is_ready(dialogue->connection))
        return status;
    while (begun && answer.id != dialogue->request) {
        status = connection_next_reply(dialogue->connection, &answer, &dialogue->failure);
        if (status != FARM_OK || !answer.id)
            return status;
    }
    dialogue->turn += begun;
    dialogue->request = 0;
    dialogue->patience = fanout->patience;
    return fanout->next_request(fanout->context, dialogue, begun ? &answer : NULL);
}

static enum farm_status speak_to(struct dialogue *dialogue, mono_ms now)
{
    if (is_holding_back(dialogue) && now < dialogue->send_at) {
        task_unwatch(&dialogue->task); /* Advancing the connection would send the request. */
        task_wake_at(&dialogue->task, dialogue->send_at);
        return FARM_OK;
    }
    bool sends = is_holding_back(dialogue);
    if (sends) {
        dialogue->sent = true;
        dialogue->asked_at = now;
        dialogue->asked_us = clock_us();
    }
    if (now >= dialogue->asked_at + dialogue->patience)
        return farm_fail(&dialogue->failure, FARM_ETIMEOUT, "no answer within %g s",
                         clock_to_seconds(dialogue->patience));
    task_wake_at(&dialogue->task, dialogue->asked_at + dialogue->patience);
    return sends ? connection_send(dialogue->connection, &dialogue->failure) : FARM_OK;
}

static void end_dialogue(struct dialogue *dialogue)
{
    dialogue->fanout->unfinished -= dialogue->connection != NULL;
    connection_close(&dialogue->connection);
    task_stop(&dialogue->task);
}

static void advance(struct task *task, mono_ms now)
{
    struct dialogue *dialogue = list_item(task, struct dialogue, task);
    enum farm_status status = is_holding_back(dialogue) ? FARM_OK : listen_to(dialogue, now);
    bool finished = connection_is_ready(dialogue->connection) && !dialogue->request;

    if (status == FARM_OK && !finished)
        status = speak_to(dialogue, loop_now(task->loop));
    dialogue->failure.status = status;
    dialogue->reached = dialogue->connection->state;
    dialogue->was_refused = dialogue->connection->was_refused;
    if (status != FARM_OK || finished)
        end_dialogue(dialogue);
}

/* Each has a new connection, since one that has lain idle may have died unnoticed. */
static bool begin_dialogues(struct fanout *fanout, struct loop *loop)
{
    mono_ms now = loop_now(loop);

    for (size_t i = 0; i < fanout->count; i++) {
        struct dialogue *dialogue = &fanout->dialogues[i];
        task_init(&dialogue->task, loop, advance);
        dialogue->asked_at = now;
        dialogue->patience = fanout->patience;
        dialogue->connection = connection_open(dialogue->farm, &dialogue->task, now);
        fanout->unfinished += dialogue->connection != NULL;
        task_wake(&dialogue->task);
    }
    return fanout->unfinished == fanout->count;
}

static bool is_finished(void *fanout)
{
    return !((struct fanout *)fanout)->unfinished;
}

static enum farm_status run_on(struct fanout *fanout, struct loop *loop, struct farm_error *err)
{
    struct farmer *farmer = fanout->selection.farmer;
    struct subscription farmer_closed = {0};
    struct loop_wait wait;

    loop_wait_begin(&wait, loop, is_finished, fanout);
    notice_subscribe(&farmer->list_changed, &farmer_closed, &wait.task);
    enum farm_status status = begin_dialogues(fanout, loop)
                                  ? farmer_block(farmer, &wait, NEVER, err)
                                  : farm_out_of_memory(err);
    for (size_t i = 0; i < fanout->count; i++)
        end_dialogue(&fanout->dialogues[i]);
    notice_unsubscribe(&farmer_closed);
    loop_wait_end(&wait);
    return status;
}

/* It has a loop of its own, so that converting large answers holds up no batch. */
enum farm_status fanout_run(struct fanout *fanout, dialogue_step *next_request, void *context,
                            struct farm_error *err)
{
    struct loop loop;
    enum farm_status status = loop_open(&loop, err);

    fanout->next_request = next_request;
    fanout->context = context;
    if (status == FARM_OK) {
        loop_lock(&loop);
        status = run_on(fanout, &loop, err);
        loop_unlock(&loop);
    }
    loop_free(&loop);
    return status;
}
