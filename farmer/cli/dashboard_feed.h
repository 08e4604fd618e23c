/* The dashboard's data. Threads of its own keep it fresh, so a silent farm never holds up a page.
 */
#ifndef FARMER_CLI_DASHBOARD_FEED_H
#define FARMER_CLI_DASHBOARD_FEED_H

#include "common/base/buffer.h"
#include "common/base/error.h"

struct dashboard_feed;

/* Asks once before it returns. `timeout` is the option of that name, and is borrowed. */
FARM_MUST_CHECK enum farm_status dashboard_feed_start(struct farmer *farmer, const char *timeout,
                                                      struct dashboard_feed **out,
                                                      struct farm_error *err);
/* Appends {status, errors, history, failure}. The history is [time, {farm: steps a second}]s. */
void dashboard_feed_append_json(struct dashboard_feed *feed, struct buffer *out);
/* Accepts NULL. */
void dashboard_feed_stop(struct dashboard_feed *feed);

#endif
