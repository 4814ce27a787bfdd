#!/bin/sh
# init.sh GRACE_SECONDS COMMAND...: runs a worker's own command, and ends it this long after the stop signal.
# The pod's grace period includes the drain timeout, and cannot be shortened once the pod is deleted. So a
# command that ignores the signal, as `sleep infinity` does when it is PID 1, would keep its GPUs that long.
grace=$1
shift
# A shell gives a background command no input, and has it ignore two signals. Only GNU's env can undo that.
if env --default-signal true 2>/dev/null; then
    set -- env --default-signal=INT,QUIT "$@"
fi
exec 3<&0
"$@" <&3 3<&- &
main=$!

# shellcheck disable=SC2317,SC2329 # The traps call it.
stop() {
    interrupted=1
    kill "-$1" "$main"
    (sleep "$grace" && kill -KILL "$main") >/dev/null 2>&1 &
}
trap 'stop TERM' TERM
trap 'stop INT' INT
trap 'stop QUIT' QUIT

interrupted=1
while [ "$interrupted" ]; do
    interrupted=
    wait "$main"
    code=$?
done
exit "$code"
