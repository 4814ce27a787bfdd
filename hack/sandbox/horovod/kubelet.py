"""A stand-in kubelet that runs pods: their real commands, volumes, exec probes and preStop hooks.

It runs a pod's first container, once, in the one image that there is. Pods of any other image are only
reported, as by the plain stand-in.
"""

import ipaddress
import itertools
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

from sandbox.client import Client, Json
from sandbox.horovod import volumes
from sandbox.horovod.container import Container, Network
from sandbox.horovod.image import Image
from sandbox.horovod.probes import Prober
from sandbox.reconciler import Key, key_of
from sandbox.standin_kubelet import SHORTEST_GRACE, StandInKubelet, is_ready

IMAGE = "horovod:0.28.1"
FIRST_POD_IP = ipaddress.ip_address("10.200.0.1")
TICK = 0.05


class RunningPod(threading.Thread):
    """The life of one pod's container. `changed` is called when `ready` or `exit_code` has changed."""

    def __init__(
        self,
        pod: Json,
        container: Container,
        start: Callable[[], None],
        changed: Callable[[], None],
        probe_failed: Callable[[str, str], None],
    ):
        super().__init__(daemon=True)
        self.pod = pod
        self.container = container
        self.started = threading.Event()
        self.exit_code: int | None = None
        self.deadline: float | None = None  # set it, and the container is stopped by then
        self._start_container = start
        self._changed = changed
        self._spec = pod["spec"]["containers"][0]
        self._prober = Prober(self._spec, container, changed, probe_failed)
        self._abandoned = False

    @property
    def ready(self) -> bool:
        return self._prober.ready

    def kill(self) -> None:
        self._abandoned = True
        self.join()

    def run(self) -> None:
        try:
            self._start_container()
        finally:
            self.started.set()
        self._prober.start()
        self._wait(lambda: self.deadline is not None)
        if self.deadline is not None:
            self._shut_down(self.deadline)
        self.container.close()
        self._prober.stop()
        self.exit_code = self.container.exit_code
        self._changed()

    def _shut_down(self, deadline: float) -> None:
        if hook := self._spec.get("lifecycle", {}).get("preStop"):
            process = self.container.exec(hook["exec"]["command"])
            threading.Thread(target=process.wait, daemon=True).start()
            self._wait(lambda: process.returncode is not None or time.monotonic() >= deadline)
        self.container.signal(signal.SIGTERM)
        kill_at = max(deadline, time.monotonic() + SHORTEST_GRACE)
        self._wait(lambda: time.monotonic() >= kill_at)

    def _wait(self, done: Callable[[], bool]) -> None:
        while not (done() or self._abandoned) and self.container.exit_code is None:
            time.sleep(TICK)


class ProcessKubelet(StandInKubelet):
    def __init__(self, api: Client) -> None:
        super().__init__(api)
        self._directory = tempfile.TemporaryDirectory(prefix="tidegate-pods-")
        self.image = Image(Path(self._directory.name))
        self.network = Network()
        self.history: list[RunningPod] = []
        self._running: dict[Key, RunningPod] = {}
        self._ips = (str(FIRST_POD_IP + serial) for serial in itertools.count())

    def logs(self, pod: Json) -> str:
        log = self._directory_of(pod) / "log"
        return log.read_text(errors="replace") if log.exists() else ""

    def exec(self, pod: Json, *argv: str) -> None:
        """Like `kubectl exec`; the output goes to the pod's log."""
        if code := self._running[key_of(pod)].container.exec(argv).wait():
            raise subprocess.CalledProcessError(code, argv)

    def lose_node(self, name: str) -> None:
        """Its pods fall silent first, as when the power fails."""
        with self._busy:
            for pod in self._pods_on(name):
                if running := self._running.get(key_of(pod)):
                    self.network.unplug(running.container.pid)
                    self.forget(key_of(pod))
            super().lose_node(name)

    def run(self, pod: Json) -> None:
        if pod["spec"]["containers"][0]["image"] != IMAGE:
            super().run(pod)
            return
        running = self._running_as(pod) or self._launch(pod)
        volumes.refresh_downward_volumes(pod, self._directory_of(pod))
        if running.exit_code is None:
            self.report_running(pod, running.ready)
        else:
            self.report_exit(pod, running.exit_code)

    def terminate(self, pod: Json) -> None:
        running = self._running_as(pod)
        if running is None:
            super().terminate(pod)
        elif running.exit_code is None:
            running.deadline = self.deadline(pod)
            if is_ready(pod) != running.ready:
                self.report_running(pod, running.ready)
        else:
            self.report_exit(pod, running.exit_code)

    def forget(self, key: Key) -> None:
        if running := self._running.pop(key, None):
            running.kill()

    def pod_ip(self, pod: Json) -> str:
        uid = pod["metadata"]["uid"]
        if uid not in self._addresses:
            self._addresses[uid] = next(self._ips)
        return self._addresses[uid]

    def stop(self) -> None:
        super().stop()
        for key in list(self._running):
            self.forget(key)
        self.network.close()
        self._directory.cleanup()

    def _running_as(self, pod: Json) -> RunningPod | None:
        running = self._running.get(key_of(pod))
        if running and running.pod["metadata"]["uid"] != pod["metadata"]["uid"]:
            self.forget(key_of(pod))
        return self._running.get(key_of(pod))

    def _launch(self, pod: Json) -> RunningPod:
        address, directory = self.pod_ip(pod), self._directory_of(pod)
        directory.mkdir(exist_ok=True)
        mounts = volumes.mount_volumes(self.api, pod, directory)
        mounts["/etc/hosts"] = directory / "hosts"
        mounts["/etc/hosts"].write_text(f"127.0.0.1 localhost\n{address} {pod['metadata']['name']}\n")
        env = volumes.environment(pod | {"status": {"podIP": address}})
        spec = pod["spec"]["containers"][0]
        argv = [volumes.expand(word, env) for word in (*spec.get("command", ()), *spec.get("args", ()))]
        container = Container(self.image, self.network, env, directory / "log")
        running = self._running[key_of(pod)] = RunningPod(
            pod,
            container,
            start=lambda: container.start(argv, pod["metadata"]["name"], address, mounts),
            changed=lambda: self.enqueue(key_of(pod)),
            probe_failed=lambda kind, output: self.report_failed_probe(pod, output, kind),
        )
        self.history.append(running)
        running.start()
        running.started.wait()
        return running

    def _directory_of(self, pod: Json) -> Path:
        return Path(self._directory.name, pod["metadata"]["uid"])
