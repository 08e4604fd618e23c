#!/usr/bin/env bash
# Takes one guard at a time out of a copy of the lease core, and requires that the simulation finds
# the promise that this breaks. `make mutants` sets COMPILE and LINKED.
set -euo pipefail

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
status=0

# mutant FILE GUARD REPLACEMENT PROMISE
mutant() {
    local source verdict
    source=$(<"farm/core/$1")
    if [[ $source != *"$2"* ]]; then
        echo "FAILED: farm/core/$1 no longer has: $2"
        status=1
        return
    fi
    printf '%s\n' "${source/"$2"/"$3"}" >"$work/mutant.c"
    # Coming first, it takes the place of the original in the archive.
    # shellcheck disable=SC2086
    $COMPILE "$work/mutant.c" $LINKED -o "$work/mutant"
    if verdict=$("$work/mutant" 2>&1) || [[ $verdict != *"$4"* ]]; then
        printf 'FAILED: without "%s", expected "%s", but got:\n%s\n' "$2" "$4" "$verdict"
        status=1
    else
        echo "caught: $4"
    fi
}

mutant lease.c 'lease->holder == holder && ' '' "another holder's, is refused"
mutant lease.c 'lease->worker && sequence > lease->sequence' \
    'lease->worker && (sequence > lease->sequence || !lease->running)' 'runs at most once'
mutant lease.c 'sequence > lease->sequence && lease->running' 'false' 'the lease is busy'
mutant lease.c 'holder->kept++;' '' 'a crashed slot is kept'
mutant holder.c 'now > holder->last_heard' 'now >= holder->last_heard' 'expiry is never early'
mutant holder.c 'known->account == account && ' '' 'name one holder'
mutant claim.c 'a->ticket < b->ticket' 'a->ticket > b->ticket' 'the oldest ticket'
mutant claim.c 'size_min(claim->want, allowed)' 'claim->want' 'within its quota'
mutant claim.c 'worker->holder == holder && ' '' 'only by its own holder'
mutant schedule.c 'pool->building < most' 'true' 'than the limit'
mutant schedule.c 'now >= holder_next_start(worker->holder)' 'true' 'slowing pace'
mutant schedule.c 'limits[activity.op]' 'limits[OP_STEP]' 'after its deadline'
mutant schedule.c 'activity.idle || began' 'began' 'its deadline'
mutant schedule.c 'make_room(pool, promised, now);' '' 'after healing'
mutant worker.c 'seats[seat].closing = true;' \
    'seats[seat].closing = true; slot_give_back(pool, &worker->seats[seat].slot);' \
    'at most one live env'
mutant fault.c 'lease->running && lease->dispatched' 'false' 'not said not to have'

exit "$status"
