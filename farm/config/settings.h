/* The table of what `farm serve` can be told. It serves the flags, the file and --help alike, so a
 * new setting is one row here and one field in struct config. */
#ifndef FARM_CONFIG_SETTINGS_H
#define FARM_CONFIG_SETTINGS_H

#include "common/config/flags.h"
#include "farm/config/config.h"

#define SETTINGS_MAX FLAGS_MAX
#define SETTING_MAX_ITEMS 1024 /* Envs, keys, or items in any other list. */

/* One value, as it was given. */
struct given {
    const char *text;
    const char *name; /* The key that it stood under in an object of the file. Or NULL. */
    const char *file; /* The config file that it came from. Or NULL. */
};

struct setting;
typedef enum farm_status setting_reader(struct config *config, const struct setting *setting,
                                        struct given given, struct farm_error *err);

enum setting_shape {
    SHAPE_ONE,
    SHAPE_MANY, /* The flag repeats. The file may have an array. */
    SHAPE_NAMED /* The same, or an object of NAME to value. */
};

struct setting {
    struct flag
        flag; /* Its name without the dashes is its key in the file, unless it has no help. */
    const char *fallback; /* The default, read like any other value. Or NULL. */
    const char *heading;  /* Starts a section of --help. */
    enum setting_shape shape;
    setting_reader *read; /* NULL for --config, which says where the rest are. */
    size_t offset;        /* Of the field in struct config, for readers that serve several. */
    uint64_t least;
    uint64_t most;
};

extern const struct setting settings[];
extern const size_t setting_count;

/* strndup(), or an abort. */
char *setting_copy(const char *text, size_t size);
/* json_file_path(), or an abort. */
char *setting_path(const char *file, const char *path);

#endif
