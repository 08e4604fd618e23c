#include "farm/telemetry/logbook.h"

#include "common/base/text.h"
#include "common/msgpack/writer.h"
#include "farm/telemetry/fields.h"

#define LONGEST_LINE 1024
#define LONGEST_TRACEBACK 8192
/* An origin whose entries take no more than this loses them only by age. */
#define MODEST_SHARE ((size_t)64 << 10)
/* More than the keys and numbers of a packed entry take. */
#define PACKED_OVERHEAD 160

struct entry {
    struct list link, share_link;
    struct log_origin *origin;
    uint64_t number, time_us;
    struct subject subject;
    uint64_t first_lease; /* It concerns `leases` of them, from this one on. */
    uint32_t leases;
    uint32_t size;
    uint8_t data[]; /* A line as it was printed, or the packed pairs of a failure. */
};

struct log_origin *log_origin_new(uint64_t serial, const char *env, const struct holder *holder)
{
    struct log_origin *origin = must_allocate(1, sizeof *origin);

    *origin = (struct log_origin){.refs = 1, .serial = serial, .env = env, .slot = NO_SLOT};
    if (holder) {
        origin->holder = blob_ref(holder->description);
        origin->account = holder->account;
    }
    for (int i = 0; i < LOGBOOK_COUNT; i++) {
        list_init(&origin->shares[i].link);
        list_init(&origin->shares[i].entries);
    }
    return origin;
}

void log_origin_unref(struct log_origin *origin)
{
    if (!origin || --origin->refs)
        return;
    blob_unref(origin->holder);
    buffer_free(&origin->line);
    free(origin);
}

void log_origin_pack(struct buffer *out, const struct log_origin *origin)
{
    field_text(out, "env", span_of_text(origin->env));
    field_uint_unless(out, "pid", (uint64_t)origin->pid, 0);
    pack_field_raw(out, "holder", blob_span(origin->holder));
}

void logbook_init(struct logbook *logbook, enum logbook_kind kind, size_t room)
{
    *logbook = (struct logbook){.kind = kind, .room = room};
    list_init(&logbook->entries);
    list_init(&logbook->large_shares);
}

/* The bytes that an entry counts for. An origin's own memory is charged to its only entry. */
static size_t weight_of(const struct entry *entry, const struct share *share)
{
    size_t origin = sizeof *entry->origin + blob_span(entry->origin->holder).size;
    return sizeof *entry + entry->size + (list_is_empty(&share->entries) ? origin : 0);
}

static void forget(struct logbook *logbook, struct entry *entry)
{
    struct share *share = &entry->origin->shares[logbook->kind];

    list_remove(&entry->link);
    list_remove(&entry->share_link);
    size_t weight = weight_of(entry, share);
    logbook->size -= weight;
    share->size -= weight;
    if (share->size <= MODEST_SHARE)
        list_remove(&share->link);
    log_origin_unref(entry->origin);
    free(entry);
}

void logbook_free(struct logbook *logbook)
{
    list_each (node, &logbook->entries)
        forget(logbook, list_item(node, struct entry, link));
}

/* Picks the entry to evict: the oldest of the largest share, or else the oldest of all. It is
 * unlinked from one of its two lists. */
static struct entry *least_missed(struct logbook *logbook)
{
    struct share *largest = NULL;

    list_each (node, &logbook->large_shares) {
        struct share *share = list_item(node, struct share, link);
        largest = largest && largest->size >= share->size ? largest : share;
    }
    return largest ? list_item(list_shift(&largest->entries), struct entry, share_link)
                   : list_item(list_shift(&logbook->entries), struct entry, link);
}

static void add(struct logbook *logbook, struct log_origin *origin, struct subject subject,
                struct span content)
{
    struct entry *entry = must_allocate(1, sizeof *entry + content.size);
    struct share *share = &origin->shares[logbook->kind];

    *entry = (struct entry){.origin = origin,
                            .number = ++logbook->last_number,
                            .time_us = clock_wall_us(),
                            .subject = subject,
                            .first_lease = origin->first_lease,
                            .leases = (uint32_t)origin->env_count,
                            .size = (uint32_t)content.size};
    if (content.data)
        memcpy(entry->data, content.data, content.size);
    origin->refs++;
    size_t weight = weight_of(entry, share);
    logbook->size += weight;
    share->size += weight;
    list_append(&logbook->entries, &entry->link);
    list_append(&share->entries, &entry->share_link);
    if (share->size > MODEST_SHARE && list_is_empty(&share->link))
        list_append(&logbook->large_shares, &share->link);
    while (logbook->size > logbook->room && !list_is_empty(&logbook->entries))
        forget(logbook, least_missed(logbook));
}

