#!/bin/sh
# system-packages.sh check|install GROUP...
#
# Looks for what the groups need from the system; each survey_GROUP below is one. `check` names what
# is missing and fails. `install` installs it where there is apt-get, and is `check` elsewhere.
set -eu

: "${CC:=cc}" "${PKG_CONFIG:=pkg-config}" "${SYSTEM_PYTHON:=python3}"

# need WHAT DEBIAN-PACKAGE PROBE...
need() {
    what=$1 package=$2
    shift 2
    if ! "$@" >/dev/null 2>&1; then
        report="$report  $what (Debian and Ubuntu: $package)\n"
        packages="$packages $package"
    fi
}

has_library() {
    for name; do
        "$PKG_CONFIG" --exists "$name" && return
    done
}

has_compiler() {
    # CC may be several words, as in "ccache gcc".
    # shellcheck disable=SC2086
    echo '#include <stdio.h>' | $CC -E -
}

has_python_headers() {
    test -e "$("$SYSTEM_PYTHON" -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h"
}

survey_make() {
    need "GNU make" make command -v make
}

survey_build() {
    need "a C compiler" build-essential has_compiler
    need pkg-config pkg-config command -v "$PKG_CONFIG"
    need msgpack-c "$msgpack_package" has_library msgpack-c msgpack
    need libevent libevent-dev has_library libevent_core
    need jansson libjansson-dev has_library jansson
    need "OpenSSL 3" libssl-dev has_library "openssl >= 3"
    need LZ4 liblz4-dev has_library liblz4
    need xxHash libxxhash-dev has_library "libxxhash >= 0.8"
}

survey_python() {
    need "Python 3.11 or later, as python3 or in SYSTEM_PYTHON" python3 \
        "$SYSTEM_PYTHON" -c 'import sys; sys.exit(sys.version_info < (3, 11))'
    need "Python's venv module" python3-venv "$SYSTEM_PYTHON" -c 'import ensurepip, venv'
    need "Python's headers" python3-dev has_python_headers
}

survey_test() {
    need Check check has_library check
    survey_python
    need "a C++ compiler" g++ command -v c++
    need "the openssl command" openssl command -v openssl
    need Chromium chromium command -v chromium
    need unshare util-linux command -v unshare
    need ip iproute2 env PATH="$PATH:/usr/sbin:/sbin" ip -V
}

survey_chaos() {
    need nft nftables env PATH="$PATH:/usr/sbin:/sbin" nft --version
    need "unshare, nsenter and setpriv" util-linux command -v setpriv
}

survey_clusters() {
    survey_python
    need "unshare, nsenter and setpriv" util-linux command -v setpriv
    need ip iproute2 env PATH="$PATH:/usr/sbin:/sbin" ip -V
    need mount mount command -v mount
}

survey_ssh() {
    need nft nftables env PATH="$PATH:/usr/sbin:/sbin" nft --version
}

survey_deploy() {
    need Bubblewrap bubblewrap command -v bwrap
    need systemd-analyze systemd command -v systemd-analyze
    need kill procps test -x /bin/kill
    need "the openssl command" openssl command -v openssl
}

survey_lint() {
    need clang-format clang-format command -v clang-format
    need clang-tidy clang-tidy command -v clang-tidy
    need ShellCheck shellcheck command -v shellcheck
}

has_libfuzzer() {
    test -n "$(find "$(clang -print-resource-dir)/" -name 'libclang_rt.fuzzer*')"
}

survey_fuzz() {
    need clang clang command -v clang
    need libFuzzer libclang-rt-dev has_libfuzzer
}

survey_packaging() {
    need clang clang command -v clang
    need CMake cmake cmake --version
    need git git command -v git
    need mandoc mandoc command -v mandoc
}

survey() {
    report='' packages=''
    for group; do
        "survey_$group"
    done
}

as_root() {
    if [ "$(id -u)" -eq 0 ]; then "$@"; else sudo "$@"; fi
}

can_install() {
    command -v apt-get >/dev/null && { [ "$(id -u)" -eq 0 ] || command -v sudo >/dev/null; }
}

action=$1
shift
msgpack_package=libmsgpack-dev
survey "$@"

if [ -n "$packages" ] && [ "$action" = install ] && can_install; then
    printf 'Installing with apt-get:\n%b' "$report"
    as_root apt-get update -qq || echo "Going on with the package lists as they are." >&2
    # Newer releases keep the C library in a package of its own.
    if apt-cache show libmsgpack-c-dev 2>/dev/null | grep -q '^Package:'; then
        msgpack_package=libmsgpack-c-dev
        survey "$@"
    fi
    # shellcheck disable=SC2086
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $packages
    survey "$@"
fi

if [ -n "$packages" ]; then
    printf 'envfarm needs these, and cannot find them:\n%b' "$report" >&2
    exit 1
fi
