/* Guessing what a mistyped name was meant to be. */
#ifndef COMMON_CONFIG_SUGGEST_H
#define COMMON_CONFIG_SUGGEST_H

#include <stddef.h>

#include "common/base/error.h"

/* The nearest of `count` names, or NULL if none is near. */
const char *suggest_nearest(const char *typed, const char *const *names, size_t count);
/* Whether `typed` spells `name`, in any letter case, with or without its '-', '_' and spaces. */
bool suggest_same(const char *typed, const char *name);
/* Finds the name that `typed` spells. Otherwise FARM_EINVAL, with a message that calls it an
 * unknown `what` and gives the nearest name, or else all of them. */
FARM_MUST_CHECK enum farm_status suggest_choose(const char *typed, const char *what,
                                                const char *const *names, size_t count,
                                                size_t *index, struct farm_error *err);

#endif
