#include "farm/telemetry/telemetry.h"

#include "common/msgpack/writer.h"
#include "farm/telemetry/fields.h"

#define LOGS_ROOM ((size_t)4 << 20)
#define ERRORS_ROOM ((size_t)2 << 20)
#define LONGEST_NAME 128

void admin_init(struct admin *admin)
{
    *admin = (struct admin){.began_us = clock_us()};
    logbook_init(&admin->logs, LOGBOOK_LOGS, LOGS_ROOM);
    logbook_init(&admin->errors, LOGBOOK_ERRORS, ERRORS_ROOM);
    list_init(&admin->observers);
}

void admin_free(struct admin *admin)
{
    logbook_free(&admin->logs);
    logbook_free(&admin->errors);
    trace_free(&admin->trace);
}

static void copy_name(struct buffer *card, struct span greeting, const char *key,
                      const char *fallback)
{
    struct span text = wire_text(wire_get(greeting, key));
    text.size = size_min(text.size, LONGEST_NAME);
    field_text(card, key, text.size ? text : span_of_text(fallback));
}

void admin_note_holder(struct holder *holder, struct span greeting, const char *peer)
{
    struct buffer card = {0};

    pack_map(&card, 5);
    copy_name(&card, greeting, "name", "");
    copy_name(&card, greeting, "user", "");
    copy_name(&card, greeting, "host", peer);
    pack_field_uint(&card, "pid", size_min(wire_uint(wire_get(greeting, "pid"), 0), INT32_MAX));
    field_text(&card, "key", span_of_text(holder->account->name));
    if (!card.failed)
        blob_set(&holder->card, buffer_span(&card));
    buffer_free(&card);
}

void admin_note_leases(struct admin *admin, struct lease *const *leases, size_t count, mono_ms now)
{
    for (size_t i = 0; i < count; i++)
        leases[i]->usage = (struct usage){.serial = ++admin->last_lease, .born = now, .last = now};
}
