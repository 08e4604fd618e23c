#include "farm/telemetry/telemetry.h"

#include "common/msgpack/writer.h"
#include "farm/telemetry/fields.h"

#define LOGS_ROOM ((size_t)4 << 20)
#define ERRORS_ROOM ((size_t)2 << 20)
#define LONGEST_NAME 128

void telemetry_init(struct telemetry *telemetry)
{
    *telemetry = (struct telemetry){.began_us = clock_us()};
    logbook_init(&telemetry->logs, LOGBOOK_LOGS, LOGS_ROOM);
    logbook_init(&telemetry->errors, LOGBOOK_ERRORS, ERRORS_ROOM);
    list_init(&telemetry->workers);
}

void telemetry_free(struct telemetry *telemetry)
{
    logbook_free(&telemetry->logs);
    logbook_free(&telemetry->errors);
    trace_free(&telemetry->trace);
}

static void copy_name(struct buffer *description, struct span greeting, const char *key,
                      const char *fallback)
{
    struct span text = wire_text(wire_get(greeting, key));
    text.size = size_min(text.size, LONGEST_NAME);
    field_text(description, key, text.size ? text : span_of_text(fallback));
}

void telemetry_note_holder(struct holder *holder, struct span greeting, const char *peer)
{
    struct buffer description = {0};

    pack_map(&description, 5);
    copy_name(&description, greeting, "name", "");
    copy_name(&description, greeting, "user", "");
    copy_name(&description, greeting, "host", peer);
    pack_field_uint(&description, "pid",
                    size_min(wire_uint(wire_get(greeting, "pid"), 0), INT32_MAX));
    field_text(&description, "key", span_of_text(holder->account->name));
    if (!description.failed)
        blob_set(&holder->description, buffer_span(&description));
    buffer_free(&description);
}

void telemetry_note_leases(struct telemetry *telemetry, struct lease *const *leases, size_t count,
                           mono_ms now)
{
    for (size_t i = 0; i < count; i++)
        leases[i]->usage =
            (struct usage){.serial = ++telemetry->last_lease, .born = now, .last = now};
}
