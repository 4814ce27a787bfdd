#!/bin/sh
# A worker's startup probe: does anything listen yet? Only the image knows sshd's port, so any port will do.
[ -r /proc/net/tcp ] || exit 0
for table in /proc/net/tcp /proc/net/tcp6; do
    [ -r $table ] || continue
    while read -r _ _ _ state _; do
        [ "$state" = 0A ] && exit 0
    done <$table
done
echo "sshd is not listening yet"
exit 1
