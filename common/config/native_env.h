/* Which sources name an env that is written in C. Trainers, farms and workers all decide by this.
 */
#ifndef COMMON_CONFIG_NATIVE_ENV_H
#define COMMON_CONFIG_NATIVE_ENV_H

#include <stdbool.h>

enum builtin_env { BUILTIN_NONE, BUILTIN_CARTPOLE, BUILTIN_PENDULUM, BUILTIN_COUNT };

enum builtin_env native_env_builtin(const char *source);
/* A plug-in's path ends in .so, or in that and a version, such as .so.1.2. */
bool native_env_is_plugin(const char *source);
/* Whether `source` is a built-in env or a plug-in. */
bool native_env_matches(const char *source);

#endif