/* Nothing tells which env of a shared worker printed a line. */
static void add_line(struct logbook *logs, struct log_origin *origin, size_t size)
{
    struct subject only = {origin->first_lease, origin->slot};

    add(logs, origin, origin->env_count == 1 ? only : NO_SUBJECT,
        (struct span){origin->line.data, size});
    buffer_drop_front(&origin->line, size);
}

/* The first `most` bytes of the text, or fewer so as not to split a character. */
static struct span head_of(struct span text, size_t most)
{
    size_t size = size_min(text.size, most);
    while (text.data && size < text.size && size > most - 3 && (text.data[size] & 0xc0) == 0x80)
        size--;
    return (struct span){text.data, size};
}

void logbook_print(struct logbook *logs, struct log_origin *origin, struct span bytes)
{
    struct buffer *line = &origin->line;

    if (!bytes.size && line->size)
        add_line(logs, origin, line->size);
    if (!bytes.size || !buffer_reserve(line, LONGEST_LINE + 1 - line->size) || !line->data) {
        buffer_free(line);
        return;
    }
    for (size_t at = 0; at < bytes.size;) {
        size_t most = size_min(bytes.size - at, LONGEST_LINE + 1 - line->size);
        const uint8_t *newline = memchr(bytes.data + at, '\n', most);
        size_t size = newline ? (size_t)(newline - bytes.data) - at : most;

        buffer_append(line, bytes.data + at, size);
        at += size + (newline != NULL);
        if (newline || line->size > LONGEST_LINE)
            add_line(logs, origin, head_of(buffer_span(line), LONGEST_LINE).size);
    }
}

void logbook_report(struct logbook *errors, struct log_origin *origin, struct subject subject,
                    struct failure failure)
{
    struct buffer pairs = {0};

    pack_field_text(&pairs, "kind", failure.kind);
    field_text(&pairs, "message", head_of(failure.message, LONGEST_LINE));
    field_text(&pairs, "traceback", text_tail(failure.traceback, SIZE_MAX, LONGEST_TRACEBACK));
    if (!pairs.failed)
        add(errors, origin, subject, buffer_span(&pairs));
    buffer_free(&pairs);
}

static void pack_entry(struct buffer *out, enum logbook_kind kind, const struct entry *entry)
{
    size_t map = pack_map_open(out);
    pack_field_real(out, "time", (double)entry->time_us / 1e6);
    log_origin_pack(out, entry->origin);
    field_uint_unless(out, "lease", entry->subject.lease, 0);
    field_uint_unless(out, "slot", entry->subject.slot, NO_SLOT);
    if (kind == LOGBOOK_LOGS)
        field_text(out, "text", (struct span){entry->data, entry->size});
    else
        buffer_append(out, entry->data, entry->size);
    pack_map_close(out, map);
}

static const struct entry *entry_at(const struct list *node)
{
    return list_item(node, struct entry, link);
}

static bool matches(const struct entry *entry, const struct logbook_query *query)
{
    return account_may_see(query->viewer, entry->origin->account) &&
           (!query->lease || query->lease - entry->first_lease < entry->leases);
}

/* How much a result holds so far. The first entry is always allowed, whatever its size. */
struct allowance {
    size_t entries, bytes;
};

static bool afford(struct allowance *used, const struct logbook *logbook, const struct entry *entry,
                   const struct logbook_query *query)
{
    size_t growth = logbook->kind == LOGBOOK_LOGS ? 3 : 1; /* A byte can become U+FFFD. */

    used->bytes += PACKED_OVERHEAD + growth * entry->size + strlen(entry->origin->env) +
                   blob_span(entry->origin->holder).size;
    return ++used->entries == 1 ||
           (used->entries <= query->most_entries && used->bytes <= query->most_bytes);
}

/* The node before the first that the query wants. */
static const struct list *find_start(const struct logbook *logbook,
                                     const struct logbook_query *query)
{
    const struct list *node = logbook->entries.previous;
    struct allowance used = {0};

    for (; node != &logbook->entries; node = node->previous) {
        const struct entry *entry = entry_at(node);
        if (query->newest ? matches(entry, query) && !afford(&used, logbook, entry, query)
                          : entry->number <= query->after)
            break;
    }
    return node;
}

void logbook_pack(struct buffer *out, const struct logbook *logbook,
                  const struct logbook_query *query)
{
    const struct list *node = find_start(logbook, query)->next;
    struct allowance used = {0};
    size_t count = 0;

    pack_map(out, 3);
    pack_text(out, "entries");
    size_t mark = pack_array_open(out);
    for (; node != &logbook->entries; node = node->next) {
        if (!matches(entry_at(node), query))
            continue;
        if (!afford(&used, logbook, entry_at(node), query))
            break;
        pack_entry(out, logbook->kind, entry_at(node));
        count++;
    }
    pack_array_close(out, mark, count);
    bool more = node != &logbook->entries;
    pack_field_uint(out, "cursor", more ? entry_at(node)->number - 1 : logbook->last_number);
    pack_field_bool(out, "more", more);
}
