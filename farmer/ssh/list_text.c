#include "farmer/ssh/list_text.h"

#include "common/base/ascii.h"
#include "common/config/json_lenient.h"
#include "farmer/discovery/farmlist.h"

#define NONE SIZE_MAX

/* Places count code units: bytes in UTF-8, and pairs of them in UTF-16. */
struct editor {
    struct buffer *text;
    size_t unit_size;
    bool big_endian;
    struct buffer typed;  /* A byte for each unit. */
    struct buffer tokens; /* The same, with spaces in place of comments. */
    size_t open, close;   /* The brackets of the array of farms. */
};

struct element {
    size_t start, end;
    size_t comma; /* The one after it, or NONE. */
};

/* By the rule of json_lenient.c: a BOM, or the zero half of the first character. */
static void detect_encoding(struct editor *editor)
{
    const uint8_t *data = editor->text->data;
    bool pairs = editor->text->size >= 2 && editor->text->size % 2 == 0;

    editor->big_endian = pairs && (!data[0] || (data[0] == 0xFE && data[1] == 0xFF));
    bool little_endian = pairs && (!data[1] || (data[0] == 0xFF && data[1] == 0xFE));
    editor->unit_size = editor->big_endian || little_endian ? 2 : 1;
}

/* Beyond ASCII, all that matters is whether a character is one of the invisible ones. */
static uint8_t narrow(const struct editor *editor, const uint8_t *unit)
{
    if (editor->unit_size == 1)
        return *unit;
    unsigned code = (unsigned)unit[!editor->big_endian] << 8 | unit[editor->big_endian];
    if (code < 0x80)
        return (uint8_t)code;
    return code == 0xFEFF || code == 0xA0 || code == 0x200B ? '\f' : 'x';
}

static size_t skip_space(const struct editor *editor, size_t at)
{
    while (at < editor->tokens.size && ascii_is_space(editor->tokens.data[at]))
        at++;
    return at;
}

static size_t string_end(struct span tokens, size_t at)
{
    for (at++; at < tokens.size && tokens.data[at] != '"'; at++)
        at += tokens.data[at] == '\\';
    return at + 1;
}

/* Just past the string, array or object that starts at `at`. */
static size_t value_end(struct span tokens, size_t at)
{
    int depth = 0;

    do {
        uint8_t c = tokens.data[at];
        depth += (c == '[' || c == '{') - (c == ']' || c == '}');
        at = c == '"' ? string_end(tokens, at) : at + 1;
    } while (depth > 0 && at < tokens.size);
    return at;
}

/* The farms are the only array that can stand at the top, or directly in the object there. */
static void find_array(struct editor *editor)
{
    struct span tokens = buffer_span(&editor->tokens);
    size_t at = 0;

    while (at < tokens.size && tokens.data[at] != '[')
        at = tokens.data[at] == '"' ? string_end(tokens, at) : at + 1;
    editor->open = at < tokens.size ? at : NONE;
    editor->close = at < tokens.size ? value_end(tokens, at) - 1 : NONE;
}

static enum farm_status find_tokens(struct editor *editor, struct farm_error *err)
{
    buffer_clear(&editor->tokens);
    if (editor->text->failed || editor->typed.failed)
        return farm_out_of_memory(err);
    return json_lenient_make_strict(buffer_span(&editor->typed), &editor->tokens, err);
}

static enum farm_status scan(struct editor *editor, struct farm_error *err)
{
    buffer_clear(&editor->typed);
    for (size_t at = 0; at + editor->unit_size <= editor->text->size; at += editor->unit_size)
        buffer_append(&editor->typed, &(uint8_t){narrow(editor, editor->text->data + at)}, 1);
    enum farm_status status = find_tokens(editor, err);
    if (status != FARM_OK)
        return status;
    find_array(editor);
    if (editor->open == NONE)
        return FARM_OK;
    /* A comma before the closing bracket was made a space. With a value after it, it stays. */
    editor->typed.data[editor->close] = '0';
    status = find_tokens(editor, err);
    editor->typed.data[editor->close] = ']';
    return status;
}

/* Puts ASCII in place of the units from `start` to `end`. Earlier places stay right. */
static void splice(struct editor *editor, size_t start, size_t end, const char *ascii)
{
    struct buffer *text = editor->text, changed = {.failed = text->failed};
    size_t size = editor->unit_size;

    buffer_append(&changed, text->data, start * size);
    for (; *ascii; ascii++) {
        uint8_t unit[2] = {0};
        unit[editor->big_endian] = (uint8_t)*ascii;
        buffer_append(&changed, unit, size);
    }
    buffer_append(&changed, text->data + end * size, text->size - end * size);
    if (changed.failed)
        text->failed = true;
    else
        buffer_swap(text, &changed);
    buffer_free(&changed);
}

/* One entry may stand alone, and is given the brackets that more of them need. */
static enum farm_status begin(struct editor *editor, struct buffer *text, struct farm_error *err)
{
    *editor = (struct editor){.text = text};
    detect_encoding(editor);
    enum farm_status status = scan(editor, err);
    if (status != FARM_OK || editor->open != NONE)
        return status;

    size_t start = skip_space(editor, 0), end = value_end(buffer_span(&editor->tokens), start);
    splice(editor, end, end, "]");
    splice(editor, start, start, "[");
    return scan(editor, err);
}

static enum farm_status finish(struct editor *editor, enum farm_status status,
                               struct farm_error *err)
{
    buffer_free(&editor->typed);
    buffer_free(&editor->tokens);
    return status == FARM_OK && editor->text->failed ? farm_out_of_memory(err) : status;
}

/* What stands before the first element. */
static struct element first_bracket(const struct editor *editor)
{
    return (struct element){NONE, editor->open + 1, editor->open};
}

