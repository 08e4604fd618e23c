/* Changing the text of a farm list, so that every other byte stays: comments, order, layout, line
 * ends and encoding. `text` must be a valid list. After a failure it is not to be used. */
#ifndef FARMER_SSH_LIST_TEXT_H
#define FARMER_SSH_LIST_TEXT_H

#include "common/base/buffer.h"
#include "common/config/address.h"

/* Adds `entry`, which is JSON in ASCII, at the end, laid out as the entry before it is. */
FARM_MUST_CHECK enum farm_status list_text_add(struct buffer *text, const char *entry,
                                               struct farm_error *err);
/* Removes every "host" entry for `farm`. A comment beside one stays. */
FARM_MUST_CHECK enum farm_status list_text_remove(struct buffer *text, const struct address *farm,
                                                  struct farm_error *err);

#endif
