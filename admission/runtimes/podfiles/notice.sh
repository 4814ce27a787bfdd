#!/bin/sh
# notice.sh DRAIN_SECONDS GRACE_SECONDS [COMMAND...]: the preStop hook of a job that has asked for the notice.
# It gives that, waits until the training has ended or its time is up, and then runs the user's own hook.
here=${0%/*}
# shellcheck source=admission/runtimes/podfiles/processes.sh
. "$here/processes.sh"
echo "save, and exit with 75" >"$TIDEGATE_NOTICE"
[ -s "$here/signal" ] && /bin/sh "$here/signal.sh"

# As a rule the container ends with its training, and this hook with it. One that only serves ranks does not.
trains() {
    for process in /proc/[0-9]*; do
        pid=${process#/proc/}
        grep -qs '^sshd[-a-z]*: [^ ]*@' "$process/cmdline" && return 0
        if [ "$pid" = $$ ] || ! describe "$pid" || [ "$parent" = $$ ]; then continue; fi
        case $name in
        orted | prted | hydra_*) return 0 ;;
        sshd* | tini | dumb-init | catatonit) ;;
        *) [ "${TIDEGATE_SERVES:-}" ] || grep -qs "$here/init.sh" "$process/cmdline" || return 0 ;;
        esac
    done
    return 1
}

read -r now _ </proc/uptime
give_up=$((${now%.*} + $1 + 1))
shift 2
while trains && [ "${now%.*}" -lt $give_up ]; do
    sleep 0.2 2>/dev/null || sleep 1
    read -r now _ </proc/uptime
done
exec "$@"
