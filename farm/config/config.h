/* The settings of `farm serve`, from its flags and its --config file. Flags win. */
#ifndef FARM_CONFIG_CONFIG_H
#define FARM_CONFIG_CONFIG_H

#include "common/base/clock.h"
#include "common/config/address.h"
#include "common/protocol/rpc.h"

enum source_kind {
    SOURCE_NATIVE,    /* A built-in env or a C plug-in. */
    SOURCE_GYMNASIUM, /* An id, perhaps after "module:". */
    SOURCE_FACTORY,   /* MODULE:CALLABLE. */
    SOURCE_CODE       /* The holder's own factories. --allow-code adds it, as CODE_ENV_NAME. */
};

struct source_config {
    enum source_kind kind;
    char *name;
    char *source;
};

struct key_config {
    char *name;
    char *file;
    size_t quota; /* Slots that its holders may have in all. SIZE_MAX for no limit. */
    bool admin;
};

struct text_list {
    char **items;
    size_t count;
};

struct config {
    struct source_config *sources; /* --env, --factory. At least one; names differ. */
    size_t source_count;
    struct key_config *keys; /* --key-file [NAME=]FILE, or "keys" in the file. Names differ. */
    size_t key_count;
    struct address listen;
    bool listen_given;
    char *registry;           /* --register. Or NULL. */
    struct address advertise; /* Its host is empty, or its port 0, if that was not given. */
    struct address metrics;   /* Its host is empty if they are off. */
    bool insecure;
    bool allow_code;
    char *cache_dir;     /* Absolute. NULL unless the farm takes trainers' projects. */
    uint64_t cache_size; /* 4 GiB */
    size_t cpus;         /* Unless set, what affinity and the cgroup quota allow. */
    size_t capacity;     /* `cpus` unless set. */

    mono_ms lease_ttl;         /* 30 s */
    mono_ms construct_timeout; /* 5 min */
    mono_ms reset_timeout;     /* 5 min */
    mono_ms step_timeout;      /* 5 min */
    mono_ms close_timeout;     /* 10 s */
    mono_ms grace;             /* 20 s */
    uint64_t recycle_episodes; /* 0 is off, for all three. */
    uint64_t recycle_steps;
    uint64_t recycle_memory;

    size_t max_starts;      /* Workers that may be building envs at once. 0 is no limit. */
    size_t max_connections; /* 4096 */
    size_t max_message;     /* 256 MiB; from 64 KiB to 2 GiB. */

    bool exec_workers;           /* --start-method exec, against the default, fork. */
    char *python;                /* Or NULL. */
    struct text_list preload;    /* Modules that Python templates import too. */
    struct text_list gpus;       /* --gpus 0,1 */
    struct text_list worker_env; /* NAME=VALUE */
    char *file;                  /* --config. Or NULL. */
    enum farmer_log_level log_level;
    bool log_json;

    bool confine;
    bool allow_network;
    bool memory_limit_given;
    uint64_t memory_limit; /* 4 GiB. 0 is none. */
    struct text_list allow_read, allow_write, allow_env;

    /* Set by --private, which only libfarmer passes. See common/protocol/private_farm.h. */
    bool private_farm;
    bool private_on_demand;    /* Envs are added to `sources` as the trainer asks for them. */
    char *private_shared_data; /* Its name, or NULL. */
    size_t private_template;   /* Its pid, or 0. */
    bool help;                 /* --help was given. Nothing else has been checked. */
};

/* `argv` holds the words after "serve". It can be read again later, to see the file anew. */
FARM_MUST_CHECK enum farm_status config_load(int argc, char *const *argv, struct config **out,
                                             struct farm_error *err);
void config_free(struct config *config);
/* Prints the text of `farm serve --help` on standard output. */
void config_print_help(void);

#endif
