/* Text, paths and temporary files. */
#include "tests/c/support/support.h"

#include <errno.h>
#include <ftw.h>
#include <libgen.h>
#include <limits.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Text stays on this list, where the leak checker can see it. */
struct kept_text {
    struct kept_text *next;
    char *text;
};
static _Atomic(struct kept_text *) kept_texts;

static const char *directory;
static pid_t directory_owner;

static const char *keep(char *text)
{
    struct kept_text *kept = malloc(sizeof *kept);
    ck_assert_ptr_nonnull(kept);
    kept->text = text;
    kept->next = atomic_exchange(&kept_texts, kept);
    return text;
}

const char *test_format(const char *format, ...)
{
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    ck_assert_int_ge(length, 0);
    return keep(text);
}

const char *built_path(const char *relative)
{
    char self[PATH_MAX]; /* BUILD/tests/test_NAME */
    ck_assert_ptr_nonnull(realpath("/proc/self/exe", self));
    const char *path = test_format("%s/%s", dirname(dirname(self)), relative);
    ck_assert_msg(access(path, F_OK) == 0, "%s is not built: run make all test-plugins", path);
    return path;
}

const char *built_program(const char *name)
{
    return built_path(test_format("bin/%s", name));
}

const char *built_plugin(const char *name)
{
    return built_path(test_format("tests/plugins/%s.so", name));
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place)
{
    (void)info, (void)kind, (void)place;
    return remove(path);
}

static void remove_directory(void)
{
    if (getpid() == directory_owner)
        nftw(directory, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

const char *temp_dir(void)
{
    if (!directory) {
        char pattern[] = "/tmp/envfarm-test-XXXXXX";
        ck_assert_ptr_nonnull(mkdtemp(pattern));
        directory = test_format("%s", pattern);
        directory_owner = getpid();
        atexit(remove_directory);
    }
    return directory;
}

const char *temp_path(const char *name)
{
    return test_format("%s/%s", temp_dir(), name);
}

const char *temp_file(const char *name, const char *text)
{
    char draft[PATH_MAX];
    snprintf(draft, sizeof draft, "%s/.draft-XXXXXX", temp_dir());
    int fd = mkstemp(draft);
    ck_assert_int_ge(fd, 0);
    ck_assert_int_eq(write(fd, text, strlen(text)), (ssize_t)strlen(text));
    close(fd);

    const char *path = temp_path(name);
    ck_assert_int_eq(rename(draft, path), 0);
    return path;
}

const char *file_text(const char *path)
{
    FILE *file = fopen(path, "re");
    ck_assert_msg(file, "%s: %s", path, strerror(errno));
    char *text = NULL;
    size_t size = 0;
    ssize_t length = getdelim(&text, &size, '\0', file);
    fclose(file);
    if (length >= 0)
        return keep(text);
    free(text);
    return "";
}
