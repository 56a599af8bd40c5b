# What the drivers of Beam's suites share. Source it from a script whose arguments are
# VERB [PATTERN] and whose directory holds a file of exclusions.
#
# A suite runs in several modes. Each test prints one line, `PASS|FAIL|SKIP MODE TEST DETAIL`, and a
# failed one leaves its output in $RESULTS/failures/MODE-TEST.txt.

set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=$root/.cache/${here##*/}
exclusions=$here/exclusions
verb=${1:-}
pattern=${2:-}

SPONGE_BIN=$(realpath -ms "${SPONGE_BIN:-${CARGO_TARGET_DIR:-$root/target}/debug/beam-sponge}")
RESULTS=$(realpath -ms "${RESULTS:-$cache/results}")
export SPONGE_BIN SPONGE_PYTHON=${SPONGE_PYTHON:-$root/.venv/bin/python}
: "${TEST_TIMEOUT:=120}"

die() {
    echo "$0: $*" >&2
    exit 2
}

# Starts the script again under ci/offline, unless it is there already.
go_offline() {
    [[ -n ${SPONGE_SUITE:-} ]] || SPONGE_SUITE=$0 exec "$root/ci/offline" "$0" "$@"
}

# Succeeds if the file $1 exists and nothing under the other paths has changed since it was written.
is_fresh() {
    [[ -e $1 && -z $(find "${@:2}" -newer "$1" -print -quit) ]]
}

start_service() {
    local log=$RESULTS/$mode.service.log
    : >"$log"
    # Unquoted, since it holds several words.
    exec {service_input}> >(exec "$SPONGE_BIN" serve --listen 127.0.0.1:0 --ui off --exit-with-stdin \
        ${SERVE_OPTIONS:-} >>"$log" 2>&1)
    service=$!
    until endpoint=$(sed -n 's/^Listening on //p' "$log") && [[ -n $endpoint ]]; do
        kill -0 "$service" 2>/dev/null || die "the service did not start: $(cat "$log")"
        sleep 0.05
    done
}

stop_service() {
    exec {service_input}>&-
    if ! timeout 60 tail --pid="$service" --sleep-interval=0.05 -f /dev/null; then
        kill -KILL "$service"
    fi
    wait "$service" || echo "FAIL $mode service ended with status $?; see $mode.service.log"
}

# Runs the function $2 as mode $1, with a service of its own at $endpoint.
run_mode() {
    local mode=$1
    start_service
    "$2" {service_input}>&- 2>"$RESULTS/$mode.log" ||
        echo "FAIL $mode driver ended with status $?; see $mode.log"
    stop_service
}

# Runs a command as the test $1 of the current mode.
run_test() {
    local test=$1 started=$SECONDS reason
    local log=$RESULTS/failures/$mode-$test.txt
    [[ $test =~ $pattern ]] || return 0
    reason=$(sed -En "s/^($mode|all) +$test +//p" "$exclusions")
    if [[ -n $reason ]]; then
        echo "SKIP $mode $test $reason"
    elif timeout --verbose --kill-after=10 "$TEST_TIMEOUT" "${@:2}" >"$log" 2>&1; then
        rm "$log"
        echo "PASS $mode $test $((SECONDS - started))s"
    else
        echo "FAIL $mode $test $((SECONDS - started))s $(tail -n 1 "$log" | cut -c 1-300)"
    fi
}

# Calls the function $1 with each mode of $MODES, or else of the other arguments, and sums up.
run_suite() {
    [[ -x $SPONGE_BIN ]] || die "no program at $SPONGE_BIN; build it or set SPONGE_BIN"
    local lines=$RESULTS/tests.txt name passed failed skipped
    mkdir -p "$RESULTS"
    rm -rf "$RESULTS"/{failures,scratch}
    mkdir "$RESULTS"/{failures,scratch}
    # The SDKs leave temporary files behind, and streams must stay out of their user's store.
    export TMPDIR=$RESULTS/scratch XDG_STATE_HOME=$RESULTS/scratch
    for name in ${MODES:-${@:2}}; do
        "$1" "$name"
    done | tee "$lines"
    rm -rf "$TMPDIR"

    read -r passed failed skipped < <(
        awk '{ n[$1]++ } END { print n["PASS"] + 0, n["FAIL"] + 0, n["SKIP"] + 0 }' "$lines"
    )
    if ((failed)); then
        printf '\nFailed, with output in %s:\n' "$RESULTS/failures"
        awk '$1 == "FAIL" { print "  " $2, $3 }' "$lines"
    fi
    echo "$passed passed, $failed failed, $skipped skipped"
    ((failed == 0 && passed > 0))
}
