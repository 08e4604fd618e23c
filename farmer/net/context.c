#include "farmer/net/context.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/base/random.h"
#include "farmer/base/descriptor.h"
#include "farmer/net/channel.h"
#include "farmer/net/farm_table.h"
#include "farmer/net/key_file.h"
#include "farmer/net/private_farm.h"

#define DEFAULT_CONNECT_TIMEOUT 10000
#define NO_LOGGER (FARMER_LOG_ERROR + 1)
/* Each of the two kinds of idle connection may take this part of the descriptor limit. */
#define IDLE_SHARE 16
#define MOST_IDLE 256

#define NOTICES_OF(farmer)                                                                         \
    {                                                                                              \
        &(farmer)->list_changed, &(farmer)->drain_changed, &(farmer)->allowance_grown,             \
            &(farmer)->holdings_changed, &(farmer)->job_done, NULL                                 \
    }

static size_t most_idle_connections(void)
{
    struct rlimit limit = {0};

    getrlimit(RLIMIT_NOFILE, &limit);
    return size_min(limit.rlim_cur / IDLE_SHARE, MOST_IDLE);
}

static void init_lists_and_locks(struct farmer *farmer)
{
    struct notice *notices[] = NOTICES_OF(farmer);

    for (struct notice **notice = notices; *notice; notice++)
        notice_init(*notice);
    pthread_mutex_init(&farmer->lock, NULL);
    pthread_mutex_init(&farmer->log_lock, NULL);
    list_init(&farmer->busy_channels);
    list_init(&farmer->idle_channels);
    list_init(&farmer->acquisition_queues);
    list_init(&farmer->former_farms);
    list_init(&farmer->changed_farms);
    list_init(&farmer->key_files);
}

enum farm_status farmer_new(struct farmer **out, struct farm_error *err)
{
    struct farmer *farmer = *out = calloc(1, sizeof *farmer);
    const char *user = getenv("USER");

    if (!farmer)
        return farm_out_of_memory(err);
    init_lists_and_locks(farmer);
    farmer->generation = descriptor_generation();
    farmer->owners = 1;
    farmer->log_level = NO_LOGGER;
    farmer->connect_timeout = DEFAULT_CONNECT_TIMEOUT;
    farmer->most_idle = most_idle_connections();
    random_fill(&farmer->random_state, sizeof farmer->random_state);
    span_copy_text(span_of_text(user ? user : ""), farmer->user, sizeof farmer->user);
    gethostname(farmer->host, sizeof farmer->host - 1);

    enum farm_status status = loop_open(&farmer->loop, err);
    if (status != FARM_OK) {
        farmer_drop(farmer);
        *out = NULL;
    }
    return status;
}

void farmer_retain(struct farmer *farmer)
{
    farmer->owners++;
}

void farmer_drop(struct farmer *farmer)
{
    struct notice *notices[] = NOTICES_OF(farmer);

    if (--farmer->owners)
        return;
    if (farmer->free_parts)
        farmer->free_parts(farmer);
    private_farm_free(farmer->private_farm);
    channels_free(farmer);
    farm_table_free(farmer);
    key_file_drop(farmer->key_file);
    for (struct notice **notice = notices; *notice; notice++)
        notice_free(*notice);
    loop_free(&farmer->loop);
    pthread_mutex_destroy(&farmer->lock);
    pthread_mutex_destroy(&farmer->log_lock);
    buffer_free(&farmer->search.gaps);
    free(farmer);
}

bool farmer_is_inherited(const struct farmer *farmer)
{
    return farmer->generation != descriptor_generation();
}

enum farm_status farmer_check_usable(const struct farmer *farmer, struct farm_error *err)
{
    if (farmer_is_inherited(farmer))
        return farm_fail(err, FARM_ESTALE,
                         "this handle belongs to the parent process; a forked child must open a "
                         "farmer of its own");
    if (farmer->closed)
        return farm_fail(err, FARM_ESTALE, "the farmer is closed, and its leases are released");
    return FARM_OK;
}

/* A farm that contradicts itself has been given new code, which is no conflict. */
static bool conflicts(const struct signature *known, const struct signature *seen)
{
    return known->farm && known->env == seen->env && known->spaces != seen->spaces &&
           known->farm != seen->farm && known->farm->listed;
}

struct remote_farm *farmer_compare_spaces(struct farmer *farmer, struct signature signature)
{
    struct signature *known = farmer->signatures;
    struct remote_farm *other = NULL;
    size_t i = 0;

    farmer_lock(farmer);
    while (i < SIGNATURE_COUNT - 1 && known[i].env != signature.env)
        i++;
    if (conflicts(&known[i], &signature)) {
        other = remote_farm_retain(known[i].farm);
    } else {
        remote_farm_drop(known[i].farm);
        memmove(known + 1, known, i * sizeof *known);
        known[0] = signature;
        remote_farm_retain(signature.farm);
    }
    farmer_unlock(farmer);
    return other;
}

void farmer_forget_spaces(struct farmer *farmer)
{
    farmer_lock(farmer);
    for (size_t i = 0; i < SIGNATURE_COUNT; i++)
        remote_farm_drop(farmer->signatures[i].farm);
    memset(farmer->signatures, 0, sizeof farmer->signatures);
    farmer_unlock(farmer);
}

void farmer_wake_heartbeat(struct farmer *farmer)
{
    notice_post(&farmer->holdings_changed);
}

void farmer_set_logger(struct farmer *farmer, enum farmer_log_level least, farmer_logger *logger,
                       void *context)
{
    if (farmer_is_inherited(farmer))
        return;
    pthread_mutex_lock(&farmer->log_lock);
    farmer->logger = logger;
    farmer->logger_context = context;
    farmer->log_level = logger ? (int)least : NO_LOGGER;
    pthread_mutex_unlock(&farmer->log_lock);
}

void farmer_log(struct farmer *farmer, enum farmer_log_level level, const char *format, ...)
{
    char *text;
    va_list arguments;

    if ((int)level < farmer->log_level)
        return;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0)
        return;
    pthread_mutex_lock(&farmer->log_lock);
    if (farmer->logger)
        farmer->logger(farmer->logger_context, level, text);
    pthread_mutex_unlock(&farmer->log_lock);
    free(text);
}
