#include "farmer/cli/command.h"

#include <stdio.h>
#include <string.h>

#include "common/config/suggest.h"

/* Not every command takes PRIVATE. */
enum { LIST, KEY_FILE, JSON, PRIVATE, SHARED_COUNT };

static const struct flag shared_flags[SHARED_COUNT] = {
    [LIST] = {"--list", "PATH", "a farm list or folder (default: $ENVFARM_LIST, or farmlist.json)"},
    [KEY_FILE] = {"--key-file", "FILE", "the farms' key (default: $ENVFARM_KEY_FILE)"},
    [JSON] = {"--json", NULL, "print JSON, for programs"},
    [PRIVATE] = {"--private", NULL, "the private farms of your trainers here, instead of a list"},
};

#define MAX_ALL_FLAGS (MAX_FLAGS + SHARED_COUNT)

/* Lists a command's own flags, then the shared ones, and returns their number. */
static size_t list_flags(const struct command *command, struct flag flags[MAX_ALL_FLAGS])
{
    size_t count = 0;

    INVARIANT(command->flag_count <= MAX_FLAGS);
    for (size_t i = 0; i < command->flag_count; i++)
        flags[count++] = command->flags[i];
    if (command->takes_private)
        flags[count++] = shared_flags[PRIVATE];
    for (size_t i = 0; i < PRIVATE; i++)
        flags[count++] = shared_flags[i];
    return count;
}

int command_find_name(int argc, char *const *argv)
{
    struct flag_parser parser = {
        .flags = shared_flags, .flag_count = SHARED_COUNT, .argc = argc, .argv = argv};
    struct flag_argument argument;
    struct farm_error unknown;

    while (parser.argc && flags_next(&parser, &argument, &unknown) == FARM_OK) {
        if (argument.index == FLAG_OPERAND)
            return argc - parser.argc - 1;
    }
    return 0;
}

bool command_asks_for_json(int argc, char *const *argv)
{
    for (int i = 0; i < argc && strcmp(argv[i], "--") != 0; i++) {
        if (argv[i][0] == '-' && suggest_same(argv[i], shared_flags[JSON].name))
            return true;
    }
    return false;
}

static enum farm_status add_operand(struct invocation *out, const char *word,
                                    struct farm_error *err)
{
    const char **next = out->operands;

    if (!out->command->operand || (*next && out->command->operand_count == EXACTLY_ONE))
        return farm_fail(err, FARM_EINVAL, "unexpected argument \"%s\"", word);
    while (*next)
        next++;
    *next = word;
    out->operand = out->operands[0];
    return FARM_OK;
}

static enum farm_status read_argument(struct flag_parser *parser, const char **values,
                                      struct invocation *out, struct farm_error *err)
{
    struct flag_argument argument;

    if (out->command->passes_on && strcmp(parser->argv[0], "--") == 0) {
        out->passed_on = parser->argv + 1;
        parser->argc = 0;
        return FARM_OK;
    }
    if (flags_next(parser, &argument, err) != FARM_OK)
        return FARM_EINVAL;
    if (argument.index == FLAG_OPERAND)
        return add_operand(out, argument.value, err);

    const struct flag *flag = &parser->flags[argument.index];
    if (values[argument.index])
        return farm_fail(err, FARM_EINVAL, "%s is given twice", flag->name);
    if (!flag->value && argument.value)
        return farm_fail(err, FARM_EINVAL, "%s takes no value", flag->name);
    values[argument.index] = argument.value ? argument.value : "";
    return FARM_OK;
}

enum farm_status command_parse(const struct command *command, int argc, char *const *argv,
                               struct invocation *out, struct farm_error *err)
{
    const char *values[MAX_ALL_FLAGS] = {0};
    struct flag flags[MAX_ALL_FLAGS];
    struct flag_parser parser = {.flags = flags,
                                 .flag_count = list_flags(command, flags),
                                 .short_flag = command->short_flag,
                                 .argc = argc,
                                 .argv = argv};

    *out = (struct invocation){.command = command, .help = flags_ask_for_help(argc, argv)};
    if (out->help)
        return FARM_OK;
    out->operands = (const char **)must_allocate((size_t)argc + 1, sizeof *out->operands);
    while (parser.argc)
        if (read_argument(&parser, values, out, err) != FARM_OK)
            return FARM_EINVAL;
    if (command->operand && command->operand_count != ANY_NUMBER && !out->operand)
        return farm_fail(err, FARM_EINVAL, "%s needs %s", command->name, command->operand);

    for (size_t i = 0; i < command->flag_count; i++)
        out->values[i] = values[i];
    const char *const *shared = values + command->flag_count + command->takes_private;
    out->private_farms = command->takes_private && values[command->flag_count];
    out->list = shared[LIST];
    out->key_file = shared[KEY_FILE];
    out->json = shared[JSON] != NULL;
    return FARM_OK;
}

static void print_flag(const struct flag *flag, const char *short_flag)
{
    char usage[64];

    (void)snprintf(usage, sizeof usage, "%s%s%s %s", short_flag ? short_flag : "",
                   short_flag ? ", " : "", flag->name, flag->value ? flag->value : "");
    printf("  %-25s %s\n", usage, flag->help);
}

void command_print_help(const struct command *command)
{
    struct flag flags[MAX_ALL_FLAGS];
    size_t count = list_flags(command, flags);

    printf("Usage: farmer %s%s%s [FLAG]...", command->name, command->operand ? " " : "",
           command->operand ? command->operand : "");
    if (command->passes_on)
        printf(" [-- %s]", command->passes_on);
    printf("\n%s\n\n", command->summary);
    for (size_t i = 0; i < count; i++)
        print_flag(&flags[i], i == 0 ? command->short_flag : NULL);
    print_flag(&(struct flag){"--help", NULL, "print this text"}, NULL);
    printf("\nExample:\n  %s\n", command->example);
}
