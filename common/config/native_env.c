#include "common/config/native_env.h"

#include <string.h>

enum builtin_env native_env_builtin(const char *source)
{
    static const char *const names[BUILTIN_COUNT] = {
        [BUILTIN_CARTPOLE] = "cartpole", [BUILTIN_PENDULUM] = "pendulum"};

    for (int env = BUILTIN_NONE + 1; env < BUILTIN_COUNT; env++) {
        if (strcmp(source, names[env]) == 0)
            return (enum builtin_env)env;
    }
    return BUILTIN_NONE;
}

bool native_env_is_plugin(const char *source)
{
    for (const char *at = source; (at = strstr(at, ".so")); at++) {
        const char *rest = at + strlen(".so");
        if (!*rest || (*rest == '.' && rest[1] && !rest[strspn(rest, ".0123456789")]))
            return true;
    }
    return false;
}

bool native_env_matches(const char *source)
{
    return native_env_builtin(source) != BUILTIN_NONE || native_env_is_plugin(source);
}
