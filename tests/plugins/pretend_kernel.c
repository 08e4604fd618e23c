/* Preloaded into a farm or a trainer, this makes the kernel seem another.
 *
 *   PRETEND_LANDLOCK=N   Landlock's version is N.
 *   PRETEND_WITHOUT=N    A seccomp filter makes system call N fail with ENOSYS.
 *   PRETEND_NOEXEC=1     Memory files are sealed as under vm.memfd_noexec=1.
 *   PRETEND_NO_PEERS=1   SO_PEERCRED describes the caller, as in gVisor before November 2025.
 *   PRETEND_NO_REAPER=1  PR_SET_CHILD_SUBREAPER is refused, as in gVisor before July 2023. */
#include <dlfcn.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#define NOEXEC_SEAL 8U /* MFD_NOEXEC_SEAL, which older headers lack. */

__attribute__((constructor)) static void remove_call(void)
{
    const char *number = getenv("PRETEND_WITHOUT");

    if (!number)
        return;
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, (unsigned)strtoul(number, NULL, 10), 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof filter / sizeof *filter, filter};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) != 0 ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0)
        abort();
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
__attribute__((visibility("default"))) long syscall(long number, ...)
{
    long (*real)(long, ...) = (long (*)(long, ...))dlsym(RTLD_NEXT, "syscall");
    const char *version = getenv("PRETEND_LANDLOCK");
    long words[6];
    va_list list;

    va_start(list, number);
    for (int i = 0; i < 6; i++)
        words[i] = va_arg(list, long);
    va_end(list);
    if (version && number == SYS_landlock_create_ruleset && !words[0])
        return strtol(version, NULL, 10);
    return real(number, words[0], words[1], words[2], words[3], words[4], words[5]);
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
__attribute__((visibility("default"))) int memfd_create(const char *name, unsigned flags)
{
    long all = flags | (getenv("PRETEND_NOEXEC") ? NOEXEC_SEAL : 0);
    return (int)syscall(SYS_memfd_create, name, all, 0L, 0L, 0L, 0L);
}

__attribute__((visibility("default"))) int getsockopt(int fd, int level, int name, void *value,
                                                      socklen_t *size)
{
    if (level != SOL_SOCKET || name != SO_PEERCRED || !getenv("PRETEND_NO_PEERS"))
        return (int)syscall(SYS_getsockopt, (long)fd, (long)level, (long)name, value, size, 0L);
    *(struct ucred *)value = (struct ucred){getpid(), geteuid(), getegid()};
    return 0;
}

__attribute__((visibility("default"))) int prctl(int option, ...)
{
    long words[4];
    va_list list;

    va_start(list, option);
    for (int i = 0; i < 4; i++)
        words[i] = va_arg(list, long);
    va_end(list);
    if (option != PR_SET_CHILD_SUBREAPER || !getenv("PRETEND_NO_REAPER"))
        return (int)syscall(SYS_prctl, (long)option, words[0], words[1], words[2], words[3], 0L);
    errno = EINVAL;
    return -1;
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
