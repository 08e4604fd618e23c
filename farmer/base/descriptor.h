/* Every descriptor of the library is made here, so that a forked child can close them all. A child
 * that kept a copy would hide its parent's death from the farms. */
#ifndef FARMER_BASE_DESCRIPTOR_H
#define FARMER_BASE_DESCRIPTOR_H

#include <stdbool.h>

/* They are closed on exec. -1, or false, with errno. */
int descriptor_socket(int family, int type); /* Does not block. */
int descriptor_eventfd(void);                /* Does not block. */
int descriptor_epoll(void);
int descriptor_memory(void); /* An empty file in memory, which can only grow. */
bool descriptor_pair(int ends[2]);
/* Accepts -1, and leaves it. */
void descriptor_close(int *fd);

/* Differs in a forked child from what it was in the parent. */
unsigned descriptor_generation(void);

#endif
