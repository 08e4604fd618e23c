/* Linux's view of processes and descriptors. */
#ifndef COMMON_BASE_PROCESS_H
#define COMMON_BASE_PROCESS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include "common/base/clock.h"

typedef void process_visitor(pid_t pid, void *context);

/* Visits each child of `parent`, zombies included. */
void process_each_child(pid_t parent, process_visitor *visit, void *context);
/* Resident bytes. 0 for a process that has ended. */
uint64_t process_memory(pid_t pid);
/* Resident bytes of all the descendants of a process. Pages that they share count for each. */
uint64_t process_descendant_memory(pid_t pid);
size_t process_thread_count(void);
bool process_is_named(pid_t pid, const char *name);
/* When it was forked, up to a clock tick early. Long ago if that cannot be read. */
mono_ms process_birth(pid_t pid);

/* Kills every descendant of this process, which must be a subreaper, except those in session
 * `spared`. It waits a second at most. */
void process_kill_descendants(pid_t spared);
void process_close_from(int first);
/* Puts `from[i]` at descriptor `i`, in a child that has just been forked. -1 is /dev/null. */
bool process_place_descriptors(const int *from, size_t count);
/* The same, and closes every other descriptor. */
bool process_keep_descriptors(const int *from, size_t count);
/* Has the kernel kill process group `group` when the pipe that `fd` reads from is closed, whatever
 * its processes are doing. False if it is closed already. */
bool process_tie_to_lifeline(int fd, pid_t group);

#endif
