/* Executing a source's template. */
#ifndef FARM_PROCESS_TEMPLATE_EXEC_H
#define FARM_PROCESS_TEMPLATE_EXEC_H

#include <sys/types.h>

#include "common/base/buffer.h"
#include "farm/config/config.h"

/* Takes as many descriptors as the system allows. Templates get the old limit back. */
void descriptor_limit_raise(void);
size_t descriptor_limit_get(void);

/* The descriptors are the template's ends. One that cannot be executed says so on `output` and
 * exits. Returns its pid, or -1 with errno. */
pid_t template_exec(const struct config *config, const struct source_config *source, int channel,
                    int lifeline, int output);
/* Appends words for a wait status, such as "exited with code 3". */
void describe_wait_status(struct buffer *out, int status);

#endif
