/* The changes of state that an env may make. Its simulation requires every one of them to arise. */
#ifndef FARMER_CORE_SUCCESSORS_H
#define FARMER_CORE_SUCCESSORS_H

#include "farmer/core/env.h"

/* For each state, a bit for each state that may follow it. */
extern const unsigned env_successors[ENV_STATE_COUNT];

#endif
