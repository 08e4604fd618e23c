#include "farmer/cli/terminal.h"

#include <signal.h>
#include <stdatomic.h>

#include "common/base/text.h"

static atomic_int stop_signal;

void terminal_print(FILE *stream, const char *lead, const char *text)
{
    struct buffer safe = {0};
    text_append_safe(&safe, span_of_text(text));
    (void)fprintf(stream, "%s%s\n", lead, buffer_text(&safe));
    buffer_free(&safe);
}

static void note_signal(int number)
{
    stop_signal = number;
}

void terminal_catch_signals(void)
{
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP, SIGPIPE};
    struct sigaction action = {.sa_handler = note_signal};
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++) {
        struct sigaction inherited;
        /* Under nohup, a hang-up stays ignored. */
        if (sigaction(numbers[i], NULL, &inherited) == 0 &&
            (numbers[i] != SIGHUP || inherited.sa_handler != SIG_IGN))
            sigaction(numbers[i], &action, NULL);
    }
}

int terminal_stop_signal(void)
{
    return stop_signal;
}

static bool should_stop(void *context)
{
    (void)context;
    return stop_signal != 0;
}

static void print_warning(void *context, enum farmer_log_level level, const char *message)
{
    (void)context;
    (void)level;
    terminal_print(stderr, "farmer: warning: ", message);
}

enum farm_status terminal_open_farmer(const struct invocation *invocation, struct farmer **out,
                                      struct farm_error *err)
{
    struct farmer_option options[] = {{"key_file", invocation->key_file}, {NULL, NULL}};
    enum farm_status status = farmer_open(invocation->list, options, out, err);
    if (status != FARM_OK)
        return status;
    farmer_set_logger(*out, FARMER_LOG_WARNING, print_warning, NULL);
    farmer_set_interrupt(*out, should_stop, NULL);
    return FARM_OK;
}
