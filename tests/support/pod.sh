#!/bin/sh
# What the pods of these tests run: as their command, a probe or a hook. /tmp/up says that signals are handled.

idle() {
    touch /tmp/up
    while :; do sleep 0.1; done
}

case $1 in
serve) # ends on SIGTERM
    echo 143 >/tmp/exit-code
    trap 'exit "$(cat /tmp/exit-code)"' TERM
    idle
    ;;
stubborn)
    trap '' TERM
    idle
    ;;
sshd)
    ssh-keygen -q -t ed25519 -N '' -f /tmp/key
    exec /usr/sbin/sshd -De -h /tmp/key -o PidFile=/tmp/up
    ;;
exit) # CODE
    exit "$2"
    ;;
hook) # SECONDS CODE: after so long, `serve` will end with this code
    sleep "$2"
    echo "$3" >/tmp/exit-code
    ;;
probe) # RESULTS [OUTPUT]: each run passes or fails as the next letter, P or F, says. The last one repeats.
    echo >>/tmp/runs
    run=$(wc -l </tmp/runs)
    echo "${3:-run $run}"
    echo "$2" | cut -c "1-$run" | grep -q 'P$'
    ;;
esac
