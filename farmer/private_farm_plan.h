/* Works out the private farm that a batch or a local farmer needs, and starts it. */
#ifndef FARMER_PRIVATE_FARM_PLAN_H
#define FARMER_PRIVATE_FARM_PLAN_H

#include "farmer/batch/batch.h"
#include "farmer/net/private_farm_api.h"

/* What the batch's request does not say. Both arrays end with NULL. */
struct private_farm_setup {
    const char *program;        /* The path of `farm`. */
    const char *python;         /* The interpreter for Python envs. NULL lets the farm choose. */
    const char *const *preload; /* Modules to import before workers fork. May be NULL. */
    const char *const *environment;  /* NULL means this process's. */
    bool exec_workers;               /* Each worker is executed afresh, instead of forked. */
    const struct trainer_fork *fork; /* NULL unless the template is a fork of this process. */
};

/* Opens a farmer whose private farm offers the env of `request`, has a slot for each of its envs
 * and spares, and allows its deadlines. Nothing is leased: pass the same request to batch_open().
 * Both arguments are borrowed for the call. A wrong request fails as it would there, and starts no
 * process. The rest is as for farmer_open_private(). */
FARM_MUST_CHECK enum farm_status farmer_open_for_batch(const struct batch_request *request,
                                                       const struct private_farm_setup *setup,
                                                       struct farmer **out, struct farm_error *err);
/* Opens a farmer whose private farm loads whatever envs it is later asked for, under the names of
 * common/protocol/private_farm.h, and allows them any deadline up to a week. The options are
 * those of farmer_open_local(), and overrule `setup`. The rest is as for farmer_open_private(). */
FARM_MUST_CHECK enum farm_status farmer_open_local_with(const struct farmer_option *options,
                                                        const struct private_farm_setup *setup,
                                                        struct farmer **out,
                                                        struct farm_error *err);

#endif
