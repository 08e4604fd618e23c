#include "farmer/ssh/ssh.h"

#include <openssl/crypto.h>
#include <stdio.h>

#include "common/base/ascii.h"
#include "common/base/quote.h"
#include "common/config/json_document.h"

#define SSH_OWN_FAILURE 255
#define MAX_WORDS 32
#define SCRIPT_BEGAN "envfarm: began\n"

__asm__(".pushsection .rodata\nhost_script: .incbin \"farmer/ssh/host.sh\"\n.byte 0\n.popsection");
extern const char host_script[] __attribute__((visibility("hidden")));

/* The login shell may be csh or fish, which quote in their own ways, so it sees only this line. The
 * script comes on standard input, after its length. Reading it a byte at a time leaves the rest of
 * the input for the script. */
static const char read_script[] =
    "exec sh -c 'read -r size && eval \"$(dd bs=1 count=\"$size\" 2>/dev/null)\"'";

enum farm_status ssh_check_destination(const char *destination, struct farm_error *err)
{
    const char *colon = strchr(destination, ':');
    bool plain = *destination && *destination != '-' && !strstr(destination, "@-") &&
                 strlen(destination) < SSH_NAME_SIZE;

    for (const char *c = destination; *c; c++)
        plain &= ascii_is_letter(*c) || ascii_is_digit(*c) || strchr("-_.@:+", *c);
    if (!plain)
        return farm_fail(err, FARM_EINVAL,
                         "%s is not a host; write HOST, USER@HOST or an alias of your ssh config",
                         quote(destination).text);
    if (colon && colon == strrchr(destination, ':'))
        return farm_fail(err, FARM_EINVAL,
                         "%s has a port. ssh's port goes in your ssh config, and the farm's in "
                         "`-- --listen 0.0.0.0:PORT`",
                         quote(destination).text);
    return FARM_OK;
}

/* ssh waits for ever by default, so a time that the config leaves unset gets one of ours. */
static void choose_time(const struct ssh *ssh, const char *name, const char *fallback, char *out,
                        size_t size)
{
    char prefix[24], value[16];

    (void)snprintf(prefix, sizeof prefix, "%s ", name);
    subprocess_find_line(&ssh->last, prefix, value, sizeof value);
    bool is_set = ascii_is_digit(value[0]) && value[0] != '0';
    (void)snprintf(out, size, "-o%s=%s", name, is_set ? value : fallback);
}

enum farm_status ssh_open(struct ssh *ssh, const char *destination, struct farm_error *err)
{
    const char *argv[] = {"ssh", "-G", "-T", "--", destination, NULL};

    *ssh = (struct ssh){.destination = destination};
    enum farm_status status = ssh_check_destination(destination, err);
    if (status == FARM_OK)
        status = subprocess_run(&ssh->last, argv, (struct span){0}, err);
    if (status != FARM_OK)
        return status;
    if (ssh->last.exit_code)
        return subprocess_fail(&ssh->last, FARM_ECONFIG, err);
    subprocess_find_line(&ssh->last, "hostname ", ssh->host_name, sizeof ssh->host_name);
    subprocess_find_line(&ssh->last, "user ", ssh->user, sizeof ssh->user);
    choose_time(ssh, "connecttimeout", "20", ssh->connect_timeout, sizeof ssh->connect_timeout);
    choose_time(ssh, "serveraliveinterval", "15", ssh->keepalive, sizeof ssh->keepalive);
    return FARM_OK;
}

void ssh_close(struct ssh *ssh)
{
    subprocess_free(&ssh->last);
}

static enum farm_status explain_failure(const struct ssh *ssh, struct farm_error *err)
{
    subprocess_fail(&ssh->last, FARM_EUNREACHABLE, err);
    if (strstr(err->message, "Host key verification failed"))
        return farm_fail(err, FARM_EUNREACHABLE, "%s\nRun `ssh %s` once, to check its host key.",
                         err->message, ssh->destination);
    if (strstr(err->message, "Permission denied"))
        return farm_fail(err, FARM_EUNREACHABLE,
                         "%s\nssh must log in without a question: use `ssh-copy-id %s`, ssh-add, "
                         "or a ControlMaster that is already open.",
                         err->message, ssh->destination);
    return FARM_EUNREACHABLE;
}

