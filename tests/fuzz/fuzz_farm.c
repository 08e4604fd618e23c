/* A real farm, without its listener, between peers and workers that the input plays over socket
 * pairs. The input is a series of moves: a byte whose low bits pick a peer or worker and whose high
 * bits pick the move, and for some moves a packed value. */
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/base/log.h"
#include "common/msgpack/writer.h"
#include "farm/process/supervisor.h"
#include "farm/rpc/connections.h"
#include "farm/rpc/keyring.h"
#include "farm/rpc/reservation.h"
#include "farm/rpc/run.h"
#include "farm/server.h"
#include "tests/fuzz/fuzz.h"

#define PLAYERS 4
/* Noise is turned away at once, and would spend the time on connecting again. */
#define MOST_CONNECTIONS 5
#define MOST_MOVES 48

enum move { REQUEST, HANG_UP, WAIT, WORK, BABBLE, DIE, MOVE_COUNT };

struct actor {
    struct stream channel;
    int guard; /* Of a worker. */
};

static struct server server;
static struct env_source sources[2];
static int farm_end, template_end;
static struct actor peers[PLAYERS], workers[PLAYERS];
static mono_ms now;
static unsigned ids, connection_count;

/* The linker puts these in the place of the clocks and the ids, so that an input can name its
 * leases, and does the same each time. */
mono_ms __wrap_clock_now(void)
{
    return now;
}

uint64_t __wrap_clock_us(void)
{
    return (uint64_t)now * 1000;
}

uint64_t __wrap_clock_wall_us(void)
{
    return (uint64_t)now;
}

void __wrap_random_id(struct id *id)
{
    snprintf(id->text, sizeof id->text, "%032u", ++ids);
}

/* Every template is running at once, and is no process. */
enum farm_status __wrap_template_launch(struct env_template *tmpl, struct farm_error *err)
{
    (void)err;
    tmpl->pid = -1;
    tmpl->ready = true;
    tmpl->channel = dup(farm_end);
    return FARM_OK;
}

__typeof__(pool_restart) __real_pool_restart;

/* Thousands of workers would only make an input slow. */
void __wrap_pool_restart(struct pool *pool, size_t capacity, const char *exit_reason, mono_ms at)
{
    __real_pool_restart(pool, size_min(capacity, 40), exit_reason, at);
}

static void forget_holder(void *context, struct holder *holder, bool expired)
{
    (void)context, (void)expired;
    connections_forget_holder(server.connections, holder);
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    static char *const words[] = {"--env=cartpole", "--capacity=4", "--max-message=64K",
                                  "--max-starts=2"};
    struct config *config;
    int ends[2];
    (void)argc, (void)argv;

    unsetenv("ENVFARM_KEY_FILE");
    log_set_level(FARMER_LOG_ERROR);
    INVARIANT(config_load(4, words, &config, NULL) == FARM_OK);
    config->sources = realloc(config->sources, 2 * sizeof *config->sources);
    INVARIANT(config->sources);
    config->sources[config->source_count++] =
        (struct source_config){SOURCE_CODE, CODE_ENV_NAME, ""};
    config->cpus = 2;
    server_init(&server, config);
    server.base = event_base_new();
    server.sources = sources;
    INVARIANT(keyring_open(config, &server.keyring, NULL) == FARM_OK);
    INVARIANT(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends) == 0);
    template_end = ends[1];
    farm_end = ends[0];
    for (size_t i = 0; i < PLAYERS; i++)
        peers[i].channel.fd = workers[i].channel.fd = -1;
    return 0;
}

static void hang_up(struct stream *stream)
{
    if (stream->fd >= 0)
        close(stream->fd);
    stream_free(stream);
}

static void end_worker(struct actor *actor)
{
    if (actor->channel.fd >= 0)
        close(actor->guard);
    hang_up(&actor->channel);
}

/* Plays the template. False if no worker has been asked for. */
static bool fork_worker(void)
{
    int fds[SPAWN_FD_COUNT];
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof fds)];
    struct msghdr message = {.msg_control = control, .msg_controllen = sizeof control};
    struct actor *actor = workers;

    if (recvmsg(template_end, &message, 0) < 0)
        return false;
    memcpy(fds, control + CMSG_LEN(0), sizeof fds);
    close(fds[SPAWN_PROGRESS]);
    close(fds[SPAWN_OUTPUT]);
    if (message.msg_controllen == sizeof control)
        close(fds[SPAWN_SHARED_DATA]);
    while (actor < workers + PLAYERS - 1 && actor->channel.fd >= 0)
        actor++;
    end_worker(actor);
    stream_init(&actor->channel, fds[SPAWN_CHANNEL], DEFAULT_MAX_MESSAGE);
    actor->guard = fds[SPAWN_GUARD];
    return true;
}

static void read_replies(struct stream *peer)
{
    struct rpc_message reply;
    struct span message;

    if (peer->fd < 0)
        return;
    if (stream_fill(peer, NULL) != FARM_OK) {
        hang_up(peer);
        return;
    }
    for (;;) {
        INVARIANT(stream_next(peer, &message, NULL) == FARM_OK);
        if (!message.size)
            return;
        INVARIANT(rpc_read(message, &reply) && reply.kind == RPC_RESPONSE);
        INVARIANT(wire_is_nil(reply.error) || wire_text(wire_at(reply.error, 0)).size);
    }
}

