"""The stand-in for a container runtime, where the other tests would only show a fault now and then."""

from contextlib import closing

from sandbox.horovod.container import Container, Network
from sandbox.horovod.image import Image


def test_a_container_that_is_slow_to_set_up_can_be_probed_as_soon_as_it_has_started(tmp_path):
    mounts = {f"/volumes/{index}": tmp_path for index in range(500)}
    with closing(Network()) as network:
        container = Container(Image(tmp_path), network, {}, tmp_path / "log")
        container.start(["sleep", "300"], "slow", "10.200.0.1", mounts)
        with closing(container):
            assert container.probe(["ls", "-d", "/volumes/499"], timeout=30) == (True, "/volumes/499\n")
