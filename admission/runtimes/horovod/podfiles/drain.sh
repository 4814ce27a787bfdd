#!/bin/sh
# drain.sh DRAIN_SECONDS GRACE_SECONDS [COMMAND...]: a worker's preStop hook. It tells the launcher that the
# pod is leaving, waits until the launcher lets go of it or is gone, and then runs the user's own hook.
read -r uid <"${0%/*}/uid"
state=/dev/shm/tidegate-$uid

held() {
    for hold in "$state".hold.*; do
        grep -qs hold.sh "/proc/${hold##*.}/cmdline" && return 0
    done
    return 1
}

read -r now _ </proc/uptime
give_up=$((${now%.*} + $1))
# The notice expires, because a container that was stopped by its liveness probe comes back.
echo $((${now%.*} + $2)) >"$state.leaving"
shift 2

while held && [ "${now%.*}" -lt $give_up ]; do
    sleep 0.2 2>/dev/null || sleep 1
    read -r now _ </proc/uptime
done
exec "$@"
