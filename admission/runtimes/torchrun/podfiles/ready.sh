#!/bin/sh
# The readiness probe: is the supervisor there to take part in the training?
state=${TIDEGATE_NOTICE%.notice}
if [ ! -e "$state.ready" ]; then
    echo "torchrun has not started yet"
    exit 1
fi
# The kubelet puts the output of a failed probe into an Event, which is how the controller hears of it.
if [ -e "$state.ignored" ]; then
    rm -f "$state.ignored"
    echo "tidegate: notice ignored"
    exit 1
fi
