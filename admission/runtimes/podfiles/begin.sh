#!/bin/sh
# Prefixes the pod's command: empties the notice, and puts the helper on Python's path after the image's own.
true >"$TIDEGATE_NOTICE"
export PYTHONPATH="${PYTHONPATH:+$PYTHONPATH:}${0%/*}/lib"
exec "$@"
