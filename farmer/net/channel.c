#include "farmer/net/channel.h"

#include "farmer/net/context.h"

/* A lease has one call in flight at most. The other half of the limit is for the calls of leases
 * that have just been released. */
#define MOST_LEASES (MAX_CALLS_IN_FLIGHT / 2)

static struct channel_user *user_at(struct list *node)
{
    return list_item(node, struct channel_user, link);
}

static void set_idle(struct channel *channel, bool idle)
{
    struct farmer *farmer = channel->farm->farmer;

    if (channel->is_idle == idle)
        return;
    channel->is_idle = idle;
    farmer->idle_count += idle ? 1 : (size_t)-1;
    list_remove(&channel->farmer_link);
    list_append(idle ? &farmer->idle_channels : &farmer->busy_channels, &channel->farmer_link);
}

static void channel_free(struct channel *channel)
{
    set_idle(channel, false);
    if (channel->route)
        channel->route->handlers->free(channel->route);
    connection_close(&channel->connection);
    notice_unsubscribe(&channel->epoch_ended);
    notice_unsubscribe(&channel->list_changed);
    task_stop(&channel->task);
    list_remove(&channel->farm_link);
    list_remove(&channel->farmer_link);
    remote_farm_drop(channel->farm);
    free(channel);
}

static void break_connection(struct channel *channel, const struct farm_error *why, mono_ms now)
{
    /* The users may still look at how far the connection got. */
    struct connection *broken = channel->connection;

    channel->wants_connection = false;
    channel->doubt = NULL;
    list_each (node, &channel->reservations)
        user_at(node)->handlers->take_break(user_at(node), why, now);
    if (channel->route)
        channel->route->handlers->take_break(channel->route, why, now);
    channel->connection = NULL;
    connection_close(&broken);
}

static enum farm_status deliver(struct channel *channel, const struct rpc_message *reply,
                                mono_ms now, struct farm_error *err)
{
    enum farm_status status = FARM_OK;
    bool taken = false;

    if (channel->route)
        status = channel->route->handlers->take_reply(channel->route, reply, now, &taken, err);
    for (struct list *node = channel->reservations.next, *next;
         !taken && node != &channel->reservations; node = next) {
        next = node->next;
        status = user_at(node)->handlers->take_reply(user_at(node), reply, now, &taken, err);
    }
    return status;
}

static void note_progress(struct channel *channel, mono_ms now)
{
    const struct stream *stream = &channel->connection->stream;

    if (channel->moved != stream->moved && (stream_unsent(stream) || stream_unread(stream)))
        channel->transferring_at = now;
    channel->moved = stream->moved;
}

static enum farm_status receive(struct channel *channel, mono_ms now, struct farm_error *err)
{
    struct connection *connection = channel->connection;
    bool was_ready = connection_is_ready(connection);
    struct rpc_message reply;

    if (channel->doubt)
        return farm_fail(err, FARM_ELOST, "%s", channel->doubt);
    if (channel->task.events & EPOLLIN)
        channel->heard_at = now;
    enum farm_status status = connection_advance(connection, now, err);
    if (status != FARM_OK || !connection_is_ready(connection))
        return status;
    if (!was_ready) {
        list_each (node, &channel->reservations)
            user_at(node)->handlers->advance(user_at(node), now);
    }
    while (status == FARM_OK &&
           (status = connection_next_reply(connection, &reply, err)) == FARM_OK && reply.id)
        status = deliver(channel, &reply, now, err);
    note_progress(channel, now);
    return status;
}

static enum farm_status dial_and_receive(struct channel *channel, mono_ms now,
                                         struct farm_error *err)
{
    if (channel->wants_connection && !channel->connection) {
        channel->connection = connection_open(channel->farm, &channel->task, now);
        if (!channel->connection)
            return farm_out_of_memory(err);
    }
    channel->wants_connection = false;
    return channel->connection ? receive(channel, now, err) : FARM_OK;
}

