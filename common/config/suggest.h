/* Guessing what a mistyped name was meant to be. */
#ifndef COMMON_CONFIG_SUGGEST_H
#define COMMON_CONFIG_SUGGEST_H

#include <stddef.h>

#include "common/base/error.h"

/* The nearest of `count` names, or NULL if none is near. */
const char *suggest_nearest(const char *typed, const char *const *names, size_t count);
/* Whether `typed` spells `name`, in any letter case, with or without its '-', '_' and spaces. */
bool suggest_same(const char *typed, const char *name);
/* Always FARM_EINVAL, with the message `unknown WHAT "TYPED"; did you mean "NEAREST"?`. If no name
 * is near, the message ends with `hint` instead, or lists all the names if `hint` is NULL. */
enum farm_status suggest_unknown(const char *typed, const char *what, const char *const *names,
                                 size_t count, const char *hint, struct farm_error *err);
/* Finds the name that `typed` spells, or fails as suggest_unknown() does. */
FARM_MUST_CHECK enum farm_status suggest_choose(const char *typed, const char *what,
                                                const char *const *names, size_t count,
                                                size_t *index, struct farm_error *err);

#endif
