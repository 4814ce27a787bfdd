"""A sandbox of its own, because Kueue's CRDs come and go in it."""

import pytest

from sandbox import Sandbox
from sandbox.install import Tidegate
from tests.support.kueue_peer import Kueue


@pytest.fixture(scope="module")
def shared_box():
    with Sandbox(audit=True) as box:
        yield box


@pytest.fixture(scope="module")
def shared_install(shared_box):
    return Tidegate(shared_box)


@pytest.fixture(scope="module")
def shared_kueue(shared_box):
    kueue = Kueue(shared_box)
    yield kueue
    kueue.stop()


@pytest.fixture
def no_kueue(tidegate, shared_kueue):
    shared_kueue.uninstall()
    return shared_kueue


@pytest.fixture
def kueue(tidegate, shared_kueue):
    shared_kueue.install()
    shared_kueue.sweep()
    return shared_kueue
