#!/bin/sh
# Prefixes the pod's command, to put the hook on Python's path without hiding the image's own.
here=${0%/*}
rm -f "${TIDEGATE_NOTICE%.notice}".*  # what this container's last run left
export PYTHONPATH="$here${PYTHONPATH:+:$PYTHONPATH}" PATH="$here/bin:$PATH"
exec /bin/sh "$here/init.sh" "$TIDEGATE_GRACE_SECONDS" "$@"
