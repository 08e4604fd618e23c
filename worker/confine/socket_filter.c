#include "worker/confine/socket_filter.h"

#include <errno.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/protocol/worker_channel.h"

#if CAN_FILTER_SOCKETS

#if defined(__x86_64__)
#define OWN_ARCHITECTURE AUDIT_ARCH_X86_64
#else
#define OWN_ARCHITECTURE AUDIT_ARCH_AARCH64
#endif
#define FIRST_X32_CALL 0x40000000

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, (action))
#define RETURN_IF(test, value, action)                                                             \
    BPF_JUMP(BPF_JMP | (test) | BPF_K, (value), 0, 1), RETURN(action)
#define RETURN_UNLESS(test, value, action)                                                         \
    BPF_JUMP(BPF_JMP | (test) | BPF_K, (value), 1, 0), RETURN(action)

/* A 32-bit program numbers its calls differently, and io_uring can make sockets by itself, so both
 * are told that their calls do not exist. */
bool socket_filter_install(bool allows_unix)
{
    const unsigned absent = SECCOMP_RET_ERRNO | ENOSYS;
    const unsigned refused = SECCOMP_RET_ERRNO | EACCES;
    struct sock_filter filter[] = {
        LOAD(arch),
        RETURN_UNLESS(BPF_JEQ, OWN_ARCHITECTURE, absent),
        LOAD(nr),
        RETURN_IF(BPF_JGE, FIRST_X32_CALL, absent),
        RETURN_IF(BPF_JEQ, SYS_io_uring_setup, absent),
        RETURN_UNLESS(BPF_JEQ, SYS_socket, SECCOMP_RET_ALLOW),
        LOAD(args),
        RETURN_IF(BPF_JEQ, AF_UNIX, allows_unix ? SECCOMP_RET_ALLOW : refused),
        RETURN(refused),
    };
    struct sock_fprog program = {sizeof filter / sizeof *filter, filter};

    /* Without the flag, some kernels slow the process down to guard against speculation. */
    return syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_SPEC_ALLOW,
                   &program) == 0;
}

#else

bool socket_filter_install(bool allows_unix)
{
    (void)allows_unix;
    errno = ENOSYS;
    return false;
}

#endif
