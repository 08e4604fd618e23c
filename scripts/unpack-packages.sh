#!/bin/sh
# unpack-packages.sh FOLDER PACKAGE...
#
# Unpacks Debian's packages, and whatever they need that the system lacks, for the tests to lay over
# /usr in a mount namespace. Installing them would add users and start daemons.
set -eu

if ! command -v apt-get >/dev/null; then
    echo "These tests need Debian's or Ubuntu's packages, and there is no apt-get." >&2
    exit 1
fi

download() {
    plan=$(apt-get install --simulate --no-install-recommends "$@") &&
        echo "$plan" | awk '$1 == "Inst" { print $2 }' | xargs -r apt-get download -qq
}

mkdir -p "$1/usr/sbin"
cd "$1"
shift
echo "Unpacking into $PWD: $*"
if ! download "$@"; then
    apt-get update -qq
    download "$@"
fi
find . -maxdepth 1 -name '*.deb' -exec dpkg-deb --extract {} . ';' -delete

# What update-alternatives would do for Slurm.
for program in usr/sbin/*-wlm; do
    if [ -e "$program" ]; then ln -sf "${program##*/}" "${program%-wlm}"; fi
done
