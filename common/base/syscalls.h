/* The numbers of system calls, with those that the wheel's old headers lack. Calls this new have
 * one number on every architecture that the wheel is built for. */
#ifndef COMMON_BASE_SYSCALLS_H
#define COMMON_BASE_SYSCALLS_H

#include <sys/syscall.h>

#ifndef SYS_landlock_create_ruleset
#define SYS_landlock_create_ruleset 444
#define SYS_landlock_add_rule 445
#define SYS_landlock_restrict_self 446
#endif

#endif
