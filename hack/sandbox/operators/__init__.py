"""The operators of the other job kinds. Each is a stand-in, unless REAL_OPERATORS holds the real program."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from sandbox.operators import crds
from sandbox.operators.jobset import StandInJobSet
from sandbox.operators.trainer import StandInTrainer
from sandbox.operators.training import StandInTrainingOperator

if TYPE_CHECKING:
    from sandbox.box import Sandbox

STAND_INS = {"jobset": StandInJobSet, "training-operator": StandInTrainingOperator, "trainer": StandInTrainer}
ALL = tuple(STAND_INS)


def real_program(name: str) -> Path | None:
    directory = os.environ.get("REAL_OPERATORS")
    return path if directory and (path := Path(directory, name)).exists() else None


def install_crds(box: "Sandbox", name: str) -> None:
    """The training operator's MPIJob has the name of mpi-operator's, so a cluster has only the first."""
    has_mpijobs = "mpijobs" in box.api.resources()
    if program := real_program(name):
        for path in sorted(program.with_name(f"{name}-crds").glob("*.yaml")):
            if not (has_mpijobs and "mpijobs" in path.name):
                box.install_crds(path)
        return
    for crd in crds.OF_OPERATOR[name]:
        if (plural := crd["spec"]["names"]["plural"]) != "mpijobs" or not has_mpijobs:
            box.api.apply(crd)
            box.api.path(plural)


def start(box: "Sandbox", name: str) -> Callable[[], None]:
    """Returns what stops it."""
    if program := real_program(name):
        kubeconfig = box.control_plane.superuser_kubeconfig(name)
        process = box.workspace.spawn(name, [program], {"KUBECONFIG": str(kubeconfig)})
        process.wait_until(lambda: "Starting workers" in process.logs())
        return process.kill
    stand_in = STAND_INS[name](box.api)
    stand_in.start()
    return stand_in.stop
