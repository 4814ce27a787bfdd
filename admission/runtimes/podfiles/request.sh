#!/bin/sh
# request.sh ACTION: makes the request of a user's own httpGet or tcpSocket action (as JSON) with the image's
# Python. A container has one probe and one hook of each kind, so the user's must run inside Tidegate's.
exec "$(command -v python3 || command -v python)" -E -S "${0%/*}/request.py" "$1"
