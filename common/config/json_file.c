#include "common/config/json_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "common/base/ascii.h"
#include "common/base/quote.h"
#include "common/base/text.h"
#include "common/config/json_lenient.h"
#include "common/config/suggest.h"
#include "common/config/units.h"

#define READ_SIZE 16384

/* Advice for the usual slips, by what jansson says of them. The first that matches is given. */
static const struct {
    const char *symptom;
    const char *advice;
} common_mistakes[] = {
    {"near end of file", "a bracket is not closed, or the text is half written"},
    {"premature end", "a quote is not closed, or the text is half written"},
    {"unexpected newline", "a quote is not closed"},
    {"unable to decode", "save it as UTF-8"},
    {"invalid escape", "write a backslash as \\\\"},
    {"near '''", "use straight double quotes"},
    {"near '\xE2\x80", "use straight double quotes"},
    {"near '`", "leave out the backticks"},
    {"JSON_ALLOW_NUL", "text cannot hold a zero character"},
    {"near 'True'", "write true"},
    {"near 'False'", "write false"},
    {"near 'None'", "write null"},
    {"near 'NaN'", "JSON has only finite numbers"},
    {"near 'Infinity'", "JSON has only finite numbers"},
    {"string or '}' expected", "a key goes in double quotes"},
    {"'}' expected", "a comma may be missing, or quotes round a value"},
    {"']' expected", "a comma may be missing, or quotes round a value"},
    {"invalid token", "text goes in double quotes"},
};

static enum farm_status refuse_syntax(const json_error_t *why, struct farm_error *err)
{
    struct buffer cause = {0};

    if (json_error_code(why) == json_error_out_of_memory)
        return farm_out_of_memory(err);
    text_append_safe(&cause, span_of_text(why->text));
    for (size_t i = 0; i < sizeof common_mistakes / sizeof *common_mistakes; i++) {
        if (strstr(why->text, common_mistakes[i].symptom)) {
            buffer_printf(&cause, "; %s", common_mistakes[i].advice);
            break;
        }
    }
    error_set(err, FARM_ECONFIG, "line %d: %s", why->line, buffer_text(&cause));
    buffer_free(&cause);
    return FARM_ECONFIG;
}

static enum farm_status parse_strict(struct span text, json_t **out, struct farm_error *err)
{
    json_error_t why;

    if (ascii_trim(text).size == 0)
        return farm_fail(err, FARM_ECONFIG, "it is empty");
    *out = json_loadb((const char *)text.data, text.size, JSON_REJECT_DUPLICATES | JSON_DECODE_ANY,
                      &why);
    return *out ? FARM_OK : refuse_syntax(&why, err);
}

/* `as_typed` may be NULL. */
static enum farm_status parse(struct span text, json_t **out, json_t **as_typed,
                              struct farm_error *err)
{
    struct buffer strict = {0}, quoted = {0};

    *out = NULL;
    enum farm_status status = json_lenient_make_strict(text, &strict, err);
    if (status == FARM_OK)
        status = parse_strict(buffer_span(&strict), out, err);
    if (status == FARM_OK && as_typed) {
        json_lenient_quote_numbers(buffer_span(&strict), &quoted);
        status = quoted.failed ? farm_out_of_memory(err)
                               : parse_strict(buffer_span(&quoted), as_typed, err);
    }
    buffer_free(&quoted);
    buffer_free(&strict);
    return status;
}

enum farm_status json_file_parse(struct span text, json_t **out, struct farm_error *err)
{
    return parse(text, out, NULL, err);
}

static enum farm_status refuse_unreadable(struct farm_error *err)
{
    return farm_fail(err, FARM_ECONFIG, "cannot read it: %s", error_text(errno));
}

static enum farm_status read_all(int fd, struct buffer *out, struct farm_error *err)
{
    while (out->size <= JSON_FILE_MAX_SIZE) {
        if (!buffer_reserve(out, READ_SIZE))
            return farm_out_of_memory(err);
        ssize_t got = read(fd, out->data + out->size, READ_SIZE);
        if (got == 0)
            return FARM_OK;
        if (got > 0)
            out->size += (size_t)got;
        else if (errno != EINTR)
            return refuse_unreadable(err);
    }
    return farm_fail(err, FARM_ECONFIG, "it is larger than the limit of %zu MiB",
                     JSON_FILE_MAX_SIZE >> 20);
}

static enum farm_status load(const char *path, json_t **out, json_t **as_typed,
                             struct farm_error *err)
{
    struct buffer raw = {0};

