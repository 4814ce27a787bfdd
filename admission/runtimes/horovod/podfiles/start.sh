#!/bin/sh
# Prefixes the launcher's command, to put the hook on Python's path without hiding the image's own.
export PYTHONPATH="${0%/*}${PYTHONPATH:+:$PYTHONPATH}"
exec "$@"