enum farm_status ssh_log_in(struct ssh *ssh, const char *const *options, const char *command,
                            struct span input, struct farm_error *err)
{
    /* These undo what a config may ask for the sake of a person's own logins. */
    const char *argv[MAX_WORDS] = {"ssh",
                                   "-Tax",
                                   "-oBatchMode=yes",
                                   "-oRemoteCommand=none",
                                   "-oClearAllForwardings=yes",
                                   ssh->connect_timeout,
                                   ssh->keepalive};
    size_t count = 0;

    while (argv[count])
        count++;
    for (; *options; options++) {
        INVARIANT(count + 4 < MAX_WORDS);
        argv[count++] = *options;
    }
    argv[count++] = "--";
    argv[count++] = ssh->destination;
    argv[count] = command;
    enum farm_status status = subprocess_run(&ssh->last, argv, input, err);
    if (status == FARM_OK && ssh->last.exit_code == SSH_OWN_FAILURE)
        return explain_failure(ssh, err);
    return status;
}

static void append_quoted(struct buffer *out, const char *word)
{
    buffer_printf(out, " '");
    for (; *word; word++)
        buffer_printf(out, *word == '\'' ? "'\\''" : "%c", *word);
    buffer_printf(out, "'");
}

static void compose_input(struct buffer *out, const json_t *words, struct span input)
{
    struct buffer script = {0};
    const json_t *word;

    buffer_printf(&script, "%s", host_script);
    document_each (word, words)
        append_quoted(&script, json_string_value(word));
    buffer_printf(out, "%zu\n", script.size);
    buffer_append(out, script.data, script.size);
    buffer_append(out, input.data, input.size);
    out->failed |= script.failed;
    buffer_free(&script);
}

/* Drops the server's banner and whatever the login printed. False if the script never began. */
static bool drop_greetings(struct buffer *errors)
{
    const uint8_t *mark = memmem(errors->data, errors->size, SCRIPT_BEGAN, strlen(SCRIPT_BEGAN));

    if (mark)
        buffer_drop_front(errors, (size_t)(mark - errors->data) + strlen(SCRIPT_BEGAN));
    return mark != NULL;
}

enum farm_status ssh_call(struct ssh *ssh, json_t *words, struct span input, struct farm_error *err)
{
    /* A master that this left behind would outlive `down`. One that is open is still used. */
    static const char *const options[] = {"-oControlMaster=no", NULL};
    struct buffer all = {0};

    compose_input(&all, words, input);
    enum farm_status status = !words || all.failed
                                  ? farm_out_of_memory(err)
                                  : ssh_log_in(ssh, options, read_script, buffer_span(&all), err);
    OPENSSL_cleanse(all.data, all.size); /* The input may be a key. */
    buffer_free(&all);
    json_decref(words);
    if (status != FARM_OK)
        return status;
    if (drop_greetings(&ssh->last.errors))
        return ssh->last.exit_code ? subprocess_fail(&ssh->last, FARM_EFAULT, err) : FARM_OK;
    subprocess_fail(&ssh->last, FARM_EUNREACHABLE, err);
    error_prefix(err, "the login does not run sh, or reads its input first");
    return FARM_EUNREACHABLE;
}

void ssh_answer(const struct ssh *ssh, const char *name, char *out, size_t size)
{
    char prefix[48];

    (void)snprintf(prefix, sizeof prefix, "envfarm: %s ", name);
    subprocess_find_line(&ssh->last, prefix, out, size);
}

enum farm_status ssh_farm_address(const struct ssh *ssh, const struct address *listening,
                                  struct address *out, struct farm_error *err)
{
    const char *host = listening->host;
    bool is_own_choice = strcmp(host, "0.0.0.0") != 0 && strcmp(host, "::") != 0 &&
                         strncmp(host, "127.", 4) != 0 && strcmp(host, "::1") != 0;

    if (address_parse(is_own_choice ? host : ssh->host_name, false, out, err) != FARM_OK)
        return farm_fail(err, FARM_ECONFIG, "%s\nAdd --tunnel to go through ssh.", err->message);
    out->port = listening->port;
    return FARM_OK;
}
