"""The sandbox as its users see it: a cluster that exists for the length of a `with` block."""

import itertools
import os
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

import orjson

from admission.model import keys
from sandbox import binaries, nodes, operators
from sandbox.client import ApiError, Client, Json
from sandbox.control_plane import ControlPlane
from sandbox.jobs import Job, OtherJob, PodGroup
from sandbox.processes import Process, Workspace
from sandbox.real_operator import require_private_network, start_real_operator
from sandbox.standin_kubelet import StandInKubelet
from sandbox.standin_operator import StandInOperator
from sandbox.waiting import wait_for

MPIJOB_CRD = os.environ.get("MPIJOB_CRD") or Path(__file__).with_name("mpijob-crd.yaml")
REAL_OPERATOR = os.environ.get("MPI_OPERATOR_BIN")


class Sandbox:
    """etcd and the API server always run. Each other part can be left out.

    `kubelet` is a class or factory that takes the client, or None. With `audit`, `writes()` works.
    `other_operators` names any of `sandbox.operators.ALL`.
    """

    wait_for = staticmethod(wait_for)
    control_plane_class = ControlPlane

    def __init__(
        self,
        *,
        scheduler: bool = True,
        controller_manager: bool = True,
        kubelet: Callable[[Client], StandInKubelet] | None = StandInKubelet,
        operator: bool = True,
        mpijob_crd: bool = True,
        other_operators: Sequence[str] = (),
        audit: bool = False,
    ) -> None:
        if operator and REAL_OPERATOR:
            require_private_network()
        self.operator: StandInOperator | Process
        with ExitStack() as stack:
            self.workspace = Workspace()
            stack.callback(self.workspace.close)
            self.dir = self.workspace.dir
            self.control_plane = self.control_plane_class(self.workspace, audit)
            self.api = self.control_plane.api
            self.kubeconfig = self.control_plane.kubeconfig
            if scheduler:
                self.scheduler = self.control_plane.start_scheduler()
            if mpijob_crd:  # before the garbage collector, which looks for new kinds only twice a minute
                self.install_crds(MPIJOB_CRD)
            for name in other_operators:
                operators.install_crds(self, name)
            if controller_manager:
                self.control_plane.start_controller_manager()
            self.add_namespace("default")
            if kubelet:
                self.kubelet = kubelet(self.api)
                self.kubelet.start()
                stack.callback(self.kubelet.stop)
            if operator and mpijob_crd:
                self._start_mpi_operator(stack)
            for name in other_operators:
                stack.callback(operators.start(self, name))
            self._stack = stack.pop_all()

    def _start_mpi_operator(self, stack: ExitStack) -> None:
        if REAL_OPERATOR:
            program = Path(REAL_OPERATOR).resolve()
            self.operator = start_real_operator(program, self.workspace, self.control_plane)
        else:
            self.operator = StandInOperator(self.api)
            self.operator.start()
            stack.callback(self.operator.stop)

    def add_mpi_operator(self) -> None:
        self.install_crds(MPIJOB_CRD)
        self._start_mpi_operator(self._stack)

    def add_operator(self, name: str) -> None:
        """With its CRDs. The garbage collector may take half a minute to notice those."""
        operators.install_crds(self, name)
        self._stack.callback(operators.start(self, name))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def kubectl(
        self, *args: str | Path, stdin: str | None = None, kubeconfig: Path | None = None, check: bool = True
    ) -> subprocess.CompletedProcess[str]:
        argv = [binaries.kubernetes("kubectl"), f"--cache-dir={self.dir / 'kubectl'}", *args]
        env = os.environ | {"KUBECONFIG": str(kubeconfig or self.kubeconfig)}
        done = subprocess.run(argv, input=stdin or "", env=env, capture_output=True, text=True, timeout=120)
        if check and done.returncode:
            raise RuntimeError(f"kubectl {' '.join(map(str, args))} failed:\n{done.stderr}")
        return done

    def install_crds(self, path: str | Path) -> None:
        """From a file or a directory. Returns when they are served."""
        for name in self.kubectl("apply", "--server-side", "-o", "name", "-f", path).stdout.split():
            self.api.path(name.partition("/")[2].partition(".")[0])

    def add_node(
        self,
        name: str,
        gpus: int = 8,
        *,
        labels: Mapping[str, str] | None = None,
        resources: Mapping[str, str | int] | None = None,
        taints: Sequence[Json] = (),
    ) -> Json:
        return self.api.create(nodes.node(name, gpus, labels=labels, resources=resources, taints=taints))

    def add_nodes(self, count: int, gpus: int = 8) -> None:
        """This many more, named node-0, node-1 and so on."""
        taken = {node["metadata"]["name"] for node in self.api.list("nodes")}
        names = (name for index in itertools.count() if (name := f"node-{index}") not in taken)
        for name in itertools.islice(names, count):
            self.add_node(name, gpus)

    def cordon(self, node: str, cordoned: bool = True) -> None:
        self.api.patch("nodes", node, {"spec": {"unschedulable": cordoned}})

    def submit(self, job: Json | list[Json]) -> Job:
        """A job of any kind, or the pods of a pod group."""
        if isinstance(job, list):
            for pod in job:
                metadata = self.api.create(pod)["metadata"]
            return PodGroup(self.api, metadata["labels"][keys.POD_GROUP], metadata["namespace"])
        stored = self.api.create(job)
        if stored["apiVersion"] != "kubeflow.org/v2beta1":
            return OtherJob(self.api, stored)
        return Job(self.api, *(stored["metadata"][field] for field in ("name", "namespace", "uid")))

    def finish(self, job: Job, exit_code: int = 0) -> None:
        """Its launcher exits, once it runs. Without a launcher, all its ready workers do."""
        has_launcher = job.kind == "MPIJob"
        for pod in [job.wait(lambda: job.launcher, "running")] if has_launcher else job.ready_workers:
            with suppress(ApiError):  # The first one's exit may have ended the job.
                self.kubelet.finish(pod["metadata"]["name"], job.namespace, exit_code)

    def add_namespace(self, name: str, labels: Mapping[str, str] | None = None) -> None:
        """Make it ready for pods, with exactly these labels, whether or not it exists."""
        self.api.apply(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}
        )
        account = {"name": "default", "namespace": name}
        self.api.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": account})

    def user_kubeconfig(self, name: str, groups: Sequence[str] = ()) -> Path:
        """For a person, who has no rights until a binding gives them some."""
        return self.control_plane.user_kubeconfig(name, groups)

    def service_account_kubeconfig(self, name: str, namespace: str) -> Path:
        return self.control_plane.service_account_kubeconfig(name, namespace)

    def restart_api_server(self) -> None:
        self.control_plane.restart_api_server()

    def writes(self, user: str | None = None) -> list[Json]:
        """The audit record of every write request so far, or of one user's."""
        *lines, _unfinished = self.control_plane.audit_log.read_bytes().split(b"\n")
        return [event for event in map(orjson.loads, lines) if user in (None, event["user"].get("username"))]
