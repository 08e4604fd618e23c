#include "worker/confine/landlock.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/syscalls.h"
#include "common/config/path_rules.h"

/* These are the kernel's, written out because a build machine's headers are often older than the
 * kernel that the build runs on. */
enum {
    ACCESS_EXECUTE = 1 << 0,
    ACCESS_WRITE_FILE = 1 << 1,
    ACCESS_READ_FILE = 1 << 2,
    ACCESS_READ_DIR = 1 << 3,
    ACCESS_TRUNCATE = 1 << 14,
    ACCESS_IOCTL_DEV = 1 << 15,
    ACCESS_ALL_OF_ABI_6 = (1 << 16) - 1,
    ACCESS_RESOLVE_UNIX = 1 << 16,
};
enum { SCOPE_ABSTRACT_UNIX_SOCKET = 1 << 0, SCOPE_SIGNAL = 1 << 1 };
#define RULE_PATH_BENEATH 1
#define ABI_WITH_RESOLVE_UNIX 9

struct ruleset_attributes {
    uint64_t handled_access_fs, handled_access_net, scoped;
};

struct __attribute__((packed)) path_beneath {
    uint64_t allowed_access;
    int32_t parent_fd;
};

/* The other rights have a meaning only for folders. */
#define ACCESS_TO_FILES                                                                            \
    (ACCESS_EXECUTE | ACCESS_WRITE_FILE | ACCESS_READ_FILE | ACCESS_TRUNCATE | ACCESS_IOCTL_DEV |  \
     ACCESS_RESOLVE_UNIX)

struct ruleset {
    int fd;
    uint64_t handled;
    struct buffer hidden; /* The entries with PATH_HIDE. */
};

bool landlock_covers_unix_sockets(int abi)
{
    return abi >= ABI_WITH_RESOLVE_UNIX;
}

/* A path that has gone, or that this user cannot reach, needs no rule. One that has become a
 * symbolic link gets a rule for the link alone, which allows nothing. */
static bool add_rule(const struct ruleset *ruleset, const char *path, uint64_t access)
{
    struct path_beneath rule = {access, open(path, O_PATH | O_NOFOLLOW | O_CLOEXEC)};
    struct stat file;

    if (rule.parent_fd < 0)
        return errno == ENOENT || errno == ENOTDIR || errno == EACCES;
    if (fstat(rule.parent_fd, &file) != 0 || !S_ISDIR(file.st_mode))
        rule.allowed_access &= ACCESS_TO_FILES;
    bool added = !rule.allowed_access ||
                 syscall(SYS_landlock_add_rule, ruleset->fd, RULE_PATH_BENEATH, &rule, 0) == 0;
    /* A rule belongs to an inode, and /proc makes a new one for a path that nothing holds open. */
    if (added && !path_is_within(path, "/proc"))
        close(rule.parent_fd);
    else if (added)
        fcntl(rule.parent_fd, F_SETFD, 0);
    return added;
}

/* Landlock can only allow. So a folder with something hidden beneath it is allowed entry by entry,
 * and what is put there later stays out of reach. */
static bool allow(const struct ruleset *ruleset, const char *path, uint64_t access)
{
    struct span hidden = buffer_span(&ruleset->hidden);

    if (paths_cover(hidden, PATH_HIDE, path))
        return true;
    if (access == ACCESS_READ_DIR || !paths_find_within(hidden, PATH_HIDE, path))
        return add_rule(ruleset, path, access);

    bool added = add_rule(ruleset, path, ACCESS_READ_DIR);
    struct buffer inner = {0};
    DIR *folder = opendir(path);
    for (const struct dirent *entry; added && folder && (entry = readdir(folder));) {
        if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0)
            continue;
        buffer_clear(&inner);
        buffer_printf(&inner, "%s/%s", path[1] ? path : "", entry->d_name);
        added = !inner.failed && allow(ruleset, buffer_text(&inner), access);
    }
    if (folder)
        closedir(folder);
    buffer_free(&inner);
    return added;
}

static bool add_entry(const struct ruleset *ruleset, struct path_entry entry)
{
    switch (entry.rule) {
    case PATH_LIST:
        return allow(ruleset, entry.path, ACCESS_READ_DIR);
    case PATH_READ:
        return allow(ruleset, entry.path, ACCESS_READ_DIR | ACCESS_READ_FILE | ACCESS_EXECUTE);
    case PATH_WRITE:
        return allow(ruleset, entry.path, ruleset->handled);
    case PATH_SCRATCH:
        return add_rule(ruleset, entry.path, ruleset->handled);
    case PATH_HIDE:
        break;
    }
    return true;
}

static bool add_entries(struct ruleset *ruleset, struct span paths)
{
    struct path_entry entry;

    for (struct span rest = paths; paths_next(&rest, &entry);) {
        if (entry.rule == PATH_HIDE)
            paths_append(&ruleset->hidden, entry.rule, entry.path);
    }
    bool added = !ruleset->hidden.failed;
    while (added && paths_next(&paths, &entry))
        added = add_entry(ruleset, entry);
    buffer_free(&ruleset->hidden);
    return added;
}

bool landlock_restrict(int abi, struct span paths, bool network)
{
    struct ruleset_attributes attributes = {ACCESS_ALL_OF_ABI_6, 0, SCOPE_SIGNAL};

    if (!network)
        attributes.scoped |= SCOPE_ABSTRACT_UNIX_SOCKET;
    if (!network && landlock_covers_unix_sockets(abi))
        attributes.handled_access_fs |= ACCESS_RESOLVE_UNIX;

    struct ruleset ruleset = {
        .fd = (int)syscall(SYS_landlock_create_ruleset, &attributes, sizeof attributes, 0),
        .handled = attributes.handled_access_fs};
    if (ruleset.fd < 0)
        return false;
    bool restricted =
        add_entries(&ruleset, paths) && syscall(SYS_landlock_restrict_self, ruleset.fd, 0) == 0;
    int cause = errno;
    close(ruleset.fd);
    errno = cause;
    return restricted;
}
