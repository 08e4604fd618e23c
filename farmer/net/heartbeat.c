#include "farmer/net/heartbeat.h"

#include <errno.h>
#include <sys/eventfd.h>

#include "common/base/thread.h"
#include "farmer/base/descriptor.h"
#include "farmer/net/connection.h"
#include "farmer/net/context.h"

#define LONGEST_BEAT_MS 5000
#define GOODBYE_PATIENCE_MS 2000
/* With nothing but releases at stake, the pauses double: 0.5, 1, 2, 4 and 8 s. */
#define RELEASE_TRIES 6
#define FIRST_RELEASE_PAUSE_MS 500

struct keeper {
    struct farmer *farmer;
    pthread_t thread;
    bool running;
    int wake_fd;
    struct watch watch;
};

/* A site, as it was at one moment. */
struct stake {
    unsigned epoch;
    size_t held;
    bool releasing;
    bool listed;
    mono_ms ttl;
};

static struct stake stake_in(struct site *site)
{
    farmer_lock(site->farmer);
    struct stake stake = {site->epoch, site->held, site->releases.size || site->cancels.size,
                          site->listed, site->facts.ttl};
    farmer_unlock(site->farmer);
    return stake;
}

static void start_afresh(struct duty *duty, unsigned epoch)
{
    link_close(&duty->link);
    *duty =
        (struct duty){.epoch = epoch, .silent_since = NEVER, .said_goodbye = duty->said_goodbye};
}

static mono_ms beat_of(const struct stake *stake)
{
    return clock_min(stake->ttl / 4, LONGEST_BEAT_MS);
}

static void note_failure(struct site *site, const struct stake *stake, const char *cause,
                         mono_ms now)
{
    struct duty *duty = &site->duty;

    farmer_log(site->farmer, FARMER_LOG_DEBUG, "%s: control link: %s", site->name, cause);
    link_close(&duty->link);
    duty->request = 0;
    duty->failures++;
    duty->said_goodbye = site->farmer->closed && duty->failures > 1;
    if (stake->held)
        duty->next_at = duty->failures == 1 ? now : now + beat_of(stake) / 4;
    else if (duty->failures < RELEASE_TRIES)
        duty->next_at = now + ((mono_ms)FIRST_RELEASE_PAUSE_MS << (duty->failures - 1));
    else
        site_lose(site, duty->epoch, "it takes no releases");
}

static enum farm_status take_replies(struct site *site, const struct stake *stake, mono_ms now,
                                     struct farm_error *err)
{
    struct duty *duty = &site->duty;
    struct rpc_message reply;
    enum farm_status status;

    while ((status = link_next_reply(duty->link, &reply, err)) == FARM_OK && reply.id) {
        if (reply.id != duty->request)
            continue;
        if (!wire_is_nil(reply.error))
            return rpc_read_error(reply.error, err);
        site_releases_done(site, duty->epoch, duty->ids_sent, duty->tokens_sent);
        duty->request = 0;
        duty->failures = 0;
        duty->silent_since = NEVER;
        duty->next_at = stake->ttl < NEVER ? now + beat_of(stake) : NEVER;
        duty->said_goodbye = duty->saying_goodbye;
    }
    return status;
}

static enum farm_status speak(struct site *site, mono_ms now, struct farm_error *err)
{
    struct duty *duty = &site->duty;

    duty->ids_sent = duty->tokens_sent = 0;
    duty->saying_goodbye = site->farmer->closed;
    if (duty->saying_goodbye)
        duty->request = link_request(duty->link, "goodbye", 0);
    else
        duty->request = link_request_releases(duty->link, &duty->ids_sent, &duty->tokens_sent);
    if (!duty->request && now >= duty->next_at)
        duty->request = link_request(duty->link, "heartbeat", 0);
    if (!duty->request)
        return FARM_OK;
    duty->attempt_began = now;
    duty->silent_since = clock_min(duty->silent_since, now);
    return link_flush(duty->link, err);
}

/* One connection can go dead while the farm lives, so another is tried well within a lease life. */
static mono_ms attempt_deadline(const struct duty *duty, const struct stake *stake)
{
    bool waiting = duty->request || duty->link->state != LINK_READY;
    return waiting && stake->ttl < NEVER ? duty->attempt_began + stake->ttl / 3 : NEVER;
}

static enum farm_status work_link(struct keeper *keeper, struct site *site,
                                  const struct stake *stake, mono_ms now, struct farm_error *err)
{
    struct duty *duty = &site->duty;
    enum farm_status status = link_advance(duty->link, &keeper->watch, now, err);

    if (status == FARM_OK && duty->link->state == LINK_READY)
        status = take_replies(site, stake, now, err);
    if (status == FARM_OK && duty->link->state == LINK_READY && !duty->request &&
        !duty->said_goodbye)
        status = speak(site, now, err);
    if (status == FARM_OK && now > attempt_deadline(duty, stake))
        return farm_fail(err, FARM_EUNREACHABLE, "no answer");
    return status;
}