/* Moves `element` on, unless it is the last. */
static bool next_element(const struct editor *editor, struct element *element)
{
    size_t start = element->comma == NONE ? editor->close : skip_space(editor, element->comma + 1);

    if (start >= editor->close)
        return false;
    size_t end = value_end(buffer_span(&editor->tokens), start), next = skip_space(editor, end);
    *element = (struct element){start, end, next < editor->close ? next : NONE};
    return true;
}

static bool is_blank(uint8_t c)
{
    return c == ' ' || c == '\t';
}

static bool ends_line(uint8_t c)
{
    return c == '\n' || c == '\r';
}

static size_t blanks_before(const struct editor *editor, size_t at)
{
    while (at && is_blank(editor->typed.data[at - 1]))
        at--;
    return at;
}

static size_t blanks_after(const struct editor *editor, size_t at)
{
    while (is_blank(editor->typed.data[at]))
        at++;
    return at;
}

static bool starts_line(const struct editor *editor, size_t at)
{
    at = blanks_before(editor, at);
    return at && ends_line(editor->typed.data[at - 1]);
}

static void append_indentation(const struct editor *editor, size_t at, struct buffer *out)
{
    size_t start = blanks_before(editor, at);

    buffer_append(out, editor->typed.data + start, at - start);
}

/* The line end before the line that `at` starts. */
static void append_line_end(const struct editor *editor, size_t at, struct buffer *out)
{
    const uint8_t *end = editor->typed.data + blanks_before(editor, at);
    size_t size = end[-1] == '\n' && end[-2] == '\r' ? 2 : 1;

    buffer_append(out, end - size, size);
}

static void add_after(struct editor *editor, const struct element *last, const char *entry)
{
    bool is_first = last->start == NONE, has_comma = !is_first && last->comma != NONE;
    size_t at = has_comma ? last->comma + 1 : last->end;
    struct buffer added = {0};

    if (starts_line(editor, editor->close)) {
        bool follows = !is_first && starts_line(editor, last->start);
        append_indentation(editor, follows ? last->start : editor->close, &added);
        buffer_printf(&added, "%s%s%s", follows ? "" : "  ", entry, has_comma ? "," : "");
        append_line_end(editor, editor->close, &added);
        at = blanks_before(editor, editor->close);
    } else {
        buffer_printf(&added, "%s%s%s", is_first ? "" : " ", entry, has_comma ? "," : "");
    }
    splice(editor, at, at, buffer_text(&added));
    if (!is_first && !has_comma)
        splice(editor, last->end, last->end, ",");
    editor->text->failed |= added.failed;
    buffer_free(&added);
}

enum farm_status list_text_add(struct buffer *text, const char *entry, struct farm_error *err)
{
    struct editor editor;
    enum farm_status status = begin(&editor, text, err);

    if (status == FARM_OK) {
        struct element last = first_bracket(&editor);
        while (next_element(&editor, &last))
            continue;
        add_after(&editor, &last, entry);
    }
    return finish(&editor, status, err);
}

static enum farm_status is_entry_for(const struct editor *editor, const struct element *element,
                                     const struct address *farm, bool *out, struct farm_error *err)
{
    struct buffer alone = {0};
    struct farmlist *list;

    buffer_printf(&alone, "[%.*s]", (int)(element->end - element->start),
                  editor->typed.data + element->start);
    for (size_t i = 0; i < alone.size; i++) /* What narrow() made of invisible characters. */
        alone.data[i] = alone.data[i] == '\f' ? ' ' : alone.data[i];
    enum farm_status status = farmlist_parse(buffer_text(&alone), &list, err);
    *out = status == FARM_OK && list->entries[0].kind == FARMLIST_HOST &&
           address_equal(&list->entries[0].address, farm);
    farmlist_free(list);
    buffer_free(&alone);
    return status;
}

/* It takes along its line, if nothing else is there, or else the blanks on one side. */
static void cut(struct editor *editor, size_t start, size_t end)
{
    const uint8_t *typed = editor->typed.data;
    size_t before = blanks_before(editor, start), after = blanks_after(editor, end);

    if (starts_line(editor, start) && ends_line(typed[after]))
        splice(editor, before, after + (typed[after] == '\r' && typed[after + 1] == '\n' ? 2 : 1),
               "");
    else if (starts_line(editor, start) || typed[before - 1] == '[')
        splice(editor, start, after, "");
    else
        splice(editor, before, end, "");
}

static void remove_element(struct editor *editor, const struct element *element,
                           const struct element *previous)
{
    bool comma_is_next = element->comma == blanks_after(editor, element->end);

    if (element->comma != NONE && !comma_is_next)
        splice(editor, element->comma, element->comma + 1, "");
    cut(editor, element->start, comma_is_next ? element->comma + 1 : element->end);
    if (element->comma == NONE && previous->start != NONE)
        splice(editor, previous->comma, previous->comma + 1, "");
}

static enum farm_status remove_first(struct editor *editor, const struct address *farm, bool *found,
                                     struct farm_error *err)
{
    struct element previous = first_bracket(editor), element = previous;

    for (*found = false; next_element(editor, &element); previous = element) {
        enum farm_status status = is_entry_for(editor, &element, farm, found, err);
        if (status != FARM_OK)
            return status;
        if (*found) {
            remove_element(editor, &element, &previous);
            return scan(editor, err);
        }
    }
    return FARM_OK;
}

enum farm_status list_text_remove(struct buffer *text, const struct address *farm,
                                  struct farm_error *err)
{
    struct editor editor;
    enum farm_status status = begin(&editor, text, err);

    for (bool found = true; status == FARM_OK && found;)
        status = remove_first(&editor, farm, &found, err);
    return finish(&editor, status, err);
}
