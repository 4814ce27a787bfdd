#!/bin/sh
# A probe that fails once for each report of progress. The kubelet puts its output into an Event.
read -r uid <"${0%/*}/uid"
report=/dev/shm/tidegate-$uid.report
[ -s "$report" ] || exit 0
read -r line <"$report"
rm -f "$report"
echo "$line"
exit 1
