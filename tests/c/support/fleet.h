/* Farms of counting envs, plain or keyed, and the steps that tests of placement, connections and
 * waiting share. A call that does not return a status fails the test if it fails. */
#ifndef TESTS_SUPPORT_FLEET_H
#define TESTS_SUPPORT_FLEET_H

#include <pthread.h>
#include <stdatomic.h>

#include "tests/c/support/client.h"
#include "tests/c/support/proxy.h"

/* Seconds, for what should happen at once. */
#define FLEET_PATIENCE 20

/* From now on, the farms and farmers that are made here share a key. */
void fleet_use_key(bool keyed);

/* Offers "probe". `lease_ttl` is as for the flag. */
struct test_farm *fleet_farm(int capacity, const char *lease_ttl);
/* Starts a farm like the last one on the port of one that has ended. */
struct test_farm *fleet_restart(const struct test_farm *ended);
/* A figure from the farm's answer to describe, such as "leased" or "waiting". */
size_t fleet_count(const struct test_farm *farm, const char *figure);

/* A farm list of these addresses: FLEET_LIST(a->address, proxy_address(b)). */
#define FLEET_LIST(...) fleet_list(ARGS(__VA_ARGS__))
const char *fleet_list(const char *const *addresses);
struct farmer *fleet_open(const char *list);

/* Both are reset. */
struct farmer_lease *fleet_lease(struct farmer *farmer);
struct farmer_batch *fleet_batch(struct farmer *farmer, size_t count);
enum farm_status fleet_step(struct farmer_lease *lease, double value, enum probe_command command,
                            struct probe_observation *seen);
/* Steps with the value `number`, and requires that the env has had just the steps 1 to `number`. */
void fleet_count_to(struct farmer_lease *lease, size_t number);
/* Steps each env with the value 1. */
enum farm_status fleet_step_all(struct farmer_batch *batch);
size_t fleet_envs_on(const struct farmer_batch *batch, const char *address);

/* A batch that is being acquired on another thread. */
struct fleet_waiter {
    pthread_t thread;
    struct farmer *farmer;
    size_t count;
    struct farmer_batch *batch;
    enum farm_status status;
    struct farm_error err;
    atomic_bool done;
};

void fleet_begin_waiting(struct fleet_waiter *waiter, struct farmer *farmer, size_t count);
struct farmer_batch *fleet_finish_waiting(struct fleet_waiter *waiter);

#endif
