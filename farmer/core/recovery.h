/* What an env makes of an item that has failed: replay, truncate, look elsewhere or raise. */
#ifndef FARMER_CORE_RECOVERY_H
#define FARMER_CORE_RECOVERY_H

#include "farmer/core/env.h"

struct item_failure {
    struct farm_error error;
    struct span details; /* The host's, or empty. */
    bool blamed;         /* This very item was running when its worker ended. */
    bool delivered;
    const char *farm;
};

/* Updates the env's instance and fate. True if the operation goes on from there; false if it is to
 * fail with `failure->error`, to which this may add. */
bool recovery_take_failure(struct env *env, struct item_failure *failure);
/* Takes the payload of a replay, and trusts the instance only if it has the right digests. */
void recovery_verify_replay(struct env *env, struct span answer);
/* Reports what a rebuilt instance says that it lacks, unless that text is empty. */
void recovery_warn(struct env *env, struct span warning);

/* The instance of a moving env has carried on from the old one, which can go. */
void recovery_complete_move(struct env *env);
/* A replacement has been given all the lasting state that it will get. */
void recovery_note_restored(struct env *env);
/* The env has no instance, though it has had no fault. Its next operation replays the episode if
 * there is a record of it. */
void recovery_note_lost(struct env *env, const char *cause);

#endif
