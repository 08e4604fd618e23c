/* JSON as people type it: the one layer over jansson through which all of ours is read.
 * Failures are FARM_ECONFIG, or FARM_ENOMEM. */
#ifndef COMMON_CONFIG_JSON_FILE_H
#define COMMON_CONFIG_JSON_FILE_H

#include <jansson.h>

#include "common/base/buffer.h"
#include "common/base/error.h"

#define JSON_FILE_MAX_SIZE ((size_t)1 << 20)

/* Takes UTF-8 or UTF-16, a BOM, any line ends, comments and trailing commas. A message gives the
 * line; the caller adds the file's name. The caller owns `*out`. */
FARM_MUST_CHECK enum farm_status json_file_load(const char *path, json_t **out,
                                                struct farm_error *err);
/* The same, and `*as_typed` is a second reading, in which each number is the text that was typed.
 * The caller owns both, on failure too. */
FARM_MUST_CHECK enum farm_status json_file_load_as_typed(const char *path, json_t **out,
                                                         json_t **as_typed, struct farm_error *err);
/* As json_file_load(), for text of any size. */
FARM_MUST_CHECK enum farm_status json_file_parse(struct span text, json_t **out,
                                                 struct farm_error *err);

/* Sets `values[i]` to the member of `object` called `names[i]`, as suggest_same() sees it, or to
 * NULL if that is absent or null. Refuses other members, and one that is there twice. */
FARM_MUST_CHECK enum farm_status json_file_fields(json_t *object, const char *const *names,
                                                  size_t count, json_t **values,
                                                  struct farm_error *err);

/* A string, number or boolean as text, so that quotes make no difference. `text` lives as long as
 * both this and the value. */
struct json_scalar {
    const char *text;
    char digits[32];
};

FARM_MUST_CHECK enum farm_status json_file_scalar(const json_t *value, struct json_scalar *out,
                                                  struct farm_error *err);
FARM_MUST_CHECK enum farm_status json_file_count(const json_t *value, uint64_t least, uint64_t most,
                                                 uint64_t *out, struct farm_error *err);
/* A string that is not empty. */
FARM_MUST_CHECK enum farm_status json_file_string(const json_t *value, const char **out,
                                                  struct farm_error *err);
/* "an array", "a number" and so on, for messages. */
const char *json_file_kind(const json_t *value);

/* Where `path` leads when it is written in `file`: "~/" is the home folder, and a relative path
 * starts at the file's folder, unless `file` is NULL. To be freed. NULL when out of memory. */
char *json_file_path(const char *file, const char *path);

/* Passes `status` on. A failure gets "<place>: " before its message, and becomes FARM_ECONFIG. */
FARM_MUST_CHECK enum farm_status json_file_at(enum farm_status status, const char *place,
                                              struct farm_error *err);

#endif
