# shellcheck shell=bash
# Each simulation's mutants.sh sources this, calls `mutant` for each guard, and ends with `finish`.
# `make mutants` sets COMPILE and LINKED.
set -euo pipefail

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
status=0

# mutant SOURCE GUARD REPLACEMENT PROMISE
# Builds the simulation with REPLACEMENT for the first GUARD in a copy of SOURCE. The simulation
# must then fail, with PROMISE in its output.
mutant() {
    local source verdict
    source=$(<"$1")
    if [[ $source != *"$2"* ]]; then
        echo "FAILED: $1 no longer has: $2"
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

finish() {
    exit "$status"
}
