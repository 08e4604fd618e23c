#include "farmer/cli/command.h"

#include <stdio.h>
#include <string.h>

#include "common/config/suggest.h"

enum { LIST, KEY_FILE, JSON, HELP, SHARED_COUNT };

static const struct flag shared_flags[SHARED_COUNT] = {
    [LIST] = {"--list", "PATH", "a farm list or folder (default: $ENVFARM_LIST, or farmlist.json)"},
    [KEY_FILE] = {"--key-file", "FILE", "the farms' key (default: $ENVFARM_KEY_FILE)"},
    [JSON] = {"--json", NULL, "print JSON, for programs"},
    [HELP] = {"--help", NULL, "print this text"},
};

#define MAX_ALL_FLAGS (MAX_FLAGS + SHARED_COUNT)

/* A command's own flags come first, then the shared ones. */
static const struct flag *flag_at(const struct command *command, size_t index)
{
    return index < command->flag_count ? &command->flags[index]
                                       : &shared_flags[index - command->flag_count];
}

enum farm_status command_refuse_name(const char *kind, const char *typed, const char *const *names,
                                     size_t count, struct farm_error *err)
{
    const char *nearest = suggest_nearest(typed, names, count);
    if (nearest)
        return farm_fail(err, FARM_EINVAL, "unknown %s \"%s\"; did you mean \"%s\"?", kind, typed,
                         nearest);
    return farm_fail(err, FARM_EINVAL, "unknown %s \"%s\"", kind, typed);
}

/* `word` is "--name" or "--name=value". */
static enum farm_status find_flag(const struct command *command, const char *word, size_t *index,
                                  struct farm_error *err)
{
    const char *names[MAX_ALL_FLAGS];
    size_t count = command->flag_count + SHARED_COUNT;
    char typed[64];
    (void)snprintf(typed, sizeof typed, "%.*s", (int)strcspn(word, "="), word);
    *index = 0;
    if (command->short_flag && strcmp(command->short_flag, typed) == 0)
        return FARM_OK;
    for (; *index < count; ++*index) {
        names[*index] = flag_at(command, *index)->name;
        if (strcmp(names[*index], typed) == 0)
            return FARM_OK;
    }
    return command_refuse_name("flag", typed, names, count, err);
}

/* Reads the flag at `argv[*at]` into `values`, and moves `*at` to the last word that it used. */
static enum farm_status read_flag(const struct command *command, int argc, char *const *argv,
                                  int *at, const char **values, struct farm_error *err)
{
    size_t index;
    enum farm_status status = find_flag(command, argv[*at], &index, err);
    if (status != FARM_OK)
        return status;

    const struct flag *flag = flag_at(command, index);
    const char *equals = strchr(argv[*at], '=');
    if (values[index])
        return farm_fail(err, FARM_EINVAL, "%s is given twice", flag->name);
    if (!flag->value && equals)
        return farm_fail(err, FARM_EINVAL, "%s takes no value", flag->name);
    if (!flag->value)
        values[index] = "";
    else if (equals)
        values[index] = equals + 1;
    else if (*at + 1 < argc && strncmp(argv[*at + 1], "--", 2) != 0)
        values[index] = argv[++*at];
    else
        return farm_fail(err, FARM_EINVAL, "%s needs a value: %s", flag->name, flag->value);
    return FARM_OK;
}

static bool asks_for_help(int argc, char *const *argv)
{
    for (int at = 0; at < argc; at++)
        if (strcmp(argv[at], shared_flags[HELP].name) == 0 || strcmp(argv[at], "-h") == 0)
            return true;
    return false;
}

enum farm_status command_parse(const struct command *command, int argc, char *const *argv,
                               struct invocation *out, struct farm_error *err)
{
    const char *values[MAX_ALL_FLAGS] = {0};
    INVARIANT(command->flag_count <= MAX_FLAGS);
    *out = (struct invocation){.command = command, .help = asks_for_help(argc, argv)};
    if (out->help)
        return FARM_OK;

    for (int at = 0; at < argc; at++) {
        enum farm_status status = FARM_OK;
        if (argv[at][0] == '-')
            status = read_flag(command, argc, argv, &at, values, err);
        else if (command->operand && !out->operand)
            out->operand = argv[at];
        else
            status = farm_fail(err, FARM_EINVAL, "unexpected argument \"%s\"", argv[at]);
        if (status != FARM_OK)
            return status;
    }
    if (command->operand && !out->operand)
        return farm_fail(err, FARM_EINVAL, "%s needs %s", command->name, command->operand);

    for (size_t i = 0; i < command->flag_count; i++)
        out->values[i] = values[i];
    out->list = values[command->flag_count + LIST];
    out->key_file = values[command->flag_count + KEY_FILE];
    out->json = values[command->flag_count + JSON] != NULL;
    return FARM_OK;
}

void command_print_help(const struct command *command)
{
    printf("Usage: farmer %s%s%s [FLAG]...\n%s\n\n", command->name, command->operand ? " " : "",
           command->operand ? command->operand : "", command->summary);
    for (size_t i = 0; i < command->flag_count + SHARED_COUNT; i++) {
        const struct flag *flag = flag_at(command, i);
        char both[64];
        bool has_short = i == 0 && command->short_flag;
        (void)snprintf(both, sizeof both, "%s%s%s %s", has_short ? command->short_flag : "",
                       has_short ? ", " : "", flag->name, flag->value ? flag->value : "");
        printf("  %-25s %s\n", both, flag->help);
    }
    printf("\nExample:\n  %s\n", command->example);
}