static void let_the_farm_run(void)
{
    do
        event_base_loop(server.base, EVLOOP_NONBLOCK);
    while (fork_worker());
    struct pool_counts counts = pool_count(server.pool);
    size_t capacity = server.pool->settings.capacity;
    INVARIANT(counts.free <= capacity &&
              counts.free + counts.leased + counts.recovering == capacity);
}

static void say(const struct stream *stream, struct span bytes)
{
    if (stream->fd >= 0)
        send(stream->fd, bytes.data, bytes.size, MSG_NOSIGNAL | MSG_DONTWAIT);
}

static void request(struct stream *peer, struct span bytes)
{
    int ends[2];

    read_replies(peer);
    if (peer->fd < 0 && connection_count++ < MOST_CONNECTIONS) {
        INVARIANT(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
        connections_add(server.connections, ends[0], "peer", false);
        stream_init(peer, ends[1], DEFAULT_MAX_MESSAGE);
    }
    say(peer, bytes);
}

/* Answers each item that has come with its own argument. */
static void work(struct actor *actor)
{
    struct stream *channel = &actor->channel;
    struct span message;
    char byte;

    if (channel->fd < 0 || recv(channel->fd, &byte, 1, MSG_PEEK | MSG_DONTWAIT) < 0)
        return;
    if (stream_fill(channel, NULL) != FARM_OK) {
        end_worker(actor);
        return;
    }
    while (stream_next(channel, &message, NULL) == FARM_OK && message.size) {
        struct reader items = reader_of(message);
        size_t count = read_array(&items);
        pack_array(&channel->out, count);
        while (count--) {
            INVARIANT(read_array(&items) == 3);
            pack_array(&channel->out, 4);
            pack_uint(&channel->out, read_uint(&items));
            INVARIANT(read_uint(&items) < OP_COUNT);
            pack_uint(&channel->out, FARM_OK);
            pack_bool(&channel->out, false);
            pack_raw(&channel->out, read_value(&items));
        }
        INVARIANT(!items.failed && items.at == items.end);
    }
    say(channel, buffer_span(&channel->out));
    buffer_clear(&channel->out);
}

static void pass_time(mono_ms length)
{
    now += length;
    connections_sweep(server.connections, now);
    for (size_t i = 0; i < 2; i++)
        env_source_sweep(&sources[i], now);
    pool_tick(server.pool, now);
    reservations_serve(&server, now);
    server_settle(&server);
}

/* One value, or else all that is left. */
static struct span take_bytes(struct reader *script)
{
    struct span rest = unread_of(script);
    struct span value = read_value(script);
    return script->failed ? rest : value;
}

static void play(struct reader *script)
{
    static const mono_ms pauses[PLAYERS] = {25, 2500, 11000, 400000};
    size_t player = *script->at % PLAYERS;
    enum move move = *script->at++ / PLAYERS % MOVE_COUNT;

    if (move == REQUEST)
        request(&peers[player].channel, take_bytes(script));
    else if (move == HANG_UP)
        hang_up(&peers[player].channel);
    else if (move == WAIT)
        pass_time(pauses[player]);
    else if (move == WORK)
        work(&workers[player]);
    else if (move == BABBLE)
        say(&workers[player].channel, take_bytes(script));
    else
        end_worker(&workers[player]);
    let_the_farm_run();
}

static void begin(void)
{
    struct pool_settings settings = {4, server.config->lease_ttl, server.config->max_starts,
                                     server.config->max_message};
    struct pool_effects effects = {
        .context = &server, .deliver = run_deliver, .holder_ended = forget_holder};

    now = 1000;
    ids = connection_count = 0;
    supervisor_provide(&effects, false);
    server.pool = pool_new(&settings, &effects);
    server.supervisor = supervisor_new(&server);
    server.connections = connections_new(&server);
    telemetry_init(&server.telemetry);
    for (size_t i = 0; i < 2; i++) {
        env_source_init(&sources[i], &server, &server.config->sources[i]);
        INVARIANT(__wrap_template_launch(sources[i].newest, NULL) == FARM_OK);
    }
}

/* Everyone leaves. Freeing the parts then asserts that every slot and connection has come back. */
static void end(void)
{
    for (size_t i = 0; i < PLAYERS; i++) {
        read_replies(&peers[i].channel);
        hang_up(&peers[i].channel);
    }
    let_the_farm_run();
    pass_time(server.config->lease_ttl + 1);
    let_the_farm_run();
    for (size_t i = 0; i < PLAYERS; i++)
        end_worker(&workers[i]);
    let_the_farm_run();

    INVARIANT(list_is_empty(&server.reservations));
    connections_free(server.connections);
    supervisor_free(server.supervisor);
    pool_free(server.pool);
    for (size_t i = 0; i < 2; i++)
        env_source_free(&sources[i]);
    telemetry_free(&server.telemetry);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct reader script = reader_of((struct span){data, size});

    begin();
    for (int i = 0; i < MOST_MOVES && reader_left(&script) && connection_count <= MOST_CONNECTIONS;
         i++)
        play(&script);
    end();
    return 0;
}
