"""The real processes, killed, frozen, cut off and restarted."""

import pytest

from admission.model import keys
from sandbox.builders import foreign_pod, mpijob, queue_policy
from sandbox.client import ApiError

pytestmark = pytest.mark.slow


@pytest.fixture
def start(box, install, proxy):
    """Leaves the webhooks running, and returns a function that starts a controller with a short Lease."""
    install.stop_controllers()
    if not any(replica.running for replica in install.webhooks):
        install.start_webhooks()
    box.api.create(queue_policy(guaranteed=8))

    def start_controller(proxied=False, wait=True):
        kubeconfig = box.service_account_kubeconfig("tidegate-controller", keys.NAMESPACE)
        env = {"KUBECONFIG": str(proxy.kubeconfig(kubeconfig) if proxied else kubeconfig)}
        return install.start_controller(wait, env, ["--lease-seconds", "6"])

    return start_controller


def writes(proxy):
    return [call for call in proxy.calls if call.verb not in ("get", "list", "watch")]


def test_a_restart_with_a_slow_pod_list_admits_nothing_extra_and_keeps_the_order(box, proxy, start):
    box.add_nodes(4)
    box.api.create(foreign_pod("inference", node="node-0"))  # Only the pod list shows that this is taken.
    controller = start()
    a, b, c = (box.submit(mpijob(name, workers=2)) for name in "abc")
    a.wait_state("Admitted")
    controller.kill()

    proxy.inject("stall", "pods", "list")
    controller = start(proxied=True, wait=False)
    box.wait_for(lambda: len(proxy.seen("watch", "mpijobs")) >= 2)
    assert not controller.probe() and controller.probe("/healthz")
    assert {call.resource for call in writes(proxy)} <= {"leases"}

    proxy.heal()
    a.wait_running()
    assert (b.state, c.state) == ("Queued", "Queued")
    box.finish(a)
    b.wait_running()
    assert c.state == "Queued"


def test_a_frozen_leader_is_replaced_and_writes_nothing_when_it_thaws(box, proxy, start):
    box.add_nodes(2)
    old = start(proxied=True)
    box.wait_for(old.leads)
    new = start()
    assert not new.leads()

    old.freeze()
    a, b = box.submit(mpijob("a")), box.submit(mpijob("b"))  # These wait in the frozen one's sockets.
    a.wait_running()
    proxy.calls.clear()
    old.thaw()
    box.wait_for(lambda: old.probe() and proxy.seen("get", "leases"))
    assert not old.leads() and new.leads()
    assert b.state == "Queued"
    # A renewal from before the freeze may still be tried. It is refused, for its resourceVersion.
    assert {call.resource for call in writes(proxy)} <= {"leases"}

    new.kill()
    box.finish(a)
    b.wait_running()


def test_a_handover_and_an_api_server_restart_disturb_no_job(box, install, start):
    box.add_nodes(3)
    old = start()
    running, waiting = box.submit(mpijob("running")).wait_running(), box.submit(mpijob("waiting"))
    running.wait_reason("Running")
    waiting.wait_reason("InsufficientNodes")
    before = running.uids, running.get()["metadata"]["generation"], running.status

    new = start()
    assert old.stop() == 0
    holder = box.api.get("leases", "tidegate-controller", keys.NAMESPACE)["spec"].get("holderIdentity")
    assert holder is None or holder not in old.logs()  # Let go, so that nobody waits for it to run out.
    box.wait_for(new.leads)
    box.restart_api_server()
    box.add_nodes(1)
    waiting.wait_running()
    assert (running.uids, running.get()["metadata"]["generation"], running.status) == before


def test_nothing_is_admitted_from_a_stale_view(box, proxy, start):
    box.add_nodes(2)
    controller = start(proxied=True)
    taken, free = "node-0", "node-1"
    box.api.create(foreign_pod(taken, node=taken))
    for fault in (403, 410, 429, "stall"):
        box.wait_for(lambda: controller.leads() and controller.metric("tidegate_pool_free") == 8)
        proxy.inject(fault, "pods", "list", "watch")
        box.wait_for(lambda: not controller.probe())
        assert controller.probe("/healthz") and controller.metric("tidegate_view_fresh") == 0

        # Unseen, the other tenant moves to the node that the controller believes to be free.
        box.api.delete("pods", taken, grace=0)
        taken, free = free, taken
        box.api.create(foreign_pod(taken, node=taken))
        job = box.submit(mpijob(f"after-{fault}", workers=1))
        proxy.calls.clear()
        box.wait_for(lambda: len(proxy.seen("update", "leases")) >= 2)  # Its loop has been turning.
        assert job.state == "Queued"

        proxy.heal()
        assert job.wait_running().nodes == [free]
        job.delete()
        box.wait_for(lambda job=job: not job.pods())


def test_with_tidegate_down_only_writes_to_managed_jobs_fail(box, install, start):
    box.add_nodes(3)
    box.add_namespace("doomed")
    start()
    managed = box.submit(mpijob("managed", workers=1)).wait_running()
    box.submit(mpijob("inside", workers=1, namespace="doomed")).wait_running()
    install.stop_controllers()
    install.stop_webhooks()

    box.api.delete("namespaces", "doomed")
    with pytest.raises(ApiError, match="failed calling webhook"):
        box.submit(mpijob("new"))
    box.api.create(foreign_pod("plain", gpus=0))
    box.submit(mpijob("unmanaged", workers=1, queue=None)).wait_running()
    box.finish(managed)
    managed.wait(lambda: "Succeeded" in managed.conditions, "marked as succeeded")
    box.kubectl("delete", "mpijob", "managed", "--cascade=foreground", "--timeout=60s")
    box.wait_for(lambda: not box.api.find("namespaces", "doomed"))


def test_jobs_from_before_the_install_take_room_and_are_left_alone(box, install):
    install.stop_controllers()
    install.stop_webhooks()
    box.api.delete("mutatingwebhookconfigurations", "tidegate")
    box.add_nodes(3)
    try:
        box.wait_for(lambda: _accepts(box, mpijob("probe")))
        plain = box.submit(mpijob("plain", workers=1, queue=None)).wait_running()
        labelled = box.submit(mpijob("labelled", workers=1)).wait_running()
        invalid = box.submit(mpijob("invalid", workers=0, annotations={keys.MIN_NP: "many"}))
    finally:
        install.apply()
    earlier = (plain, labelled, invalid)
    before = [(job.uids, job.get()["spec"], job.state, job.status) for job in earlier]
    install.start()
    box.api.create(queue_policy())

    box.submit(mpijob("small", workers=1)).wait_running()
    new = box.submit(mpijob("new", workers=2))
    new.wait_reason("InsufficientNodes")
    assert [(job.uids, job.get()["spec"], job.state, job.status) for job in earlier] == before
    box.kubectl("delete", "mpijob", "plain", "labelled", "invalid", "--cascade=foreground", "--timeout=60s")
    new.wait_running()


def _accepts(box, job):
    try:
        return box.api.create(job, dryRun="All")
    except ApiError:
        return None
