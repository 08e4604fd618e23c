#!/bin/sh
# unpack-prometheus.sh FOLDER
#
# Gives the tests prometheus and promtool, unless the system has them. Installing Debian's package
# would start a service that listens on every address, so this only unpacks it.
set -eu

mkdir -p "$1"
cd "$1"
PATH=$PATH:$PWD/usr/bin

unpack() {
    if ! apt-get download -qq "$1"; then
        if [ "$(id -u)" -eq 0 ]; then apt-get update -qq; else sudo apt-get update -qq; fi
        apt-get download -qq "$1"
    fi
    dpkg-deb --extract "$1"_*.deb .
    rm "$1"_*.deb
}

# Older releases have both programs in the first package.
for program in prometheus promtool; do
    if command -v "$program" >/dev/null; then
        continue
    elif command -v apt-get >/dev/null; then
        echo "Unpacking into $PWD: $program"
        unpack "$program"
    else
        echo "The tests of metrics need $program, and will fail without it." >&2
    fi
done
