/* Memory files that another process has handed over. */
#ifndef COMMON_BASE_MEMFD_H
#define COMMON_BASE_MEMFD_H

#include <fcntl.h>
#include <stdbool.h>

#ifndef F_SEAL_EXEC
#define F_SEAL_EXEC 0x20
#endif

/* Whether it can be written to and cannot shrink, so that a mapping of it never faults. Under
 * vm.memfd_noexec the kernel adds F_SEAL_EXEC by itself. */
static inline bool memfd_is_shareable(int fd)
{
    return (fcntl(fd, F_GET_SEALS) & ~F_SEAL_EXEC) == F_SEAL_SHRINK;
}

#endif
