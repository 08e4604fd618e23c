/* The `farm` command. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "common/base/log.h"
#include "common/base/process.h"
#include "common/base/text.h"
#include "common/config/suggest.h"
#include "common/net/key.h"
#include "common/protocol/private_farm.h"
#include "farm/process/template_exec.h"
#include "farm/server.h"

enum { EXIT_USAGE = 2 };

static const char usage[] = "Usage: farm serve --env SOURCE [OPTION]...   lease out environments\n"
                            "       farm keygen FILE                      write a new key\n"
                            "       farm --version\n"
                            "\n"
                            "Example: farm serve --env cartpole --capacity 16\n"
                            "`farm serve --help` lists the options.\n";

static int complain(const struct farm_error *err, int exit_status)
{
    struct buffer safe = {0};
    text_append_safe(&safe, span_of_text(err->message));
    (void)fprintf(stderr, "farm: %s\n", buffer_text(&safe));
    buffer_free(&safe);
    return exit_status;
}

static bool asks_for_help(const char *word)
{
    return strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0;
}

/* The trainer shows it, as the cause of its failed acquire. */
static int tell_trainer(const struct farm_error *err)
{
    ssize_t written = write(PRIVATE_LIFELINE_FD, err->message, strlen(err->message));
    return written > 0 ? EXIT_FAILURE : complain(err, EXIT_FAILURE);
}

static int last_handed_descriptor(const struct config *config)
{
    if (config->private_template)
        return PRIVATE_LAST_FD;
    return config->private_shared_data ? PRIVATE_SHARED_DATA_FD : PRIVATE_ARENA_FD;
}

static void prepare_process(const struct config *config)
{
    if (config->private_farm) /* Whatever else the trainer had open. */
        process_close_from(last_handed_descriptor(config) + 1);
    for (int fd = 0; fd <= STDERR_FILENO; fd++) { /* Or a socket would get the log. */
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0)
            break;
    }
    (void)signal(SIGPIPE, SIG_IGN);
    prctl(PR_SET_CHILD_SUBREAPER, 1); /* Guardians can outlive their template. */
    descriptor_limit_raise();
}

static bool is_in_list(const char *word, const char *list)
{
    for (size_t size; *list; list += size + (list[size] == ',')) {
        size = strcspn(list, ",");
        if (size == strlen(word) && strncmp(list, word, size) == 0)
            return true;
    }
    return false;
}

/* A scheduler grants GPUs through the variable that --gpus replaces. */
static void warn_of_foreign_gpus(const struct config *config)
{
    const char *granted = getenv("CUDA_VISIBLE_DEVICES");

    for (size_t i = 0; granted && i < config->gpus.count; i++) {
        if (!is_in_list(config->gpus.items[i], granted))
            log_warning("--gpus: GPU %s is not in this farm's CUDA_VISIBLE_DEVICES (\"%s\"), so it "
                        "may be another job's. The ids are the machine's, not places in that list; "
                        "to use what was granted, pass --gpus \"$CUDA_VISIBLE_DEVICES\"",
                        config->gpus.items[i], granted);
    }
}

static int serve(int argc, char *const *argv)
{
    bool private_farm = argc && strcmp(argv[0], "--private") == 0;
    struct config *config;
    struct farm_error err;

    if (config_load(argc, argv, &config, &err) != FARM_OK)
        return private_farm ? tell_trainer(&err) : complain(&err, EXIT_USAGE);

    enum farm_status status = FARM_OK;
    if (config->help) {
        config_print_help();
    } else {
        log_set_level(config->log_level);
        log_set_json(config->log_json);
        prepare_process(config);
        warn_of_foreign_gpus(config);
        status = server_run(config, argc, argv, &err);
        /* Daemons that an import started. Children from before the farm was executed share its
         * session. */
        process_kill_descendants(getsid(0));
    }
    bool json = config->log_json;
    config_free(config);
    if (status == FARM_OK)
        return EXIT_SUCCESS;
    if (json) {
        log_error("%s", err.message);
        return EXIT_FAILURE;
    }
    return private_farm ? tell_trainer(&err) : complain(&err, EXIT_FAILURE);
}

static int keygen(int argc, char *const *argv)
{
    static const char help[] = "Usage: farm keygen FILE\n"
                               "Writes a new key, which only you can read. Give it to the farm and "
                               "to each trainer.\n\n"
                               "Example: farm keygen lab.key\n";
    struct farm_error err;

    if (argc == 1 && asks_for_help(argv[0]))
        return fputs(help, stdout) < 0;
    if (argc != 1 || argv[0][0] == '-') {
        (void)fputs(help, stderr);
        return EXIT_USAGE;
    }
    return key_generate(argv[0], &err) == FARM_OK ? EXIT_SUCCESS : complain(&err, EXIT_FAILURE);
}

static bool is_farmers_command(const char *word)
{
    static const char *const commands[] = {"run",    "up",     "down",    "check",
                                           "status", "leases", "logs",    "errors",
                                           "trace",  "drain",  "restart", "dashboard"};

    for (size_t i = 0; i < sizeof commands / sizeof *commands; i++) {
        if (strcmp(word, commands[i]) == 0)
            return true;
    }
    return false;
}

int main(int argc, char **argv)
{
    static const char *const commands[] = {"serve", "keygen"};
    struct farm_error err;

    if (argc < 2) {
        (void)fputs(usage, stderr);
        return EXIT_USAGE;
    }
    if (strcmp(argv[1], "serve") == 0)
        return serve(argc - 2, argv + 2);
    if (strcmp(argv[1], "keygen") == 0)
        return keygen(argc - 2, argv + 2);
    if (strcmp(argv[1], "--version") == 0)
        return puts("farm " FARMER_VERSION) < 0;
    if (asks_for_help(argv[1]))
        return fputs(usage, stdout) < 0;

    if (is_farmers_command(argv[1]))
        error_set(&err, FARM_EINVAL, "%s is a command of farmer, not of farm; run: farmer %s",
                  argv[1], argv[1]);
    else
        suggest_unknown(argv[1], "command", commands, sizeof commands / sizeof *commands,
                        "see farm --help", &err);
    return complain(&err, EXIT_USAGE);
}
