#!/bin/sh
# drain.sh DRAIN_SECONDS GRACE_SECONDS [COMMAND...]: the preStop hook. It tells the supervisor that the pod is
# leaving, waits until the ranks have saved or been stopped, and then runs the user's own hook.
state=${TIDEGATE_NOTICE%.notice}
true >"$state.leaving"

read -r now _ </proc/uptime
# Ranks that ignore the notice get the first half of the pod's own grace period to stop.
give_up=$((${now%.*} + ($1 + $2) / 2 + 1))
shift 2

while [ -e "$state.busy" ] && [ "${now%.*}" -lt $give_up ]; do
    sleep 0.1 2>/dev/null || sleep 1
    read -r now _ </proc/uptime
done
exec "$@"