    *out = NULL;
    /* Opening must not wait for a named pipe's writer. Reading may wait for one that is there. */
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    if (fd < 0)
        return refuse_unreadable(err);
    enum farm_status status =
        fcntl(fd, F_SETFL, 0) == 0 ? read_all(fd, &raw, err) : refuse_unreadable(err);
    close(fd);
    if (status == FARM_OK)
        status = parse(buffer_span(&raw), out, as_typed, err);
    buffer_free(&raw);
    return status;
}

enum farm_status json_file_load(const char *path, json_t **out, struct farm_error *err)
{
    return load(path, out, NULL, err);
}

enum farm_status json_file_load_as_typed(const char *path, json_t **out, json_t **as_typed,
                                         struct farm_error *err)
{
    *as_typed = NULL;
    return load(path, out, as_typed, err);
}

enum farm_status json_file_fields(json_t *object, const char *const *names, size_t count,
                                  json_t **values, struct farm_error *err)
{
    const char *key;
    json_t *value;

    for (size_t i = 0; i < count; i++)
        values[i] = NULL;
    if (!json_is_object(object))
        return farm_fail(err, FARM_ECONFIG, "expected an object in { }, not %s",
                         json_file_kind(object));
    json_object_foreach(object, key, value)
    {
        size_t index;

        if (suggest_choose(key, "key", names, count, &index, err) != FARM_OK)
            return farm_fail(err, FARM_ECONFIG, "%s", err ? err->message : "");
        if (values[index])
            return farm_fail(err, FARM_ECONFIG, "\"%s\" is given twice, the second time as %s",
                             names[index], quote(key).text);
        values[index] = json_is_null(value) ? NULL : value;
    }
    return FARM_OK;
}

enum farm_status json_file_scalar(const json_t *value, struct json_scalar *out,
                                  struct farm_error *err)
{
    if (json_is_string(value)) {
        out->text = json_string_value(value);
        return FARM_OK;
    }
    if (!json_is_number(value) && !json_is_boolean(value))
        return farm_fail(err, FARM_ECONFIG, "expected one value, not %s", json_file_kind(value));

    /* Fifteen digits give back what was typed: 0.1, not 0.10000000000000001. */
    size_t size = json_dumpb(value, out->digits, sizeof out->digits - 1,
                             JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    if (size == 0 || size >= sizeof out->digits)
        return farm_out_of_memory(err);
    if (size > 2 && memcmp(out->digits + size - 2, ".0", 2) == 0)
        size -= 2; /* GPU 1.0 is GPU 1. */
    out->digits[size] = '\0';
    out->text = out->digits;
    return FARM_OK;
}

enum farm_status json_file_count(const json_t *value, uint64_t least, uint64_t most, uint64_t *out,
                                 struct farm_error *err)
{
    struct json_scalar scalar;
    enum farm_status status = json_file_scalar(value, &scalar, err);

    if (status == FARM_OK && units_parse_count(scalar.text, least, most, out, err) != FARM_OK)
        return farm_fail(err, FARM_ECONFIG, "%s", err ? err->message : "");
    return status;
}

enum farm_status json_file_string(const json_t *value, const char **out, struct farm_error *err)
{
    if (!json_is_string(value))
        return farm_fail(err, FARM_ECONFIG, "expected text in quotes, not %s",
                         json_file_kind(value));
    *out = json_string_value(value);
    return **out ? FARM_OK : farm_fail(err, FARM_ECONFIG, "it is empty");
}

const char *json_file_kind(const json_t *value)
{
    if (json_is_object(value))
        return "an object";
    if (json_is_array(value))
        return "an array";
    if (json_is_string(value))
        return "text";
    if (json_is_number(value))
        return "a number";
    if (json_is_boolean(value))
        return json_is_true(value) ? "true" : "false";
    return "null";
}

char *json_file_path(const char *file, const char *path)
{
    const char *home = strncmp(path, "~/", 2) == 0 ? getenv("HOME") : NULL;
    const char *slash = file && path[0] != '/' ? strrchr(file, '/') : NULL;
    char *joined;
    int size;

    if (home)
        size = asprintf(&joined, "%s%s", home, path + 1);
    else if (slash)
        size = asprintf(&joined, "%.*s/%s", (int)(slash - file), file,
                        strncmp(path, "./", 2) == 0 ? path + 2 : path);
    else
        return strdup(path);
    return size < 0 ? NULL : joined;
}

enum farm_status json_file_at(enum farm_status status, const char *place, struct farm_error *err)
{
    if (status == FARM_OK || status == FARM_ENOMEM)
        return status;
    return farm_fail(err, FARM_ECONFIG, "%s: %s", place, err ? err->message : "");
}
