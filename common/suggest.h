/* Guessing what a mistyped name was meant to be. */
#ifndef COMMON_SUGGEST_H
#define COMMON_SUGGEST_H

#include <stddef.h>

/* The nearest of `count` names, or NULL if none is near. */
const char *suggest_nearest(const char *typed, const char *const *names, size_t count);

#endif