static void attend(struct keeper *keeper, struct site *site, mono_ms now)
{
    struct duty *duty = &site->duty;
    struct stake stake = stake_in(site);
    struct farm_error err;

    /* A link that works is kept even with nothing at stake: warm envs live by its heartbeats. */
    duty->needed = stake.held || stake.releasing;
    bool idle = !duty->needed && !(stake.listed && duty->link && !duty->failures);
    if (duty->epoch != stake.epoch || idle || duty->said_goodbye)
        start_afresh(duty, stake.epoch);
    if (idle && !stake.listed)
        link_close_idle(site);
    if (idle || duty->said_goodbye)
        return;

    if (!duty->link && (now >= duty->next_at || site->farmer->closed)) {
        duty->link = link_new(site);
        if (duty->link)
            duty->link->takes_notices = true;
        duty->attempt_began = now;
        duty->silent_since = clock_min(duty->silent_since, now);
    }
    if (duty->link && work_link(keeper, site, &stake, now, &err) != FARM_OK)
        note_failure(site, &stake, err.message, now);
    if (now > duty->silent_since + stake.ttl) {
        error_set(&err, FARM_ELOST, "it has been silent for %g s", clock_to_seconds(stake.ttl));
        site_lose(site, duty->epoch, err.message);
    }
}

/* False if there is nothing to wait for at this site. */
static bool watch_site(struct keeper *keeper, struct site *site)
{
    struct duty *duty = &site->duty;
    struct stake stake = stake_in(site);

    if (duty->said_goodbye || (!duty->link && !duty->needed))
        return false;
    if (duty->link) {
        link_watch(duty->link, &keeper->watch);
        watch_until(&keeper->watch, attempt_deadline(duty, &stake) + 1);
    }
    if (!duty->link || (duty->link->state == LINK_READY && !duty->request))
        watch_until(&keeper->watch, site->farmer->closed ? 0 : duty->next_at);
    watch_until(&keeper->watch,
                duty->epoch != stake.epoch ? 0 : duty->silent_since + stake.ttl + 1);
    return true;
}

static void *keep(void *context)
{
    struct keeper *keeper = context;
    struct farmer *farmer = keeper->farmer;
    mono_ms give_up_at = NEVER;
    struct site *site;
    eventfd_t ignored;

    for (bool busy = true; busy && clock_now() < give_up_at;) {
        eventfd_read(keeper->wake_fd, &ignored);
        mono_ms now = clock_now();
        busy = !farmer->closed;
        if (!busy)
            give_up_at = clock_min(give_up_at, now + GOODBYE_PATIENCE_MS);
        for (size_t i = 0; (site = farmer_site_at(farmer, i)); i++)
            attend(keeper, site, now);

        watch_begin(&keeper->watch, give_up_at);
        watch_add(&keeper->watch, keeper->wake_fd, POLLIN);
        for (size_t i = 0; (site = farmer_site_at(farmer, i)); i++)
            busy |= watch_site(keeper, site);
        if (busy)
            watch_wait(&keeper->watch);
    }
    for (size_t i = 0; (site = farmer_site_at(farmer, i)); i++)
        link_close(&site->duty.link);
    return NULL;
}

enum farm_status keeper_start(struct farmer *farmer, struct farm_error *err)
{
    struct keeper *keeper = calloc(1, sizeof *keeper);

    if (!keeper)
        return farm_out_of_memory(err);
    farmer->keeper = keeper;
    keeper->farmer = farmer;
    keeper->wake_fd = descriptor_eventfd();
    if (keeper->wake_fd < 0)
        return farm_fail(err, FARM_ESYSTEM, "cannot make a descriptor: %s", error_text(errno));
    enum farm_status status = thread_start(&keeper->thread, "farmer-keeper", keep, keeper, err);
    keeper->running = status == FARM_OK;
    return status;
}

void keeper_wake(struct keeper *keeper)
{
    farmer_lock(keeper->farmer); /* Another thread may be closing the farmer. */
    if (keeper->wake_fd >= 0)
        eventfd_write(keeper->wake_fd, 1);
    farmer_unlock(keeper->farmer);
}

void keeper_stop(struct keeper *keeper)
{
    if (!keeper)
        return;
    keeper_wake(keeper);
    if (keeper->running)
        pthread_join(keeper->thread, NULL);
    farmer_lock(keeper->farmer);
    descriptor_close(&keeper->wake_fd);
    farmer_unlock(keeper->farmer);
}

void keeper_free(struct keeper *keeper)
{
    if (keeper)
        watch_free(&keeper->watch);
    free(keeper);
}
