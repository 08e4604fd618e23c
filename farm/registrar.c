#include "farm/registrar.h"

#include <stdio.h>
#include <unistd.h>

#include "common/base/log.h"
#include "common/base/random.h"
#include "common/config/registry_view.h"
#include "farm/own_address.h"

/* Each farm watches only so many others, or a folder's load would grow with the square of them. */
#define NEIGHBOURS 32
#define WITHDRAW_TIMEOUT_MS 3000
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_"

struct registrar {
    char name[NAME_MAX + 1];
    struct registry_entry entry;
    struct registry_view view;
    bool failing;
    char folder[];
};

static enum farm_status blame_folder(enum farm_status status, const char *folder,
                                     struct farm_error *err)
{
    if (status != FARM_OK)
        error_prefix(err, "--register %s", folder);
    return status;
}

enum farm_status registrar_prepare(const struct config *config, struct farm_error *err)
{
    if (!config->registry)
        return FARM_OK;
    return blame_folder(registry_prepare(config->registry, err), config->registry, err);
}

/* The entry is gone if someone has emptied the folder, or has taken this farm for dead. */
static void renew(struct registrar *registrar)
{
    struct farm_error err;
    bool renewed =
        registry_touch(registrar->folder, registrar->name) ||
        registry_write(registrar->folder, registrar->name, &registrar->entry, &err) == FARM_OK;

    if (!renewed && !registrar->failing)
        log_warning("trainers may not find this farm in %s: %s", registrar->folder, err.message);
    if (renewed && registrar->failing)
        log_info("registered in %s again", registrar->folder);
    registrar->failing = !renewed;
}

static mono_ms do_round(void *context)
{
    struct registrar *registrar = context;
    struct farm_error err;

    renew(registrar);
    if (registry_view_update(&registrar->view, clock_now(), &err) != FARM_OK)
        log_debug("%s: %s", registrar->folder, err.message);
    return registrar->entry.life / REGISTRY_TOUCHES;
}

static void withdraw(void *context)
{
    struct registrar *registrar = context;

    if (!registry_remove(registrar->folder, registrar->name))
        log_warning("cannot remove %s from %s", registrar->name, registrar->folder);
    registry_view_free(&registrar->view);
    free(registrar);
}

static mono_ms life_for(const struct config *config)
{
    mono_ms life = clock_min(2 * config->lease_ttl, REGISTRY_LONGEST_LIFE);
    return life < REGISTRY_SHORTEST_LIFE ? REGISTRY_SHORTEST_LIFE : life;
}

/* False if no other host can reach it. */
static bool find_address(const struct config *config, int socket, struct address *out)
{
    if (!config->advertise.host[0])
        return own_address_find(socket, out);
    if (own_address_is_loopback(socket))
        log_warning(
            "the farm listens only on loopback, so %s reaches it only through a tunnel or a "
            "proxy; otherwise it needs a key and an address beyond loopback",
            config->advertise.host);
    *out = config->advertise;
    if (!out->port)
        out->port = own_address_port(socket);
    return true;
}

static struct registrar *registrar_new(const struct config *config, int socket)
{
    size_t folder_size = strlen(config->registry) + 1;
    struct registrar *registrar = must_allocate(1, sizeof *registrar + folder_size);
    struct registry_entry *entry = &registrar->entry;
    char host[sizeof entry->only_on] = "";
    struct id unique;

    memcpy(registrar->folder, config->registry, folder_size);
    gethostname(host, sizeof host - 1);
    entry->life = life_for(config);
    if (!find_address(config, socket, &entry->address))
        memcpy(entry->only_on, host, sizeof host);
    random_id(&unique);
    (void)snprintf(registrar->name, sizeof registrar->name, "%.*s-%u-%.12s" REGISTRY_SUFFIX,
                   (int)strspn(host, NAME_CHARACTERS), host, entry->address.port, unique.text);
    registrar->view = (struct registry_view){
        .folder = registrar->folder, .after = registrar->name, .most = NEIGHBOURS};
    return registrar;
}

static void tell_of(const struct registrar *registrar)
{
    char address[ADDRESS_TEXT_SIZE];

    address_format(&registrar->entry.address, address);
    log_info("registered as %s in %s", address, registrar->folder);
    if (registrar->entry.only_on[0])
        log_warning("only trainers on this host can reach %s; for others, the farm needs a key and "
                    "an address beyond loopback",
                    address);
}

enum farm_status registrar_start(const struct config *config, int socket,
                                 struct periodic_thread **out, struct farm_error *err)
{
    static const struct periodic_thread_plan plan = {"farm-registrar", do_round, withdraw};

    *out = NULL;
    if (!config->registry)
        return FARM_OK;
    struct registrar *registrar = registrar_new(config, socket);
    enum farm_status status =
        registry_write(registrar->folder, registrar->name, &registrar->entry, err);
    if (status == FARM_OK) {
        tell_of(registrar);
        status = periodic_thread_start(&plan, registrar, out, err);
    }
    if (status != FARM_OK)
        withdraw(registrar);
    return blame_folder(status, config->registry, err);
}

void registrar_stop(struct periodic_thread *registrar)
{
    if (registrar)
        periodic_thread_stop(registrar, WITHDRAW_TIMEOUT_MS);
}
