/* A host of the test's own, with no route out: its name, network and name server. */
#ifndef TESTS_SUPPORT_NETNS_H
#define TESTS_SUPPORT_NETNS_H

#include "tests/c/support/support.h"

#define NETNS_HOST_NAME "island"

/* Moves the test there. It must not have started a thread yet. Only loopback is up, and no name has
 * an address. */
void netns_enter(void);
/* Runs `ip ARGUMENTS`, which may be several commands with ';' between them. */
void netns_ip(const char *arguments);

/* Gives every name these IPv4 addresses. None means that there is no such name. */
void netns_answer(const char *const *addresses);
void netns_answer_with_failure(void);
/* The name server answers nothing. */
void netns_stall(void);
/* How many questions the name server has received. */
size_t netns_questions(void);

#endif
