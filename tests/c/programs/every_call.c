/* A trainer that knows only farmer.h. It runs beside quest.py, and aborts at the first surprise.
 *
 *     every_call PYTHON MASKED_PLUGIN */
#undef NDEBUG
#include <assert.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <farmer.h>

#define QUEST "quest:Quest"
#define WAITERS 100
#define OPTIONS(...) ((const struct farmer_option[]){__VA_ARGS__, {NULL, NULL}})

static struct farmer *farmer;
static struct farm_error err;
static const struct farmer_result *result;

static void ok(enum farm_status status)
{
    if (status == FARM_OK)
        return;
    (void)fprintf(stderr, "%s\n", err.message);
    abort();
}

static void fails(enum farm_status status, enum farm_status wanted, const char *words)
{
    if (status == wanted && strstr(err.message, words))
        return;
    (void)fprintf(stderr, "wanted \"%s\", got status %d: %s\n", words, status, err.message);
    abort();
}

static bool says(struct farmer_value value, const char *wanted)
{
    size_t size;
    const char *text = farmer_value_text(value, &size);
    return text && size == strlen(wanted) && memcmp(text, wanted, size) == 0;
}

static double number(struct farmer_value value)
{
    double read;
    assert(farmer_value_read(value, FARMER_FLOAT64, &read, 1));
    return read;
}

static struct farmer_value in(enum farmer_part part, const char *key)
{
    return farmer_value_get(farmer_result_value(result, part), key);
}

static void read_values(struct farmer_lease *lease)
{
    float place[2];
    bool mask[3];

    ok(farmer_step_json(lease, "{\"say\": \"hi\", \"move\": [1, 2.5]}", &result, &err));
    assert(!result->observation && says(in(FARMER_OBSERVATION, "mission"), "you said hi"));
    struct farmer_value where = in(FARMER_OBSERVATION, "place");
    assert(farmer_value_read(farmer_value_at(where, 0), FARMER_FLOAT32, place, 2));
    assert(place[0] == 1 && place[1] == 2.5F && number(farmer_value_at(where, 1)) == 1);
    assert(farmer_value_read(in(FARMER_INFO, "action_mask"), FARMER_BOOL, mask, 3));
    assert(mask[0] && !mask[1] && mask[2]);
    struct farmer_value item =
        farmer_value_at(farmer_value_get(in(FARMER_INFO, "bag"), "items"), 0);
    assert(says(farmer_value_get(item, "name"), "café"));
    assert(says(farmer_value_key(item, 1), "weight") && number(farmer_value_at(item, 1)) == 1.5);
    assert(farmer_value_kind(farmer_value_get(in(FARMER_INFO, "a"), "b")) == FARMER_VALUE_ABSENT);
    assert(farmer_value_kind(farmer_result_value(result, FARMER_RETURNED)) == FARMER_VALUE_ABSENT);
}

static void make_calls(struct farmer_lease *lease)
{
    enum farmer_dtype dtype;
    size_t dims[3];

    ok(farmer_set_attr(lease, "level", "5", &err));
    ok(farmer_call(lease, "add", "[10]", "{\"second\": 100}", &result, &err));
    assert(number(farmer_result_value(result, FARMER_RETURNED)) == 115);
    ok(farmer_render(lease, &result, &err));
    struct farmer_value frame = farmer_result_value(result, FARMER_RETURNED);
    assert(farmer_value_shape(frame, &dtype, dims, 3) == 3 && dtype == FARMER_UINT8 &&
           dims[1] == 4);
}

static void make_mistakes(struct farmer_lease *lease)
{
    fails(farmer_call(lease, "add", "10", NULL, &result, &err), FARM_EINVAL, "a JSON array");
    fails(farmer_call(lease, "add", NULL, NULL, &result, &err), FARM_EENV, "TypeError");
    fails(farmer_step(lease, "", 0, &result, &err), FARM_EINVAL, "as JSON");
    fails(farmer_step_json(lease, "{\"say\": \"hi\"}", NULL, &err), FARM_EINVAL, "\"move\"");
    fails(farmer_step_json(lease, "{\"say\": \"\", \"move\": [0, 0], \"fly\": 1}", NULL, &err),
          FARM_EINVAL, "a key that the Dict space lacks");
    fails(farmer_acquire(farmer, "./absent.so", 30, NULL, &lease, &err), FARM_EFAULT, "absent.so");
}

