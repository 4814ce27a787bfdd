"""Fixtures that several folders use. Builders are in `sandbox.builders` and `tests.support`."""

import pytest

from sandbox.real_nodes import RealNodeSandbox

CLUSTER = pytest.StashKey()


@pytest.fixture
def real_box(pytestconfig):
    """One cluster of three real nodes for the whole run, emptied before each test."""
    if CLUSTER not in pytestconfig.stash:
        pytestconfig.stash[CLUSTER] = box = RealNodeSandbox()
        pytestconfig.add_cleanup(box.__exit__)
    box = pytestconfig.stash[CLUSTER]
    box.reset()
    yield box
    for kind in ("nodes", "pods", "events"):  # a failure shows these
        print(box.kubectl("get", kind, "--all-namespaces", "--output=wide", check=False).stdout)
