#!/bin/sh
# Sends the job's notice signal, once, to each process that has a handler for it, unless an ancestor gets it.
# To any other process it would be fatal, and a launcher would pass it on a second time, or stop its ranks.
here=${0%/*}
[ -s "$here/signal" ] || exit 0
read -r number <"$here/signal"
# shellcheck source=admission/runtimes/podfiles/processes.sh
. "$here/processes.sh"

handles() {
    describe "$1" || return 1
    # With SIGVTALRM too, it catches all that could end it, as bash does for an EXIT trap.
    [ $((caught >> (number - 1) & 1)) = 1 ] && [ $((caught >> 25 & 1)) = 0 ] || return 1
    case $name in
    sshd* | mpirun* | mpiexec* | orterun | orted | prte* | hydra_* | torchrun | horovodrun) return 1 ;;
    tini | dumb-init | catatonit) return 1 ;;
    esac
    ! grep -qsE "$here/(init|hold)[.]sh|bin/(torchrun|horovodrun)|torch[.]distributed[.](run|launch)" "/proc/$1/cmdline"
}

for process in /proc/[0-9]*; do
    pid=${process#/proc/}
    if [ "$pid" = $$ ] || ! handles "$pid"; then continue; fi
    while ancestor=$parent && ! handles "$ancestor"; do
        describe "$ancestor" && continue
        kill "-$number" "$pid" 2>/dev/null
        break
    done
done
exit 0
