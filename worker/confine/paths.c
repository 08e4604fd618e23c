#include "worker/confine/paths.h"

#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* /etc also holds passwords and keys, and /proc other processes' command lines, so only what is
 * named here can be read in those two. */
static const char *const readable[] = {
    "/{usr,bin,sbin,lib,lib32,lib64,sys,nix/store,gnu/store}",
    "/etc/{ld.so.cache,ld.so.conf,ld.so.conf.d,alternatives,os-release}",
    "/etc/{passwd,group,nsswitch.conf,localtime,timezone,locale.alias,mime.types,magic}",
    "/etc/{gitconfig,gitattributes}",
    "/etc/{hosts,host.conf,resolv.conf,gai.conf,services,protocols}",
    "/etc/{ssl/certs,ssl/openssl.cnf,pki/tls/certs,pki/tls/openssl.cnf,pki/ca-trust}",
    "/etc/{crypto-policies,fonts,terminfo,glvnd,vulkan,OpenCL,python3*,perl,java*}",
    "/proc/{cpuinfo,meminfo,stat,loadavg,uptime,version,filesystems}",
    "/dev/{random,urandom}",
};

static void add_matches(struct buffer *list, const char *pattern, enum path_rule rule)
{
    glob_t found;

    if (glob(pattern, GLOB_BRACE, NULL, &found) != 0)
        return;
    for (size_t i = 0; i < found.gl_pathc; i++)
        paths_add(list, found.gl_pathv[i], rule);
    globfree(&found);
}

static void add_library_folders(struct buffer *list)
{
    char folder[PATH_MAX];

    for (const char *at = getenv("LD_LIBRARY_PATH"); at && *at; at += strspn(at, ":")) {
        size_t size = strcspn(at, ":");
        span_copy_text((struct span){(const uint8_t *)at, size}, folder, sizeof folder);
        if (folder[0] == '/') /* A relative one would open up the working folder. */
            paths_add(list, folder, PATH_READ);
        at += size;
    }
}

void paths_add(struct buffer *list, const char *path, enum path_rule rule)
{
    char resolved[PATH_MAX];

    if (realpath(path, resolved) && !paths_cover(buffer_span(list), rule, resolved))
        paths_append(list, rule, resolved);
}

void paths_add_system(struct buffer *list)
{
    for (size_t i = 0; i < sizeof readable / sizeof *readable; i++)
        add_matches(list, readable[i], PATH_READ);
    add_matches(list, "/dev/{null,zero,full}", PATH_WRITE);
    add_library_folders(list);
}

/* --recycle-memory finds the worker among its guardian's children. */
void paths_add_own_process(struct buffer *list)
{
    const pid_t pids[] = {getpid(), getppid()};
    char path[32];

    for (size_t i = 0; i < sizeof pids / sizeof *pids; i++) {
        (void)snprintf(path, sizeof path, "/proc/%d", (int)pids[i]);
        paths_append(list, PATH_READ, path);
    }
}
