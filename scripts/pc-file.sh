#!/bin/sh
# pc-file.sh TEMPLATE PREFIX LIBDIR INCLUDEDIR VERSION DEPENDENCY-FLAGS: prints a pkg-config file.
set -eu

prefix=$2

escaped() {
    printf '%s\n' "$1" | sed "s/[ \"'\\\\#]/\\\\&/g"
}

# A folder in the prefix is written relative to it, for pkg-config --define-prefix.
folder() {
    case $1 in
    "$prefix"/*) escaped "\${prefix}${1#"$prefix"}" ;;
    *) escaped "$1" ;;
    esac
}

printf '%s=%s\n' prefix "$(escaped "$prefix")" libdir "$(folder "$3")" includedir "$(folder "$4")" \
    version "$5" dependencies "$6"
echo
cat "$1"
