/* A host of the test's own, with no route out: its name, network and name server. */
#ifndef TESTS_SUPPORT_ISLAND_H
#define TESTS_SUPPORT_ISLAND_H

#include "tests/c/support/support.h"

#define ISLAND_HOST_NAME "island"

/* Moves the test there. It must not have started a thread yet. Only loopback is up, and no name has
 * an address. */
void island_enter(void);
/* Runs `ip ARGUMENTS`, which may be several commands with ';' between them. */
void island_ip(const char *arguments);

/* Gives every name these IPv4 addresses. None means that there is no such name. */
void island_answer(const char *const *addresses);
void island_answer_with_failure(void);
/* The name server answers nothing. */
void island_stall(void);
/* How many questions the name server has received. */
size_t island_questions(void);

#endif
