/* farmer: the command-line tool. To add a command, put it in the table. */
#include <string.h>

#include "common/config/suggest.h"
#include "farmer/cli/terminal.h"

#define EXIT_USAGE 2
#define EXIT_SIGNAL_BASE 128

static const struct command *const commands[] = {
    &run_command,    &up_command,     &down_command,    &check_command,
    &status_command, &leases_command, &logs_command,    &errors_command,
    &trace_command,  &drain_command,  &restart_command, &dashboard_command};
#define COMMAND_COUNT (sizeof commands / sizeof commands[0])

static void print_help(FILE *stream)
{
    (void)fputs("Usage: farmer COMMAND [FLAG]...\n"
                "Start, use, watch and steer the farms of a farm list.\n\nCommands:\n",
                stream);
    for (size_t i = 0; i < COMMAND_COUNT; i++)
        (void)fprintf(stream, "  %-10s %s\n", commands[i]->name, commands[i]->summary);
    (void)fprintf(stream,
                  "\n`farmer COMMAND --help` lists a command's flags, and `farmer --version` "
                  "gives the version.\n\nExample:\n  %s\n",
                  commands[0]->example);
}

static enum farm_status find_command(const char *name, const struct command **out,
                                     struct farm_error *err)
{
    const char *names[COMMAND_COUNT + 2] = {"--help", "--version"};
    for (size_t i = 0; i < COMMAND_COUNT; i++) {
        names[i + 2] = commands[i]->name;
        if (strcmp(name, commands[i]->name) == 0) {
            *out = commands[i];
            return FARM_OK;
        }
    }
    if (name[0] == '-' && !suggest_nearest(name, names, 2))
        return farm_fail(err, FARM_EINVAL,
                         "name a command first, and then its flags, as in: farmer status --watch");
    return suggest_unknown(name, "command", names, COMMAND_COUNT + 2, NULL, err);
}

static enum farm_status perform(const struct command *command, int argc, char *const *argv,
                                struct farm_error *err)
{
    struct invocation invocation;
    enum farm_status status = command_parse(command, argc, argv, &invocation, err);

    if (status == FARM_OK && invocation.help) {
        command_print_help(command);
    } else if (status == FARM_OK) {
        terminal_catch_signals();
        status = command->run(&invocation, err);
    }
    free((void *)invocation.operands);
    return status;
}

/* Moves the command's name ahead of the flags that were typed before it. */
static void put_name_first(int argc, char **argv)
{
    int place = command_find_name(argc, argv);
    char *name = argv[place];

    memmove((void *)(argv + 1), (const void *)argv, (size_t)place * sizeof *argv);
    argv[0] = name;
}

static int exit_status(const struct command *command, enum farm_status status,
                       const struct farm_error *err)
{
    bool printed = fflush(stdout) == 0 && !ferror(stdout);
    if (terminal_stop_signal())
        return EXIT_SIGNAL_BASE + terminal_stop_signal();
    if (status == FARM_OK && printed)
        return EXIT_SUCCESS;
    terminal_print(
        stderr, "farmer: ", status == FARM_OK ? "cannot write to standard output" : err->message);
    if (status != FARM_EINVAL)
        return EXIT_FAILURE;
    (void)fprintf(stderr, "See `farmer %s%s--help`.\n", command ? command->name : "",
                  command ? " " : "");
    return EXIT_USAGE;
}

int main(int argc, char **argv)
{
    const struct command *command = NULL;
    enum farm_status status = FARM_OK;
    struct farm_error err;

    if (argc < 2) {
        print_help(stderr);
        return EXIT_USAGE;
    }
    put_name_first(argc - 1, argv + 1);
    if (strcmp(argv[1], "--version") == 0)
        printf("farmer %s\n", farmer_version());
    else if (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0 ||
             strcmp(argv[1], "help") == 0)
        print_help(stdout);
    else
        status = find_command(argv[1], &command, &err);
    if (command)
        status = perform(command, argc - 2, argv + 2, &err);
    if (status != FARM_OK && !terminal_stop_signal() && command_asks_for_json(argc - 1, argv + 1))
        terminal_print_json_failure(status, err.message);
    return exit_status(command, status, &err);
}
