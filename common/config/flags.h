/* The command-line parser of `farm` and `farmer`.
 *
 * A flag is "--name", "--name=value" or "--name value". Its name may be in any letter case, with or
 * without the '-' and '_' inside it. The caller decides whether a flag may repeat, and whether a
 * switch may have a value. */
#ifndef COMMON_CONFIG_FLAGS_H
#define COMMON_CONFIG_FLAGS_H

#include "common/base/error.h"

#define FLAGS_MAX 64 /* In one table. */
#define FLAG_OPERAND SIZE_MAX

struct flag {
    const char *name;  /* With its two dashes. */
    const char *value; /* What the help calls its value. NULL for a switch. */
    const char *help;  /* NULL keeps the flag out of the help and out of suggestions. */
};

struct flag_parser {
    const struct flag *flags;
    size_t flag_count;
    const char *short_flag; /* Stands for the first flag, as "-f" does. Or NULL. */
    const char *hint; /* Ends the message for an unknown flag that is near none. NULL lists all. */
    int argc;         /* The words that are left to read. */
    char *const *argv;
};

struct flag_argument {
    size_t index;      /* Into the table, or FLAG_OPERAND for a word that is no flag. */
    const char *value; /* The value or the operand, borrowed from `argv`. NULL for a bare switch. */
};

/* Whether "--help" or "-h" is among the words, in which case nothing else should be checked. */
bool flags_ask_for_help(int argc, char *const *argv);
/* Takes the next flag or operand, while `parser->argc` is above 0. FARM_EINVAL means an unknown
 * flag or a missing value. */
FARM_MUST_CHECK enum farm_status flags_next(struct flag_parser *parser, struct flag_argument *out,
                                            struct farm_error *err);

#endif
