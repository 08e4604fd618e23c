#!/usr/bin/env bash
# Trains CartPole on two local farms, adds a third to the list while it trains, and kills the first.
# BUILD is the folder that `make` built into.
set -euo pipefail

build=${BUILD:-build}
folder=$(mktemp -d)
list=$folder/farmlist.json
addresses=()
farms=()
trainer=

clean_up() {
    trap '' INT TERM HUP PIPE
    # By recorded pid: in a trap, `jobs -p` at times leaves out jobs that are running.
    kill ${trainer:+"$trainer"} "${farms[@]}" 2>/dev/null || true
    wait ${trainer:+"$trainer"} "${farms[@]}" 2>/dev/null || true
    rm -rf "$folder"
}
trap clean_up EXIT
trap 'exit 129' HUP
trap 'exit 130' INT
trap 'exit 141' PIPE
trap 'exit 143' TERM

fail() {
    echo "demo: $1" >&2
    exit 1
}

# Starts a farm on a free port, and adds it to the list.
add_farm() {
    local name=$folder/farm${#addresses[@]} line entries
    mkfifo "$name.out"
    "$build/bin/farm" serve --env cartpole --capacity 32 --listen 127.0.0.1:0 \
        >"$name.out" 2>"$name.log" &
    farms+=($!)
    read -r -t 20 line <"$name.out" || fail "a farm did not start: $(cat "$name.log")"
    addresses+=("${line#listening on }")

    entries=$(printf '"%s", ' "${addresses[@]}")
    echo "[${entries%, }]" >"$list.new"
    mv "$list.new" "$list"
    echo "== Started farm ${#addresses[@]}. The farm list is now $(cat "$list")"
}

for program in bin/farm examples/train_cartpole; do
    [[ -x $build/$program ]] || fail "$build/$program is missing: run make first"
done

add_farm
add_farm

echo "== Training. Each generation leases 32 envs from the listed farms."
mkfifo "$folder/progress"
"$build/examples/train_cartpole" "$list" 400 >"$folder/progress" 2>"$folder/warnings" &
trainer=$!

# A line's first 13 characters come while its episodes are under way, and the rest when they are over.
while IFS= read -r -N 13 label; do
    if [[ $label == "generation  4" ]]; then
        add_farm
    elif [[ $label == "generation  8" ]]; then
        { kill -KILL "${farms[0]}" && wait "${farms[0]}"; } 2>/dev/null || true
        farms=("${farms[@]:1}")
        echo "== Killed farm 1, ${addresses[0]}, in the middle of its episodes."
    fi
    IFS= read -r rest || true
    echo "$label$rest" | tee -a "$folder/disturbed"
done <"$folder/progress"

wait "$trainer" || fail "the trainer failed: $(cat "$folder/warnings")"
trainer=
grep -qF " on ${addresses[2]}" "$folder/disturbed" || fail "the trainer never used the third farm"
grep -q "episodes replayed, 0 cut short" "$folder/disturbed" || fail "no episode was replayed"

"$build/examples/train_cartpole" "$list" >"$folder/calm" || fail "the second run failed"
diff <(cut -d'|' -f1 "$folder/disturbed") <(cut -d'|' -f1 "$folder/calm") ||
    fail "an undisturbed run gave other results"
echo "== Nothing was lost: an undisturbed run has just given the same returns and the same weights."
