#!/usr/bin/env bash
# The guards of an env's state machine and of restoring a snapshot, each with the promise that
# breaks without it.
# shellcheck source=tests/c/simulation/mutant.sh
source tests/c/simulation/mutant.sh

core=farmer/core

# Replay
mutant $core/recovery.c $'cause.message);\n    release_instance(env);' \
    'cause.message); env->instance = INSTANCE_CURRENT;' 'a replacement has the lasting state'
mutant $core/recovery.c 'else if (failure->delivered)' \
    'else if (failure->error.status == FARM_EENV)' 'no step runs twice'
mutant $core/recovery.c 'return env->state == ENV_DEPARTING && ' 'return false && ' \
    'a verified replay leaves the instance equal'
mutant $core/recovery.c 'bool same = !differs;' 'bool same = true;' \
    'a half-restored instance is never used'
mutant $core/recovery.c ' && env->state != ENV_REPLAYING' '' 'unless a documented limit'
mutant $core/recovery.c 'replays > MOST_REPLAYS' 'replays > MOST_REPLAYS + 1' \
    'eight replays at most'
mutant $core/recorder.c $'if (!recorder_can_replay(recorder))\n        compact(recorder);' '' \
    "the recorder's memory is bounded"
mutant worker/restore.c 'now == FARM_OK && (first == FARM_ELIMIT || first == FARM_ENOMEM)' 'false' \
    'a faithful replay is accepted'
mutant worker/restore.c 'now == first || ' 'now == first || now == FARM_OK || ' 'no step runs twice'

# Replacement
mutant $core/recovery.c $'its state");\n    release_instance(env);' \
    'its state"); recovery_note_restored(env);' 'a replacement has the lasting state'
mutant $core/recovery.c 'env->fate == EPISODE_CUT || ' '' 'a truncation names the first cause'
mutant $core/recovery.c 'strikes <= MOST_STRIKES' 'strikes <= MOST_STRIKES + 1' \
    'when three replacements in a row have failed'
mutant $core/env.c 'note_reset(env, buffer_span(&env->item));' \
    'note_reset(env, env->episode.transition.truncated ? NOTHING : buffer_span(&env->item));' \
    'the same faults is repeatable'
mutant $core/env.c 'env->fate = EPISODE_CLOSED;' '' 'no fault is announced twice'
mutant $core/episode.c '(in_first ? half : 0)' '0' 'a truncation has the last observation'
mutant worker/restore.c 'snapshot->setters.count' '0' 'a replacement has the lasting state'
mutant worker/restore.c 'snapshot->diverge' 'false' 'the episode that failed is not played again'

# Moving
mutant $core/env.c 'recovery_complete_move(env);' ';' 'a move ends within'
mutant $core/recovery.c $'INSTANCE_NONE;\n    env->moves_at_reset = false;' 'INSTANCE_NONE;' \
    'moves at once'

# Users' snapshots
mutant $core/loading.c 'differs && !stored.fault.size' 'differs && wire_is_true(payload)' \
    'a restored instance equals'
mutant $core/loading.c ' && !env->is_used' '' 'a restored instance equals'
mutant $core/loading.c 'env->episode.length = stored.length;' '' 'a truncation has the statistics'

finish
