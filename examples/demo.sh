#!/usr/bin/env bash
# Trains CartPole on two local farms, and adds a third to the list while it trains.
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
"$build/examples/train_cartpole" "$list" 300 >"$folder/progress" &
trainer=$!

lines=0
third_farm_used=false
while IFS= read -r line; do
    echo "$line"
    if ((++lines == 3)); then
        add_farm
    elif ((lines > 3)) && [[ "$line " == *" ${addresses[2]} "* ]]; then
        third_farm_used=true
    fi
done <"$folder/progress"

wait "$trainer" || fail "the trainer failed"
trainer=
$third_farm_used || fail "the trainer never used the third farm"
echo "== The third farm joined without a restart. Stopping the farms."
