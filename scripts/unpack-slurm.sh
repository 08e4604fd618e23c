#!/bin/sh
# unpack-slurm.sh FOLDER
#
# Unpacks Debian's Slurm, and whatever it needs that the system lacks, for the tests to lay over
# /usr in a mount namespace. Installing the packages would add users and start daemons.
set -eu

if ! command -v apt-get >/dev/null; then
    echo "The Slurm tests need Debian's or Ubuntu's packages, and there is no apt-get." >&2
    exit 1
fi

download() {
    plan=$(apt-get install --simulate --no-install-recommends slurmctld slurmd slurm-client munge) &&
        echo "$plan" | awk '$1 == "Inst" { print $2 }' | xargs -r apt-get download -qq
}

mkdir -p "$1/usr/sbin"
cd "$1"
echo "Unpacking into $PWD: Slurm and MUNGE"
if ! download; then
    apt-get update -qq
    download
fi
find . -maxdepth 1 -name '*.deb' -exec dpkg-deb --extract {} . ';' -delete

# What update-alternatives would do.
for program in usr/sbin/*-wlm; do
    if [ -e "$program" ]; then ln -sf "${program##*/}" "${program%-wlm}"; fi
done
