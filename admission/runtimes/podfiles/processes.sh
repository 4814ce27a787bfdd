# shellcheck shell=sh
# Sourced: finds this container's processes. With hostPID or shareProcessNamespace, /proc shows others too.

# Sets name, parent and caught (the lower 32 bits of the mask of its signal handlers), or fails.
describe() {
    # shellcheck disable=SC3013 # dash, ash and bash all have -ef.
    [ "/proc/$1/ns/mnt" -ef /proc/self/ns/mnt ] || return 1
    caught=
    # shellcheck disable=SC2034 # The callers read them.
    while read -r field value; do
        case $field in
        Name:) name=$value ;;
        PPid:) parent=$value ;;
        SigCgt:) caught=$((0x${value#"${value%????????}"})) ;;
        esac
    done 2>/dev/null <"/proc/$1/status"
    [ "$caught" ]
}
