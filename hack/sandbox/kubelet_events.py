"""Warning Events about pods, merged and dropped as a kubelet's event recorder merges and drops them."""

import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field

from urllib3.exceptions import HTTPError

from sandbox.client import ApiError, Client, Json
from sandbox.reconciler import key_of, timestamp

BURST, REFILL_SECONDS = 25, 300  # a pod's first Events are all sent; after those, one in so many seconds
COMBINE_AT = 10  # different messages with one reason
COMBINED = "(combined from similar events): "


@dataclass
class _History:
    """Of one pod."""

    began: float = field(default_factory=time.monotonic)
    sent: int = 0
    messages: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))  # by reason
    events: dict[tuple[str, str], Json] = field(default_factory=dict)  # by reason and message


class EventRecorder:
    def __init__(self, api: Client) -> None:
        self._api = api
        self._histories: defaultdict[str, _History] = defaultdict(_History)

    def warn(self, pod: Json, reason: str, message: str, field_path: str | None = None) -> None:
        """A repeat raises the count of the first Event. One that cannot be sent is lost."""
        history = self._histories[pod["metadata"]["uid"]]
        messages = history.messages[reason]
        messages.add(message)
        key = reason, message
        if len(messages) >= COMBINE_AT:
            key, message = (reason, COMBINED), COMBINED + message
        event = history.events.setdefault(key, _event(pod, reason, field_path))
        event |= {"message": message, "count": event["count"] + 1, "lastTimestamp": timestamp()}
        if history.sent < BURST + (time.monotonic() - history.began) // REFILL_SECONDS:
            history.sent += 1
            with suppress(ApiError, HTTPError):
                self._api.apply(event)


def _event(pod: Json, reason: str, field_path: str | None) -> Json:
    namespace, name = key_of(pod)
    about = {"apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": name}
    return {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"namespace": namespace, "name": f"{name}.{time.time_ns():x}"},
        "involvedObject": about | {"uid": pod["metadata"]["uid"], "fieldPath": field_path},
        "type": "Warning",
        "reason": reason,
        "source": {"component": "kubelet", "host": pod["spec"]["nodeName"]},
        "reportingComponent": "kubelet",
        "reportingInstance": pod["spec"]["nodeName"],
        "firstTimestamp": timestamp(),
        "count": 0,
    }
