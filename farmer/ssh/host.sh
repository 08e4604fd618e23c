# shellcheck shell=sh
# What `farmer up` and `farmer down` do on a host. ssh.c sends this text, and after it a call of one
# function. Answers go to standard output, and the cause of a failure to standard error.
set -eu
echo 'envfarm: began' >&2
cd

copies=$HOME/.envfarm/copies
# Hosts may share a home, so each has a folder of its own.
state=$HOME/.envfarm/farms/$(uname -n)

# The first newline ends whatever the login has printed.
answer() {
    printf '\nenvfarm: %s %s\n' "$1" "$2"
}

fail() {
    printf '%s\n' "$@" >&2
    exit 1
}

# The same path may be another user's program here.
is_trusted() {
    owner=$(stat -c %u "${1%/*}" 2>/dev/null) && { [ "$owner" = 0 ] || [ "$owner" = "$(id -u)" ]; }
}

# survey COPY VERSION TRAINER'S-PYTHON GIVEN-PYTHON
survey() {
    answer system "$(uname -sm)"
    if [ -d "$copies/$1" ]; then
        touch "$copies/$1"
        answer installed yes
    fi
    wanted=$2 found=''
    if [ -n "$4" ]; then
        set -- "${4#\~/}"
    elif is_trusted "$3"; then
        set -- "$3" "python$wanted" python3
    else
        set -- "python$wanted" python3
    fi
    for python; do
        facts=$("$python" -c 'import sys; print("%d.%d %s" % (sys.version_info[:2] + (sys.executable,)))' \
            </dev/null 2>/dev/null) || continue
        found=$facts
        [ "${found%% *}" != "$wanted" ] || break
    done
    answer python_version "${found%% *}"
    answer python "${found#* }"
}

# unpack COPY, from standard input. A copy gets its name only when it is whole.
unpack() {
    mkdir -p "$copies"
    partial=$(mktemp -d "$copies/partial.XXXXXX")
    trap 'rm -rf "$partial"' EXIT
    complaints=$(tar -xzmof - -C "$partial" 2>&1) || fail "$(printf '%s\n' "$complaints" | head -n 2)"
    # A host that shares this home may have been quicker.
    mv -T "$partial" "$copies/$1" 2>/dev/null || [ -d "$copies/$1" ]
    find "$copies" -mindepth 1 -maxdepth 1 -mtime +7 | while read -r old; do
        grep -qsxF "${old##*/}" "${state%/*}"/*/version || rm -rf "$old"
    done
}

# prepare COPY PYTHON look|install REQUIREMENTS
prepare() {
    "$2" -P "$copies/$1/python/envfarm/_deploy/prepare.py" "$3" "$4"
}

# A pid can be used again, but not with the same time of birth within one boot.
identity_of() {
    stat=$(cat "/proc/$1/stat" 2>/dev/null) || return
    # shellcheck disable=SC2086 # The fields after the name are to be split.
    set -- "$1" ${stat##*) }
    [ "$2" != Z ] && echo "$1 ${21} $(cat /proc/sys/kernel/random/boot_id)"
}

# Sets `pid`.
is_running() {
    identity=$(cat "$state/identity" 2>/dev/null) && pid=${identity%% *} &&
        [ "$(identity_of "$pid")" = "$identity" ]
}

lock() {
    (umask 077 && mkdir -p "$state")
    exec 9>"$state/lock"
    flock 9 || : # Some network file systems have no locks.
}

forget() {
    (cd "$state" && rm -f identity key key.new output settings version)
}

listening_address() {
    sed -n 's/^listening on //p' "$state/output"
}

# refuse_change COPY SETTINGS
refuse_change() {
    difference=''
    cmp -s "$state/key" "$state/key.new" || difference='another key'
    [ "$(cat "$state/settings")" = "$2" ] || difference='other flags, or another Python or its packages'
    [ "$(cat "$state/version")" = "$1" ] || difference="another build of envfarm, $(cat "$state/version")"
    rm "$state/key.new"
    [ -z "$difference" ] || answer difference "$difference"
    [ -z "$difference" ] || exit 0
}

# start COPY PYTHON MODULE-PATH LIBRARY-PATH FLAG..., with the key on standard input.
start() {
    copy=$1 settings=$(shift && printf '%s\n' "$@")
    export ENVFARM_PYTHON="$2" PYTHONPATH="$3${PYTHONPATH:+:$PYTHONPATH}"
    [ -z "$4" ] || export LD_LIBRARY_PATH="$4${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
    shift 4
    lock
    (umask 077 && cat >"$state/key.new")
    if is_running; then
        refuse_change "$copy" "$settings"
    else
        mv "$state/key.new" "$state/key"
        printf '%s\n' "$copy" >"$state/version"
        printf '%s\n' "$settings" >"$state/settings"
        [ ! -e "$state/log" ] || mv "$state/log" "$state/log.old"
        : >"$state/output"
        setsid "$copies/$copy/python/envfarm/bin/farm" serve --key-file "up=$state/key" "$@" \
            </dev/null >>"$state/output" 2>"$state/log" 9>&- &
        identity_of $! >"$state/identity" || :
        answer started yes
    fi
    exec 9>&- # `down` may stop a farm that is still loading its envs.
    while is_running && [ -z "$(listening_address)" ]; do sleep 0.1; done
    if ! is_running; then
        forget
        fail "$(tail -n 12 "$state/log")"
    fi
    answer listening "$(listening_address)"
    answer pid "$pid"
}

# stop SIGNAL. The farm ends its own workers before it exits. One that does not heed QUIT is killed,
# and then its guardians end them.
stop() {
    [ -d "$state" ] || return 0
    # A second TERM would cut the draining short, so another `down` waits here, and so does an `up`.
    [ "$1" = QUIT ] || lock
    if is_running; then
        answer listening "$(listening_address)"
        answer stopped yes
        kill -s "$1" "$pid" || ! is_running || exit 1
        kill -s CONT "$pid" 2>/dev/null || :
        waited=0 ending=$pid
        while is_running && [ "$pid" = "$ending" ]; do
            waited=$((waited + 1))
            [ "$1" != QUIT ] || [ $waited != 200 ] || kill -s KILL "$pid"
            sleep 0.1
        done
    fi
    lock
    is_running || forget
}

