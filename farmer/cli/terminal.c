#include "farmer/cli/terminal.h"

#include <signal.h>
#include <stdatomic.h>

#include "common/base/text.h"
#include "common/config/json_document.h"

static atomic_int stop_signal;
static bool failure_printed;

void terminal_print(FILE *stream, const char *lead, const char *text)
{
    struct buffer safe = {0};
    text_append_safe(&safe, span_of_text(text));
    (void)fprintf(stream, "%s%s\n", lead, buffer_text(&safe));
    buffer_free(&safe);
}

void terminal_note_failure_printed(void)
{
    failure_printed = true;
}

void terminal_print_json_failure(enum farm_status status, const char *message)
{
    struct buffer line = {0};

    if (failure_printed)
        return;
    json_t *document = json_pack("{sb s[{ss sn sn so sn}] s[] s[]}", "ok", false, "problems",
                                 "kind", farmer_status_name(status), "farm", "env", "message",
                                 document_text(span_of_text(message)), "remedy", "hints", "farms");
    document_append(&line, document);
    puts(buffer_text(&line));
    buffer_free(&line);
    json_decref(document);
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
    struct farmer_option options[] = {{"key_file", invocation->key_file},
                                      {"watch_private", invocation->private_farms ? "true" : NULL},
                                      {NULL, NULL}};
    enum farm_status status = farmer_open(invocation->list, options, out, err);
    if (status == FARM_ECONFIG && invocation->command->takes_private && !invocation->list)
        error_set(err, status, "%s\nTo see the private farm of a running trainer, add --private.",
                  err->message);
    if (status != FARM_OK)
        return status;
    farmer_set_logger(*out, FARMER_LOG_WARNING, print_warning, NULL);
    farmer_set_interrupt(*out, should_stop, NULL);
    return FARM_OK;
}
