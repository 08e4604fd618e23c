#include "tests/c/support/fleet.h"

#include <netinet/in.h>
#include <poll.h>
#include <unistd.h>

#include "common/msgpack/writer.h"
#include "common/net/stream.h"
#include "common/protocol/rpc.h"

enum { MOST_ENVS = 64, HELLO_ID = 1, DESCRIBE_ID = 2 };

static const char *key_file;
static int last_capacity;
static const char *last_lease_ttl;

void fleet_use_key(bool keyed)
{
    key_file = keyed ? temp_path("fleet.key") : NULL;
    if (keyed && access(key_file, F_OK) != 0)
        ASSERT_OK(key_generate(key_file, &client_error));
}

static struct test_farm *start_at(const char *address)
{
    return test_farm_start(ARGS("--env", test_format("probe=%s", built_plugin("probe")),
                                "--capacity", test_format("%d", last_capacity), "--lease-ttl",
                                last_lease_ttl, "--listen", address, key_file ? "--key-file" : NULL,
                                key_file));
}

struct test_farm *fleet_farm(int capacity, const char *lease_ttl)
{
    last_capacity = capacity;
    last_lease_ttl = lease_ttl;
    return start_at("127.0.0.1:0");
}

struct test_farm *fleet_restart(const struct test_farm *ended)
{
    return start_at(ended->address);
}

static void dial(struct stream *stream, uint16_t port)
{
    struct sockaddr_in address = {
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    struct key key;

    ck_assert_int_ge(fd, 0);
    (void)connect(fd, (struct sockaddr *)&address, sizeof address);
    ck_assert_int_eq(poll(&(struct pollfd){fd, POLLOUT, 0}, 1, FLEET_PATIENCE * 1000), 1);
    stream_init(stream, fd, DEFAULT_MAX_MESSAGE);
    if (key_file) {
        ASSERT_OK(key_load(key_file, &key, &client_error));
        stream->tls = tls_client(fd, &key);
    }
}

size_t fleet_count(const struct test_farm *farm, const char *figure)
{
    struct rpc_message reply = {0};
    struct stream stream;
    struct span message;

    dial(&stream, farm->port);
    rpc_pack_request(&stream.out, HELLO_ID, "hello", 1);
    pack_map(&stream.out, 1);
    pack_field_uint(&stream.out, "version", PROTOCOL_VERSION);
    rpc_pack_request(&stream.out, DESCRIBE_ID, "describe", 0);
    while (reply.id != DESCRIBE_ID) {
        ASSERT_OK(stream_flush(&stream, &client_error));
        ASSERT_OK(stream_next(&stream, &message, &client_error));
        if (message.size) {
            ck_assert(rpc_read(message, &reply));
            continue;
        }
        ck_assert_int_eq(poll(&(struct pollfd){stream.fd, POLLIN, 0}, 1, FLEET_PATIENCE * 1000), 1);
        ASSERT_OK(stream_fill(&stream, &client_error));
    }
    size_t count = wire_uint(wire_get(reply.result, figure), SIZE_MAX);
    ck_assert_msg(count != SIZE_MAX, "describe gave no %s", figure);
    close(stream.fd);
    stream_free(&stream);
    return count;
}

const char *fleet_list(const char *const *addresses)
{
    const char *entries = "";
    for (; *addresses; addresses++)
        entries = test_format("%s\"%s\",", entries, *addresses);
    return test_format("[%s]", entries);
}

struct farmer *fleet_open(const char *list)
{
    struct farmer *farmer;
    ASSERT_OK(farmer_open(list, OPTIONS({"key_file", key_file}), &farmer, &client_error));
    return farmer;
}

struct farmer_lease *fleet_lease(struct farmer *farmer)
{
    struct farmer_lease *lease;
    ASSERT_OK(farmer_acquire(farmer, "probe", FLEET_PATIENCE, NULL, &lease, &client_error));
    ASSERT_OK(farmer_reset(lease, NULL, NULL, NULL, &client_error));
    return lease;
}

struct farmer_batch *fleet_batch(struct farmer *farmer, size_t count)
{
    struct farmer_batch *batch;
    ASSERT_OK(
        farmer_batch_acquire(farmer, "probe", count, FLEET_PATIENCE, NULL, &batch, &client_error));
    ASSERT_OK(farmer_batch_reset(batch, NULL, NULL, NULL, &client_error));
    return batch;
}

enum farm_status fleet_step(struct farmer_lease *lease, double value, enum probe_command command,
                            struct probe_observation *seen)
{
    struct probe_action action = {value, command};
    const struct farmer_result *result;
    enum farm_status status = farmer_step(lease, &action, sizeof action, &result, &client_error);

    if (status == FARM_OK && seen)
        *seen = *probe_of(result);
    return status;
}

void fleet_count_to(struct farmer_lease *lease, size_t number)
{
    struct probe_observation seen = {0};
    double value = (double)number;
    enum farm_status status = fleet_step(lease, value, PROBE_NONE, &seen);

    ck_assert_msg(status == FARM_OK, "step %zu: %s", number, client_error.message);
    ck_assert_double_eq(seen.all_steps, value);
    ck_assert_double_eq(seen.sum, value * (value + 1) / 2);
}

enum farm_status fleet_step_all(struct farmer_batch *batch)
{
    struct probe_action actions[MOST_ENVS];
    size_t count = size_min(farmer_batch_count(batch), MOST_ENVS);

    for (size_t i = 0; i < count; i++)
        actions[i] = (struct probe_action){1, PROBE_NONE};
    return farmer_batch_step(batch, actions, count * sizeof *actions, &client_error);
}

size_t fleet_envs_on(const struct farmer_batch *batch, const char *address)
{
    size_t count = 0;
    for (size_t i = 0; i < farmer_batch_count(batch); i++)
        count += strcmp(farmer_batch_farm(batch, i), address) == 0;
    return count;
}

static void *wait_for_batch(void *context)
{
    struct fleet_waiter *waiter = context;
    waiter->status = farmer_batch_acquire(waiter->farmer, "probe", waiter->count, FLEET_PATIENCE,
                                          NULL, &waiter->batch, &waiter->err);
    waiter->done = true;
    return NULL;
}

void fleet_begin_waiting(struct fleet_waiter *waiter, struct farmer *farmer, size_t count)
{
    *waiter = (struct fleet_waiter){.farmer = farmer, .count = count};
    ck_assert_int_eq(pthread_create(&waiter->thread, NULL, wait_for_batch, waiter), 0);
}

struct farmer_batch *fleet_finish_waiting(struct fleet_waiter *waiter)
{
    pthread_join(waiter->thread, NULL);
    ck_assert_msg(waiter->status == FARM_OK, "%s", waiter->err.message);
    return waiter->batch;
}
