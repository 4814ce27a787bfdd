"""The real torchrun under its supervisor, with a process for each pod. `hack/test torchrun` runs these."""

import pytest

from sandbox import private_network
from tests.support.supervisors import Supervisors


@pytest.fixture
def job(tmp_path):
    if not private_network.is_private():
        pytest.skip("torchrun listens on every interface; run `hack/test torchrun`")
    job = Supervisors(tmp_path)
    yield job
    for pod in job.pods:
        pod.kill()
        print(f"--- {pod.ip}\n{pod.log}")
