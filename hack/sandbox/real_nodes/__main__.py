"""Runs a command where it can start a `RealNodeSandbox`, or says why this machine cannot.

PYTHONPATH=hack python -m sandbox.real_nodes COMMAND...
"""

import sys

from sandbox import binaries
from sandbox.horovod.build import horovod_prefix
from sandbox.real_nodes import images, isolation, releases, tools


def fetch() -> None:
    """Nothing can be fetched from inside."""
    binaries.kubernetes("kubelet")
    binaries.coredns()
    binaries.helm()
    tools.directory()
    images.trainer()
    for release in filter(None, [releases.Release(), releases.earlier()]):
        release.wheels()
    horovod_prefix()


if __name__ == "__main__":
    if reason := isolation.obstacle():
        print(f"Skipped: {reason}. See docs/real-nodes.md.")
        sys.exit(0)
    fetch()
    sys.exit(isolation.run(sys.argv[1:]))
