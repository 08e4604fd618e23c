#include "farmer/net/key_file.h"

#include "common/net/tls.h"
#include "farmer/net/context.h"

struct key_read {
    struct job job;
    struct key key;
    struct farm_error failure;
    char path[];
};

struct key_file {
    struct list link;
    struct farmer *farmer;
    size_t users;

    struct key_read *reading; /* Or NULL. */
    mono_ms reading_since;
    uint64_t reads_done;
    bool has_key;
    struct key key;
    enum farm_status status; /* Why there is no key. */
    struct buffer message;
    char path[];
};

struct key_file *key_file_open(struct farmer *farmer, const char *path)
{
    list_each (node, &farmer->key_files) {
        struct key_file *known = list_item(node, struct key_file, link);
        if (strcmp(known->path, path) == 0) {
            known->users++;
            return known;
        }
    }
    struct key_file *file = calloc(1, sizeof *file + strlen(path) + 1);
    if (!file)
        return NULL;
    file->farmer = farmer;
    file->users = 1;
    memcpy(file->path, path, strlen(path) + 1);
    list_append(&farmer->key_files, &file->link);
    return file;
}

void key_file_drop(struct key_file *file)
{
    if (!file || --file->users)
        return;
    list_remove(&file->link);
    job_drop((struct job *)file->reading);
    key_wipe(&file->key);
    buffer_free(&file->message);
    free(file);
}

const char *key_file_path(const struct key_file *file)
{
    return file->path;
}

static void read_key(struct job *job)
{
    struct key_read *read = (struct key_read *)job;

    /* A key is of no use without TLS, and setting that up reads files too. */
    read->failure.status = tls_prepare(&read->failure);
    if (read->failure.status == FARM_OK)
        read->failure.status = key_load(read->path, &read->key, &read->failure);
}

static void free_read(struct job *job)
{
    key_wipe(&((struct key_read *)job)->key);
    free(job);
}

static void note_failure(struct key_file *file, const struct farm_error *failure)
{
    file->status = failure->status;
    buffer_assign(&file->message, span_of_text(failure->message));
    file->reads_done++;
}

static void start_reading(struct key_file *file)
{
    static const struct job_type type = {"farmer-key", read_key, free_read};
    struct key_read *read = calloc(1, sizeof *read + strlen(file->path) + 1);
    struct farm_error err;

    if (read)
        memcpy(read->path, file->path, strlen(file->path) + 1);
    if ((read ? job_start(&read->job, &type, &file->farmer->job_done, &err)
              : farm_out_of_memory(&err)) != FARM_OK) {
        note_failure(file, &err);
        return;
    }
    file->reading = read;
    file->reading_since = clock_now();
}

static void finish_reading(struct key_file *file)
{
    struct key_read *read = file->reading;

    if (!read || !job_is_done(&read->job))
        return;
    if (read->failure.status == FARM_OK) {
        file->key = read->key;
        file->has_key = true;
        file->reads_done++;
    } else {
        note_failure(file, &read->failure);
    }
    job_drop(&read->job);
    file->reading = NULL;
}

enum farm_status key_file_get(struct key_file *file, uint64_t *read, struct key *key,
                              struct farm_error *err)
{
    finish_reading(file);
    if (!*read)
        *read = file->reads_done + 1;
    if (!file->reading && file->reads_done < *read) {
        *read = file->reads_done + 1;
        start_reading(file);
    }
    bool overdue = clock_now() >= file->reading_since + KEY_FILE_PATIENCE_MS;
    if (file->reads_done < *read && !(file->has_key && overdue))
        return FARM_EBUSY;
    if (!file->has_key)
        return farm_fail(err, file->status, "%s", buffer_text(&file->message));
    *key = file->key;
    return FARM_OK;
}
