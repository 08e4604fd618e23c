/* A seccomp filter that refuses to make sockets. Landlock has rules for TCP, and lately for UDP,
 * but for no other protocol, so this is what takes the network away. */
#ifndef WORKER_CONFINE_SOCKET_FILTER_H
#define WORKER_CONFINE_SOCKET_FILTER_H

#include <stdbool.h>

/* socket() then fails with EACCES in the calling thread and what it starts, apart from Unix sockets
 * if those are allowed. socketpair() still works. False with errno on failure. */
bool socket_filter_install(bool allows_unix);

#endif
