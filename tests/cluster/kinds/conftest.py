"""Sandboxes with every operator. The two kinds of MPIJob cannot share a cluster, so there are two."""

from contextlib import ExitStack
from functools import cache

import pytest

from sandbox import Sandbox, operators
from sandbox.install import Tidegate


@pytest.fixture(scope="session")
def installs():
    with ExitStack() as stack:

        @cache
        def install(with_mpi_operator):
            box = Sandbox(audit=True, mpijob_crd=with_mpi_operator, other_operators=operators.ALL)
            return Tidegate(stack.enter_context(box))

        yield install


@pytest.fixture
def kind():
    return None


@pytest.fixture
def shared_install(installs, kind):
    return installs(kind is None or kind.name != "MPIJobV1")


@pytest.fixture
def shared_box(shared_install):
    return shared_install.box
