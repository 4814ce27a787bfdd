"""The fault test proves little unless its observer can tell a stuck gang from one that has to wait."""

from sandbox import wait_for
from sandbox.builders import foreign_pod, mpijob
from tests.support.observer import Observer
from tests.support.steps import add_queue


def test_only_the_gang_that_idle_healthy_nodes_could_hold_is_reported(box, tidegate):
    observer = Observer(box.api, {"small": 8, "held": 64}, patience=0.5)
    add_queue(box, "small", guaranteed=1, limit=1)
    add_queue(box, "held", stopPolicy="Hold")
    box.add_node("busy")
    box.submit(observer.expect(mpijob("running", 1, queue="small"), 1)).wait_running()
    for node in ("idle", "silent", "cordoned", "rejecting"):
        box.add_node(node)
    box.kubelet.set_node_ready("silent", False)
    box.cordon("cordoned")
    box.kubelet.reject("rejecting")
    box.api.create(foreign_pod("rejected", node="rejecting"))
    wait_for(lambda: box.kubelet.rejected)
    for name, workers, queue in (("above-limit", 1, "small"), ("too-large", 2, "held"), ("fits", 1, "held")):
        box.submit(observer.expect(mpijob(name, workers, queue=queue), workers))

    with observer:
        wait_for(lambda: observer.violations)
    reported = {violation.partition(":")[0] for violation in observer.violations}
    assert reported == {"fits is stuck although ['idle'] could hold it"}
