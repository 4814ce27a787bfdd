"""Tidegate in a sandbox: its own manifests, its Deployments' arguments and its service accounts."""

import itertools
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import urllib3
from prometheus_client.parser import text_string_to_metric_families

from admission.model import keys
from sandbox.box import Sandbox
from sandbox.builders import mpijob
from sandbox.client import ApiError, Client
from sandbox.kinds import batch_job
from sandbox.processes import Process
from sandbox.standin_service import StandInService

_http = urllib3.PoolManager(retries=False, timeout=2)


class Replica(Process):
    """What would be one pod of a Deployment."""

    plain = True  # started with the Deployment's arguments and nothing more

    def port(self, flag: str = "--metrics-listen") -> int:
        return int(self.argv[self.argv.index(flag) + 1].rpartition(":")[2])

    def probe(self, path: str = "/readyz") -> bool:
        try:
            return _http.request("GET", f"http://127.0.0.1:{self.port()}{path}").status == 200
        except urllib3.exceptions.HTTPError:
            return False

    def leads(self) -> bool:
        """Whether this controller is ready and holds the Lease."""
        try:
            return self.probe() and self.metric("tidegate_leader") == 1
        except urllib3.exceptions.HTTPError:
            return False

    def metrics_text(self) -> str:
        return _http.request("GET", f"http://127.0.0.1:{self.port()}/metrics", timeout=30).data.decode()

    def metric(self, name: str, **labels: str) -> float:
        """The sum of the samples with this full name and at least these labels."""
        families = text_string_to_metric_families(self.metrics_text())
        samples = (sample for family in families for sample in family.samples)
        return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())


class Tidegate:
    """Applies the manifests. `start()` then runs one replica of each Deployment.

    `executable` is the command that stands for the image's entry point, such as an installed `tidegate`.
    """

    def __init__(
        self,
        box: Sandbox,
        executable: Sequence[str | Path] = (sys.executable, "-m", "tidegate"),
        observe: bool = False,
    ):
        self.box = box
        self.executable = executable
        self.webhook_port = box.workspace.free_port()
        self.controllers: list[Replica] = []
        self.webhooks: list[Replica] = []
        self._service: StandInService | None = None
        self._serial = itertools.count()
        self.apply(observe=observe)

    @property
    def controller(self) -> Replica:
        """The newest replica."""
        return self.controllers[-1]

    def apply(self, *options: str, observe: bool = False) -> None:
        """Takes back the fields that an earlier test has edited. Of two `--webhook-url`, the last counts."""
        option = "--observe" if observe else f"--webhook-url=https://127.0.0.1:{self.webhook_port}"
        manifests = self.cli("manifests", option, *options).stdout
        self.box.kubectl("apply", "--server-side", "--force-conflicts", "-f", "-", stdin=manifests)
        for resource in ("queuepolicies", "capacitypools", "usagerecords"):
            self.box.api.path(resource)

    def cli(
        self, *args: str, kubeconfig: Path | None = None, check: bool = True
    ) -> subprocess.CompletedProcess[str]:
        """Run the `tidegate` command, by default as the administrator."""
        env = os.environ | {"KUBECONFIG": str(kubeconfig or self.box.kubeconfig)}
        done = subprocess.run(
            [*self.executable, *args], env=env, cwd=self.box.dir, capture_output=True, text=True, timeout=120
        )
        if check and done.returncode:
            raise RuntimeError(f"tidegate {' '.join(args)} exited with {done.returncode}:\n{done.stderr}")
        return done

    def start(self) -> "Tidegate":
        """Start whichever of the two is not running, and wait until both are ready."""
        if not any(replica.running for replica in self.controllers):
            self.start_controller(wait=False)
        if not any(replica.running for replica in self.webhooks):
            self.start_webhooks()
        controller = next(replica for replica in self.controllers if replica.running)
        controller.wait_until(controller.probe)
        return self

    def start_controller(
        self, wait: bool = True, env: Mapping[str, str] | None = None, args: Sequence[str] = ()
    ) -> Replica:
        """One more replica. `env` can point KUBECONFIG at something between it and the API server."""
        self.controllers.append(replica := self._spawn("controller", {}, args, env))
        if wait:
            replica.wait_until(replica.probe)
        return replica

    def start_webhooks(
        self, replicas: int = 1, args: Sequence[str] = (), env: Mapping[str, str] | None = None
    ) -> list[Replica]:
        """Replace the running ones. One is called directly; several share a stand-in Service."""
        self.stop_webhooks()
        ports = {"--listen": self.webhook_port} if replicas == 1 else {}
        self.webhooks = [self._spawn("webhooks", ports, args, env) for _ in range(replicas)]
        if replicas > 1:
            self._service = StandInService(
                self.webhook_port, lambda: [r.port("--listen") for r in self.webhooks if r.probe()]
            )
        for replica in self.webhooks:
            replica.wait_until(replica.probe)
        self.webhooks[0].wait_until(lambda: reviews_jobs(self.box.api), "reviewing jobs")
        return self.webhooks

    def stop_controllers(self) -> None:
        """Kill them all, and free the Lease so that the next one need not wait for it."""
        while self.controllers:
            self.controllers.pop().kill()
        if self.box.api.find("leases", "tidegate-controller", keys.NAMESPACE):
            free = {"spec": {"holderIdentity": None}}
            self.box.api.patch("leases", "tidegate-controller", free, keys.NAMESPACE)

    def stop_webhooks(self) -> None:
        if self._service:
            self._service.stop()
            self._service = None
        while self.webhooks:
            self.webhooks.pop().kill()

    def _spawn(
        self, role: str, ports: Mapping[str, int], extra: Sequence[str], env: Mapping[str, str] | None
    ) -> Replica:
        pod = self.box.api.get("deployments", f"tidegate-{role}", keys.NAMESPACE)["spec"]["template"]["spec"]
        args = pod["containers"][0]["args"]
        on_loopback = [
            f"127.0.0.1:{ports.get(flag) or self.box.workspace.free_port()}"
            if flag.endswith("listen")
            else word
            for flag, word in itertools.pairwise(["", *args])
        ]
        kubeconfig = self.box.service_account_kubeconfig(pod["serviceAccountName"], keys.NAMESPACE)
        replica = self.box.workspace.spawn_as(
            Replica,
            f"tidegate-{role}-{next(self._serial)}",
            [*self.executable, *on_loopback, *extra],
            {"KUBECONFIG": str(kubeconfig), **(env or {})},
        )
        replica.plain = not (extra or env)
        return replica


def start_web(box: Sandbox, kubeconfig: Path | None = None) -> tuple[Process, str]:
    """`tidegate web`, and its address."""
    port = box.workspace.free_port()
    argv = [sys.executable, "-m", "tidegate", "web", "--listen", f"127.0.0.1:{port}"]
    process = box.workspace.spawn_as(
        Process, f"tidegate-web-{port}", argv, {"KUBECONFIG": str(kubeconfig or box.kubeconfig)}
    )
    process.wait_until(lambda: "Serving" in process.logs())
    return process, f"http://127.0.0.1:{port}"


def reviews_jobs(api: Client) -> bool:
    """Whether the API server has loaded the webhook configuration and trusts the certificate."""
    try:
        probe = (
            mpijob("probe")
            if "mpijobs" in api.resources() and "v2beta1" in api.path("mpijobs")
            else batch_job("probe")
        )
        return keys.STATE in api.create(probe, dryRun="All")["metadata"]["labels"]
    except ApiError as error:
        if error.code < 500:
            raise
        return False