static void use_a_lease(void)
{
    struct farmer_lease *lease;

    ok(farmer_acquire(farmer, QUEST, 60, NULL, &lease, &err));
    ok(farmer_reset(lease, NULL, NULL, &result, &err));
    make_mistakes(lease);
    read_values(lease);
    make_calls(lease);
    farmer_release(lease);
}

static uint64_t next_tag(struct farmer_queue *queue)
{
    uint64_t tag;

    for (double timeout; !farmer_queue_advance(queue, &tag, 1, &timeout);)
        poll(&(struct pollfd){farmer_queue_fd(queue), POLLIN, 0}, 1, (int)(timeout * 1000));
    return tag;
}

static void await_batch(struct farmer_queue *queue, struct farmer_batch *batch)
{
    assert(next_tag(queue) == 7);
    ok(farmer_batch_finish(batch, &err));
    result = farmer_batch_result(batch, 1);
}

static void replay_a_queued_batch(struct farmer_queue *queue)
{
    const char *actions[] = {"{\"say\": \"a\", \"move\": [0, 0]}",
                             "{\"say\": \"bye\", \"move\": [0, 0]}"};
    struct farmer_batch *batch;

    ok(farmer_queue_acquire_batch(queue, 7, QUEST, 2, 60,
                                  OPTIONS({"on_fault", "replay"}, {"autoreset", "same_step"}),
                                  &batch, &err));
    fails(farmer_batch_reset(batch, NULL, NULL, NULL, &err), FARM_EINVAL, "not been finished");
    await_batch(queue, batch);
    ok(farmer_batch_reset(batch, NULL, NULL, NULL, &err));
    await_batch(queue, batch);
    pid_t worker = (pid_t)number(in(FARMER_INFO, "pid"));
    ok(farmer_batch_set_attr(batch, (const bool[]){false, true}, "level", "3", &err));
    await_batch(queue, batch);
    assert(kill(worker, SIGKILL) == 0);
    ok(farmer_batch_step_json(batch, actions, &err));
    assert(farmer_batch_step_json(batch, actions, &err) != FARM_OK);
    await_batch(queue, batch);
    assert(farmer_batch_counter(batch, "replays") == 1 && result->terminated);
    assert(says(in(FARMER_FINAL_OBSERVATION, "mission"), "you said bye"));
    assert(farmer_value_count(in(FARMER_FINAL_INFO, "action_mask")) == 3);
    assert(number(farmer_value_at(in(FARMER_OBSERVATION, "place"), 1)) == 3);
    farmer_batch_release(batch);
}

/* Far more leases are asked for than there are slots, and each plays one step. */
static void queue_for_slots(struct farmer_queue *queue, const char *plugin)
{
    struct farmer_lease *leases[WAITERS];
    int turns[WAITERS] = {0};

    for (uint64_t i = 0; i < WAITERS; i++)
        ok(farmer_queue_acquire(queue, i, plugin, 60, NULL, &leases[i], &err));
    fails(farmer_finish(leases[WAITERS - 1], NULL, &err), FARM_ETIMEOUT, "");
    farmer_release(leases[WAITERS - 1]);
    farmer_queue_close(queue); /* Its leases keep it. */
    for (int left = WAITERS - 1; left;) {
        uint64_t tag = next_tag(queue);
        int8_t mask[2];
        ok(farmer_finish(leases[tag], &result, &err));
        if (++turns[tag] == 1) {
            ok(farmer_reset(leases[tag], &tag, NULL, &result, &err));
            assert(!result);
        } else if (turns[tag] == 2) {
            assert(farmer_value_read(in(FARMER_INFO, "action_mask"), FARMER_INT8, mask, 2));
            assert(!mask[0] && mask[1]);
            ok(farmer_step_json(leases[tag], "1", NULL, &err));
        } else {
            assert(result->reward == -1);
            farmer_release(leases[tag]);
            left--;
        }
    }
}

int main(int argc, char **argv)
{
    struct farmer_queue *queue;

    assert(argc == 3);
    ok(farmer_open_local(OPTIONS({"capacity", "4"}, {"python", argv[1]}), &farmer, &err));
    use_a_lease();
    ok(farmer_queue_open(farmer, &queue, &err));
    replay_a_queued_batch(queue);
    queue_for_slots(queue, argv[2]);
    farmer_close(farmer);
    puts("all as expected");
    return 0;
}
