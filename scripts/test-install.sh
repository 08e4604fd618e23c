#!/bin/sh
# Installs envfarm in both ways, into a temporary directory, and uses it from there.
set -eu

: "${CC:=cc}" "${MAKE:=make}" "${SYSTEM_PYTHON:=python3}"
unset PYTHONPATH ENVFARM_PYTHON ENVFARM_LIST ENVFARM_KEY_FILE
root=$(pwd)
work=$(mktemp -d)
farm_pid=
trap '[ -z "$farm_pid" ] || kill "$farm_pid"; rm -rf "$work"' EXIT
cd "$work"

fail() {
    echo "test-install: $1" >&2
    exit 1
}

# play BIN-DIRECTORY ENV: that directory's farmer plays episodes on that directory's farm.
play() {
    mkfifo ready
    "$1/farm" serve --env "$2" --capacity 2 --listen 127.0.0.1:0 >ready &
    farm_pid=$!
    read -r _ _ address <ready || fail "$1/farm did not start"
    rm ready
    echo "[\"$address\"]" >farmlist.json
    timeout 60 "$1/farmer" run "$2"
    kill "$farm_pid"
    wait "$farm_pid"
    farm_pid=
}

echo "make install"
$MAKE -C "$root" install DESTDIR="$work/stage" PREFIX=/opt/envfarm >/dev/null
prefix=$work/stage/opt/envfarm
play "$prefix/bin" cartpole

strays=$({
    nm --defined-only --dynamic "$prefix/lib/libfarmer.so"
    nm --defined-only --extern-only "$prefix/lib/libfarmer.a"
} | awk 'NF == 3 && $2 != "A" && $3 !~ /^farmer_/ { print $3 }')
[ -z "$strays" ] || fail "libfarmer exports names that are not its own: $strays"

cat >user.c <<'END'
#include <farm_env.h>
#include <farmer.h>

int main(void)
{
    struct farmer *farmer;
    if (farmer_open("farmlist.json", NULL, &farmer, NULL) != FARM_OK)
        return 1;
    farmer_close(farmer);
    return 0;
}
END
flags() {
    PKG_CONFIG_PATH="$prefix/lib/pkgconfig:${PKG_CONFIG_PATH:-}" pkg-config "$@" farmer |
        sed "s|/opt/envfarm|$prefix|g"
}
# shellcheck disable=SC2046
$CC user.c $(flags --cflags --libs) -o shared-user
LD_LIBRARY_PATH="$prefix/lib" ./shared-user
rm "$prefix"/lib/libfarmer.so*
# shellcheck disable=SC2046
$CC user.c $(flags --static --cflags --libs) -o static-user
./static-user

echo "pip install ."
"$SYSTEM_PYTHON" -m venv venv
venv/bin/pip install --quiet --disable-pip-version-check "$root"
play "$work/venv/bin" CartPole-v1
venv/bin/python - <<'END'
import sys
from pathlib import Path

import envfarm

package = Path(envfarm.__file__).parent
assert package.is_relative_to(sys.prefix), package
assert (package / "py.typed").exists()
envs = envfarm.make_vec("CartPole-v1", num_envs=2)
envs.reset(seed=0)
rewards = envs.step(envs.action_space.sample())[1]
envs.close()
assert rewards.tolist() == [1, 1], rewards
END
echo "Both installations work."
