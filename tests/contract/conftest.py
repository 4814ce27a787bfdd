"""What Tidegate counts on from a kubelet. The same tests run on the stand-ins and on real kubelets.

`hack/test` takes the plain stand-in, `hack/test horovod` the one that runs processes (PROCESS_KUBELET=1),
and `hack/test nodes` real ones (REAL_NODES=1).
"""

import os
from contextlib import ExitStack

import pytest

from sandbox import Sandbox
from sandbox.horovod.kubelet import ProcessKubelet
from sandbox.standin_kubelet import StandInKubelet
from tests.support.kubelets import Real, Reporting, Running

REAL, PROCESSES = os.environ.get("REAL_NODES"), os.environ.get("PROCESS_KUBELET")
collect_ignore = [] if REAL or PROCESSES else ["test_hooks_and_probes.py"]


@pytest.fixture(scope="module")
def bare_box():
    kubelet = ProcessKubelet if PROCESSES else StandInKubelet
    with Sandbox(kubelet=kubelet, scheduler=False, controller_manager=False, mpijob_crd=False) as box:
        yield box


@pytest.fixture
def standin_box(bare_box):
    bare_box.add_nodes(2)
    yield bare_box
    bare_box.kubelet.reset()
    for resource in ("pods", "nodes", "events"):
        for each in bare_box.api.list(resource):
            bare_box.api.delete(resource, each["metadata"]["name"], grace=0)


@pytest.fixture
def cluster(request):
    box = request.getfixturevalue("real_box" if REAL else "standin_box")
    with ExitStack() as cleanups:
        cluster = Real(box, cleanups) if REAL else Running(box) if PROCESSES else Reporting(box)
        cluster.start()
        cleanups.callback(cluster.stop)
        yield cluster
