#!/usr/bin/env bash
# The guards of the lease core, each with the promise that breaks without it.
# shellcheck source=tests/c/simulation/mutant.sh
source tests/c/simulation/mutant.sh

mutant farm/core/lease.c 'lease->holder == holder && ' '' \
    "another holder's, is refused"
mutant farm/core/lease.c 'lease->worker && sequence > lease->sequence' \
    'lease->worker && (sequence > lease->sequence || !lease->running)' 'runs at most once'
mutant farm/core/lease.c 'sequence > lease->sequence && lease->running' 'false' \
    'the lease is busy'
mutant farm/core/lease.c 'holder->kept++;' '' 'a crashed slot is kept'
mutant farm/core/holder.c 'now > holder->last_heard' 'now >= holder->last_heard' \
    'expiry is never early'
mutant farm/core/holder.c 'known->account == account && ' '' 'name one holder'
mutant farm/core/claim.c 'a->ticket < b->ticket' 'a->ticket > b->ticket' 'the oldest ticket'
mutant farm/core/claim.c 'size_min(claim->want, allowed)' 'claim->want' 'within its quota'
mutant farm/core/claim.c 'worker->holder == holder && ' '' 'only by its own holder'
mutant farm/core/schedule.c 'pool->building < most' 'true' 'than the limit'
mutant farm/core/schedule.c 'now >= holder_next_start(worker->holder)' 'true' \
    'slowing pace'
mutant farm/core/schedule.c 'limits[activity.op]' 'limits[OP_STEP]' 'after its deadline'
mutant farm/core/schedule.c 'activity.idle || began' 'began' 'its deadline'
mutant farm/core/schedule.c 'make_room(pool, promised, now);' '' 'after healing'
mutant farm/core/worker.c 'envs[env_index].closing = true;' \
    'envs[env_index].closing = true; slot_release(pool, &worker->envs[env_index].slot);' \
    'at most one live env'
mutant farm/core/fault.c 'lease->running && lease->dispatched' 'false' 'not said not to have'
mutant farm/core/schedule.c '!direct_first && !worker' '!worker' 'overruns its deadline'
mutant farm/core/schedule.c ' || activity.direct_since < worker->busy_since' '' 'its deadline'
mutant farm/core/schedule.c 'activity.direct_since < worker->busy_since' 'true' 'its deadline'
mutant farm/core/schedule.c 'direct_first ? OP_STEP : ' '' 'overruns its deadline'
mutant farm/core/schedule.c 'direct_first ? activity.direct_since : ' '' 'its deadline'
mutant farm/core/worker.c ' || activity.has_direct_steps' '' 'ends its worker is blamed'
mutant farm/core/worker.c ' && !activity.idle' '' 'only the env that was running'
mutant farm/core/worker.c 'worker->blamed_env = SIZE_MAX;' '' 'blames nobody'
mutant farm/core/fault.c 'dispatched || is_direct' 'dispatched' 'ends its worker is blamed'
mutant farm/core/fault.c 'else if (is_direct)' 'else if (is_direct && false)' 'may have run'
mutant farm/core/restart.c 'worker).has_direct_steps' 'worker).has_direct_steps * 0' \
    'a restart kills'
mutant farm/core/clone.c 'parent->sequence != worker->parent_sequence' 'false' \
    'where its parent was'
mutant farm/core/clone.c ' && !worker->pending_answers' '' 'an idle worker'
mutant farm/core/clone.c 'group->spec.reuse = false;' '' 'not kept warm'
mutant farm/core/clone.c 'group->size > 1' 'group->size > 99' 'can be cloned'

finish
