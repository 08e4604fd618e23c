/* The settings whose values have names: the envs that a farm offers, and its keys. */
#ifndef FARM_CONFIG_SETTINGS_ENVS_KEYS_H
#define FARM_CONFIG_SETTINGS_ENVS_KEYS_H

#include <jansson.h>

#include "farm/config/settings.h"

setting_reader settings_read_env;
setting_reader settings_read_private_env;
setting_reader settings_read_factory;
setting_reader settings_read_key_file;

/* The source that --allow-code stands for. */
FARM_MUST_CHECK enum farm_status settings_add_code(struct config *config, struct farm_error *err);
/* The source that a trainer means by `name`: see common/protocol/private_farm.h. */
FARM_MUST_CHECK enum farm_status settings_add_on_demand(struct config *config, const char *name,
                                                        struct farm_error *err);
/* An administrator's key, named after its file. */
FARM_MUST_CHECK enum farm_status settings_add_key_file(struct config *config, const char *path,
                                                       struct farm_error *err);
/* The "keys" array of the config file `file`. */
FARM_MUST_CHECK enum farm_status settings_read_keys(struct config *config, json_t *keys,
                                                    const char *file, struct farm_error *err);

#endif