static void send_requests(struct channel *channel, mono_ms now)
{
    struct farm_error err;

    if (!connection_is_ready(channel->connection))
        return;
    if (connection_send(channel->connection, &err) == FARM_OK) {
        note_progress(channel, now);
        return;
    }
    break_connection(channel, &err, now);
    task_wake(&channel->task);
}

/* A farm's only connection is kept for the next lease, within a limit for all farms together. */
static void keep_or_free(struct channel *channel)
{
    struct remote_farm *farm = channel->farm;
    struct farmer *farmer = farm->farmer;

    if (!connection_is_ready(channel->connection) || !remote_farm_is_listed(farm) ||
        farm->channels.next != farm->channels.previous) {
        channel_free(channel);
        return;
    }
    set_idle(channel, true);
    if (farmer->idle_count > farmer->most_idle)
        channel_free(list_item(farmer->idle_channels.next, struct channel, farmer_link));
}

static void run(struct task *task, mono_ms now)
{
    struct channel *channel = list_item(task, struct channel, task);
    struct farm_error err;

    if (dial_and_receive(channel, now, &err) != FARM_OK)
        break_connection(channel, &err, now);
    if (channel->route)
        channel->route->handlers->advance(channel->route, now);
    send_requests(channel, now);
    if (!channel->leases && !channel->reservation_count)
        keep_or_free(channel);
}

static struct channel *channel_new(struct remote_farm *farm)
{
    struct farmer *farmer = farm->farmer;
    struct channel *channel = calloc(1, sizeof *channel);

    if (!channel)
        return NULL;
    channel->farm = remote_farm_retain(farm);
    task_init(&channel->task, &farmer->loop, run);
    list_init(&channel->reservations);
    list_append(&farm->channels, &channel->farm_link);
    list_append(&farmer->busy_channels, &channel->farmer_link);
    notice_subscribe(&farm->epoch_ended, &channel->epoch_ended, &channel->task);
    notice_subscribe(&farmer->list_changed, &channel->list_changed, &channel->task);
    return channel;
}

static struct channel *find_room(struct remote_farm *farm, bool for_lease)
{
    list_each (node, &farm->channels) {
        struct channel *channel = list_item(node, struct channel, farm_link);
        if (for_lease ? channel->leases < MOST_LEASES
                      : channel->reservation_count < MAX_RESERVATIONS) {
            set_idle(channel, false);
            return channel;
        }
    }
    return channel_new(farm);
}

struct channel *channel_add_lease(struct remote_farm *farm)
{
    struct channel *channel = find_room(farm, true);

    if (channel)
        channel->leases++;
    return channel;
}

struct channel *channel_add_reservation(struct remote_farm *farm, struct channel_user *user)
{
    struct channel *channel = find_room(farm, false);

    if (!channel)
        return NULL;
    list_append(&channel->reservations, &user->link);
    channel->reservation_count++;
    return channel;
}

void channel_remove_lease(struct channel *channel)
{
    if (!--channel->leases)
        task_wake(&channel->task);
}

void channel_remove_reservation(struct channel *channel, struct channel_user *user)
{
    list_remove(&user->link);
    channel->reservation_count--;
    task_wake(&channel->task);
}

void channel_dial(struct channel *channel)
{
    channel->wants_connection = true;
    task_wake(&channel->task);
}

void channel_doubt(struct channel *channel, const char *why)
{
    channel->doubt = channel->connection ? why : NULL;
    task_wake(&channel->task);
}

static void free_all(struct list *channels)
{
    list_each (node, channels)
        channel_free(list_item(node, struct channel, farmer_link));
}

void channels_close(struct farmer *farmer)
{
    free_all(&farmer->idle_channels);
    list_each (node, &farmer->busy_channels)
        connection_close(&list_item(node, struct channel, farmer_link)->connection);
}

void channels_free(struct farmer *farmer)
{
    free_all(&farmer->idle_channels);
    free_all(&farmer->busy_channels);
}
