#!/bin/sh
# sanitized.sh native|python COMMAND...
#
# Runs a command built with sanitizers, and fails if it does or if any process under it reports.
# Tests kill and crash workers on purpose, so an exit status alone would hide a report.
set -eu

kind=$1
shift
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/reports" "$work/options"

# A crash stays a signal, and a refused allocation stays NULL, as they are without sanitizers.
shared="log_path=$work/reports/report:handle_segv=0:handle_sigbus=0:handle_sigfpe=0"
shared="$shared:allocator_may_return_null=1"
export ASAN_OPTIONS="$shared" TSAN_OPTIONS="$shared" UBSAN_OPTIONS="$shared:print_stacktrace=1"

if [ "$kind" = python ]; then
    # Python leaks by design, so only our programs look for leaks. %b is the program's name.
    ASAN_OPTIONS="$ASAN_OPTIONS:detect_leaks=0:include_if_exists=$work/options/%b"
    for program in farm farm-worker farmer; do
        echo detect_leaks=1 >"$work/options/$program"
    done
    # The runtime must come first, and must find the C++ library if a simulator is to throw.
    runtime="$(${CC:-cc} -print-file-name=libasan.so) $(${CC:-cc} -print-file-name=libstdc++.so.6)"
    set -- env LD_PRELOAD="$runtime" PYTHONMALLOC=malloc "$@"
fi

status=0
"$@" || status=$?

for report in "$work"/reports/*; do
    if grep -qsE 'ERROR: |runtime error: |SUMMARY: |CHECK failed' "$report"; then
        cat "$report" >&2
        status=1
    fi
done
exit "$status"
