#!/bin/sh
# The launcher's readiness probe: has the hook taken effect? The arguments are the user's own probe, if any.
read -r uid <"${0%/*}/uid"
if [ ! -e "/dev/shm/tidegate-$uid.hooked" ]; then
    echo "horovodrun has not started with Tidegate's hook, so this job cannot be resized yet"
    exit 1
fi
# The kubelet puts the output of a failed probe into an Event, which is how the controller hears of it.
complaint=/dev/shm/tidegate-$uid.complaint
if [ -s "$complaint" ]; then
    read -r line <"$complaint"
    rm -f "$complaint"
    echo "$line"
    exit 1
fi
exec "$@"
