"""A container's exec probes, run as often and counted as a kubelet runs and counts them."""

import threading
import time
from collections.abc import Callable, Iterator

from sandbox.client import Json
from sandbox.horovod.container import Container


class Prober(threading.Thread):
    """Waits for the startup probe to pass, then runs the readiness probe until `stop`.

    No probe kills the container. `failed` is given each failed probe's kind and output.
    """

    def __init__(
        self,
        spec: Json,
        container: Container,
        changed: Callable[[], None],
        failed: Callable[[str, str], None],
    ) -> None:
        super().__init__(daemon=True)
        self.ready = False
        self._spec = spec
        self._container = container
        self._changed = changed
        self._failed = failed
        self._born = time.monotonic()
        self._stopping = threading.Event()

    def stop(self) -> None:
        self._stopping.set()
        self.join()

    def run(self) -> None:
        if (startup := self._spec.get("startupProbe")) and not any(self._results("Startup", startup)):
            return
        if not (probe := self._spec.get("readinessProbe")):
            self._set_ready(True)
            return
        against = 0  # results in a row that disagree with `ready`
        for passed in self._results("Readiness", probe):
            against = 0 if passed == self.ready else against + 1
            if against >= probe["successThreshold" if passed else "failureThreshold"]:
                against = 0
                self._set_ready(passed)

    def _set_ready(self, ready: bool) -> None:
        self.ready = ready
        self._changed()

    def _results(self, kind: str, probe: Json) -> Iterator[bool]:
        due = self._born + probe.get("initialDelaySeconds", 0)
        while not self._stopping.wait(due - time.monotonic()):
            due = time.monotonic() + probe["periodSeconds"]
            passed, output = self._container.probe(probe["exec"]["command"], probe["timeoutSeconds"])
            if self._container.exit_code is not None:
                return
            if not passed:
                self._failed(kind, output)
            yield passed
