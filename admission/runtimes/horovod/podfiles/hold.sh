#!/bin/sh
# hold.sh SESSION [NOTICE]: the launcher keeps this running over ssh while it may train on this worker.
# drain.sh waits for it to end. Each line of input asks whether the pod is staying or leaving. One that
# names a file also gives the ranks here the notice in it.
session=$1
read -r uid <"${0%/*}/uid"
state=/dev/shm/tidegate-$uid

finish() {
    # Ranks outlive their ssh connection, and would keep their GPUs from whoever trains here next.
    for process in /proc/[0-9]*; do
        grep -qs "TIDEGATE_SESSION=$session" "$process/environ" && kill -KILL "${process#/proc/}" 2>/dev/null
    done
    rm -f "$state.hold.$$"
}
trap finish EXIT
trap exit HUP PIPE TERM
true >"$state.hold.$$"
[ "${2:-}" ] && true >"$2"

while read -r notice; do
    if [ "$notice" ] && [ ! -s "$notice" ]; then
        echo "save, and exit with 75" >"$notice"
        [ -s "${0%/*}/signal" ] && /bin/sh "${0%/*}/signal.sh"
    fi
    read -r now _ </proc/uptime
    deadline=0
    [ -s "$state.leaving" ] && read -r deadline <"$state.leaving"
    if [ "${now%.*}" -lt "$deadline" ]; then echo tidegate:leaving; else echo tidegate:staying; fi
done
