/* Waiting, and running real programs. */
#include "tests/c/support/support.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { MAX_FARMS = 256, MAX_ARGUMENTS = 128 };

static struct test_farm farms[MAX_FARMS];
static size_t farm_count;

double test_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

void wait_a_moment(double deadline, const char *condition, const char *file, int line)
{
    if (test_seconds() > deadline)
        ck_abort_msg("%s:%d: waited in vain for %s", file, line, condition);
    usleep(2000);
}

bool process_is_alive(pid_t pid)
{
    char text[512];
    snprintf(text, sizeof text, "/proc/%d/stat", (int)pid);
    FILE *file = fopen(text, "re");
    if (!file)
        return false;
    const char *name_end = fgets(text, sizeof text, file) ? strrchr(text, ')') : NULL;
    fclose(file);
    return name_end && name_end[2] != 'Z' && name_end[2] != 'X';
}

static const char *new_output_file(void)
{
    static _Atomic unsigned count;
    return temp_file(test_format(".output-%u", count++), "");
}

static void redirect(int fd, const char *path, int mode)
{
    if (dup2(open(path, mode | O_CLOEXEC), fd) < 0)
        _exit(126);
}

/* The child is killed when the calling thread ends, even if that is by a failed assertion. */
static pid_t spawn(const char *const *argv, const char *out_path, const char *err_path)
{
    pid_t pid = fork();
    ck_assert_int_ge(pid, 0);
    if (pid > 0)
        return pid;

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    redirect(STDIN_FILENO, "/dev/null", O_RDONLY);
    redirect(STDOUT_FILENO, out_path, O_WRONLY | O_APPEND);
    redirect(STDERR_FILENO, err_path, O_WRONLY | O_APPEND);
    execvp(argv[0], (char *const *)argv);
    perror(argv[0]);
    _exit(127);
}

static int reap(pid_t pid)
{
    int status = 0;
    ck_assert_int_eq(TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)), pid);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

struct run_result run_program(const char *const *argv)
{
    const char *out_path = new_output_file();
    const char *err_path = new_output_file();
    int status = reap(spawn(argv, out_path, err_path));
    return (struct run_result){status, file_text(out_path), file_text(err_path)};
}

static pid_t spawn_farm(const char *const *arguments, const char *out_path, const char *log_path)
{
    const char *argv[MAX_ARGUMENTS] = {built_program("farm"), "serve"};
    size_t count = 2;
    bool has_listen = false;
    for (; *arguments; arguments++) {
        ck_assert_uint_lt(count, MAX_ARGUMENTS - 3);
        has_listen |= strncmp(*arguments, "--listen", strlen("--listen")) == 0;
        argv[count++] = *arguments;
    }
    if (!has_listen) {
        argv[count++] = "--listen";
        argv[count] = "127.0.0.1:0";
    }
    return spawn(argv, out_path, log_path);
}

struct test_farm *test_farm_start(const char *const *arguments)
{
    ck_assert_uint_lt(farm_count, MAX_FARMS);
    struct test_farm *farm = &farms[farm_count++];
    const char *out_path = new_output_file();
    farm->log_path = new_output_file();
    farm->pid = spawn_farm(arguments, out_path, farm->log_path);

    char address[256];
    WAIT_UNTIL_WITHIN(25, strchr(file_text(out_path), '\n') || !process_is_alive(farm->pid));
    if (sscanf(file_text(out_path), "listening on %255s", address) != 1)
        ck_abort_msg("the farm did not start: %.2000s", test_farm_log(farm));
    farm->address = test_format("%s", address);
    farm->port = (uint16_t)strtoul(strrchr(address, ':') + 1, NULL, 10);
    return farm;
}

static int end_farm(struct test_farm *farm, int signal_number)
{
    pid_t pid = farm->pid;
    ck_assert_msg(pid > 0, "this farm has been stopped already");
    farm->pid = 0;
    kill(pid, SIGCONT); /* Any later, it could hang a leak check. */
    kill(pid, signal_number);
    return reap(pid);
}

int test_farm_stop(struct test_farm *farm)
{
    return end_farm(farm, SIGINT);
}

void test_farm_kill(struct test_farm *farm)
{
    end_farm(farm, SIGKILL);
}

const char *test_farm_log(const struct test_farm *farm)
{
    return file_text(farm->log_path);
}
