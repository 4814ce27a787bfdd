"""The real mpi-operator, in the stand-in's place when MPI_OPERATOR_BIN names it."""

from pathlib import Path
from weakref import WeakSet

from sandbox.client import Client
from sandbox.control_plane import QPS, ControlPlane
from sandbox.processes import Process, Workspace


class RealOperator(Process):
    """It is frozen by ending it, and thawed by starting it again, so it sees all changes together.

    SIGSTOP would not do. It doubles a job's retry delay with each event until a sync succeeds, so the backlog
    of events, followed by one conflict, can make it ignore that job for up to 1000 s.
    """

    api: Client

    def freeze(self) -> None:
        self.kill()

    def thaw(self) -> None:
        if not self.running:
            self.api.delete("leases", "mpi-operator", "kube-system")  # or it would wait for that to run out
            since = self.log.stat().st_size
            self.start()
            self.wait_until(lambda: "Started workers" in self.logs(since))


_STARTED: WeakSet[RealOperator] = WeakSet()


def require_private_network() -> None:
    from sandbox.private_network import is_private  # also a program, which the package must not preload

    if not is_private():
        raise RuntimeError(
            "MPI_OPERATOR_BIN is set, and mpi-operator listens on port 8080 of every interface. "
            "Use hack/test, or put `python -m sandbox.private_network` before your command."
        )


def start_real_operator(program: Path, workspace: Workspace, control_plane: ControlPlane) -> Process:
    """Its port is fixed, so any other sandbox's is frozen. `reset` thaws that one again."""
    for other in _STARTED:
        other.freeze()
    limits = ("kube-api-qps", "kube-api-burst", "controller-queue-rate-limit", "controller-queue-burst")
    argv: list[str | Path] = [
        program,
        "--lock-namespace=kube-system",
        *(f"--{flag}={QPS}" for flag in limits),
    ]
    env = {"KUBECONFIG": str(control_plane.superuser_kubeconfig("mpi-operator"))}
    process = workspace.spawn_as(RealOperator, "mpi-operator", argv, env)
    process.api = control_plane.api
    _STARTED.add(process)
    process.wait_until(lambda: "Started workers" in process.logs())
    return process
