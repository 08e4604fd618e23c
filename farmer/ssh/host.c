#include "farmer/ssh/host.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>

struct task {
    struct host *host;
    host_work *work;
    void *context;
    pthread_t thread;
    bool has_thread;
};

enum farm_status hosts_add(struct hosts *hosts, const char *name, const json_t *records,
                           struct farm_error *err)
{
    const json_t *record;

    if (ssh_check_destination(name, err) != FARM_OK)
        return FARM_EINVAL;
    for (size_t i = 0; i < hosts->count; i++)
        if (strcmp(hosts->items[i].name, name) == 0)
            return FARM_OK;
    if (hosts->count == MAX_HOSTS)
        return farm_fail(err, FARM_EINVAL, "one command takes at most %d hosts", MAX_HOSTS);

    struct host *host = &hosts->items[hosts->count++];
    document_each (record, records)
        if (!host->earlier && strcmp(text_at(record, "host"), name) == 0)
            host->earlier = json_deep_copy(record);
    host->record = host->earlier ? json_deep_copy(host->earlier)
                                 : json_pack("{ss s[]}", "host", name, "lists");
    host->result = json_pack("{ss sn sn}", "host", name, "farm", "error");
    host->name = text_at(host->record, "host");
    host->report = hosts->report;
    return host->record && host->result ? FARM_OK : farm_out_of_memory(err);
}

void host_say(const struct host *host, const char *format, ...)
{
    char line[sizeof(struct farm_error)];
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    host->report(host->name, line);
}

static void *perform(void *argument)
{
    const struct task *task = argument;
    struct host *host = task->host;
    struct farm_error err;
    enum farm_status status = ssh_open(&host->ssh, host->name, &err);

    if (status == FARM_OK)
        status = task->work(host, task->context, &err);
    ssh_close(&host->ssh);
    if (status != FARM_OK) {
        json_object_set_new(host->result, "error", document_text(span_of_text(err.message)));
        host_say(host, "failed");
    }
    return NULL;
}

void hosts_run(struct hosts *hosts, host_work *work, void *context)
{
    struct task tasks[MAX_HOSTS];

    for (size_t i = 0; i < hosts->count; i++) {
        tasks[i] = (struct task){.host = &hosts->items[i], .work = work, .context = context};
        tasks[i].has_thread = pthread_create(&tasks[i].thread, NULL, perform, &tasks[i]) == 0;
    }
    for (size_t i = 0; i < hosts->count; i++) {
        if (tasks[i].has_thread)
            pthread_join(tasks[i].thread, NULL);
        else
            perform(&tasks[i]);
    }
}

void hosts_free(struct hosts *hosts)
{
    for (size_t i = 0; i < hosts->count; i++) {
        json_decref(hosts->items[i].record);
        json_decref(hosts->items[i].earlier);
        json_decref(hosts->items[i].result);
    }
    hosts->count = 0;
}
