import socket
import ssl
import threading
from base64 import b64decode, b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509

from admission.cluster.errors import ClusterError
from admission.model import keys
from sandbox.builders import mpijob
from webhooks.serving.certificates import LIFETIME, issue, read_bundle, write_bundle
from webhooks.serving.rotation import RENEW_BEFORE, SECRET, Rotation, Stored
from webhooks.serving.tls import ServedCertificate

CONFIGURATION = ("mutatingwebhookconfigurations", "tidegate")
EXPIRY = "tidegate_certificate_expiry_timestamp_seconds"


def bundles(box):
    return {b64decode(w["clientConfig"].get("caBundle", "")) for w in box.api.get(*CONFIGURATION)["webhooks"]}


def edit_clients(box, **fields):
    configuration = box.api.get(*CONFIGURATION)
    for webhook in configuration["webhooks"]:
        webhook["clientConfig"].update(fields)
    box.api.patch(*CONFIGURATION, {"webhooks": configuration["webhooks"]})


def stored(box):
    return Stored.parse(box.api.get("secrets", SECRET, keys.NAMESPACE))


def store(box, data):
    box.api.patch("secrets", SECRET, {"data": data}, keys.NAMESPACE)


def handshake(replica, bundle):
    """The certificate that a new connection gets, which the bundle must vouch for."""
    tls = ssl.create_default_context(cadata=bundle.decode())
    plain = socket.create_connection(("127.0.0.1", replica.port("--listen")), timeout=30)
    with tls.wrap_socket(plain, server_hostname="127.0.0.1") as connection:
        return x509.load_der_x509_certificate(connection.getpeercert(binary_form=True))


@contextmanager
def traffic(box):
    """Reviews from the API server, two at a time, until the block ends. None may fail."""
    done = threading.Event()

    def submit():
        for count in range(5000):
            assert keys.STATE in box.api.create(mpijob("load"), dryRun="All")["metadata"]["labels"]
            if done.wait(0.01):
                return count

    with ThreadPoolExecutor() as pool:
        loops = [pool.submit(submit) for _ in range(2)]
        try:
            yield
        finally:
            done.set()
    assert all(loop.result() for loop in loops)


@pytest.mark.slow
def test_two_replicas_rotate_and_restart_under_traffic_with_no_failed_call(box, install):
    install.stop_webhooks()
    due = datetime.now(UTC) + timedelta(seconds=5)
    old, authority = issue(["127.0.0.1"], due + RENEW_BEFORE - LIFETIME)
    store(box, Stored(old, [authority]).data())
    # Replicas that start after it is due would otherwise keep an earlier test's authority too.
    edit_clients(box, caBundle=b64encode(write_bundle([authority])).decode())
    replicas = install.start_webhooks(replicas=2)

    def both_serve_a_new_one():
        [bundle] = bundles(box)
        return old.certificate not in [handshake(replica, bundle) for replica in replicas]

    with traffic(box):
        box.wait_for(both_serve_a_new_one)
        for replica in replicas:
            assert replica.stop() == 0
            replica.start()
            replica.wait_until(replica.probe)

    new = stored(box)
    assert new.authorities[1:] == [authority]
    assert {replica.metric(EXPIRY) for replica in replicas} == {new.pair.expires.timestamp()}
    logs = "".join(replica.logs() for replica in replicas)
    assert logs.count("issued a certificate") == 1
    assert '"level": "error"' not in logs


def test_certificate_files_are_served_and_reloaded(box, install, tmp_path):
    now = datetime.now(UTC)
    (first, one), (second, other) = issue(["127.0.0.1"], now), issue(["127.0.0.1"], now)
    bundle = write_bundle([one, other])
    install.stop_webhooks()
    store(box, None)
    edit_clients(box, caBundle=b64encode(bundle).decode())
    (tmp_path / "tls.crt").write_bytes(first.chain_pem)
    (tmp_path / "tls.key").write_bytes(first.key_pem)
    [replica] = install.start_webhooks(args=["--cert-dir", str(tmp_path)])

    (tmp_path / "tls.crt").write_bytes(second.chain_pem)
    box.wait_for(lambda: "the key is not the certificate's" in replica.logs())
    assert handshake(replica, bundle) == first.certificate
    (tmp_path / "tls.key").write_bytes(second.key_pem)
    box.wait_for(lambda: handshake(replica, bundle) == second.certificate)
    assert (stored(box), bundles(box)) == (None, {bundle})


@pytest.fixture
def replica(box, install, api):
    """Makes the certificate-keeping part of a replica, so that a test can choose the order of events."""
    install.stop_webhooks()
    store(box, None)
    edit_clients(box, caBundle=None)
    webhooks = box.api.get(*CONFIGURATION)["webhooks"]

    def make():
        served = ServedCertificate()
        served.refresh = Rotation(api, served).refresh
        return served

    yield make
    box.api.patch(*CONFIGURATION, {"webhooks": webhooks})


async def test_replicas_that_race_for_an_empty_secret_share_one_certificate(
    box, replica, proxy, background, until
):
    replicas = [replica() for _ in range(3)]
    proxy.inject("stall", "secrets", "update")
    refreshes = [background(each.refresh()) for each in replicas]
    await until(lambda: len(proxy.seen("update", "secrets")) == 3)
    proxy.heal()
    for refresh in refreshes:
        await refresh
    assert {each.pair for each in replicas} == {stored(box).pair}
    assert bundles(box) == {write_bundle(stored(box).authorities)}


async def test_a_lost_bundle_makes_a_replica_unready_until_it_is_repaired(box, replica, proxy):
    served = replica()
    await served.refresh()
    pair, before = served.pair, bundles(box)
    edit_clients(box, caBundle=None)
    proxy.inject(403, CONFIGURATION[0], "patch", times=1)
    with pytest.raises(ClusterError):
        await served.refresh()
    assert "caBundle" in served.problem()
    await served.refresh()
    assert (served.problem(), served.pair, bundles(box)) == (None, pair, before)

    proxy.calls.clear()
    await served.refresh()
    assert [call.verb for call in proxy.calls] == ["get"]


@pytest.mark.parametrize("data", [None, {"tls.crt": "anVuaw=="}])
async def test_a_spoilt_secret_is_refilled_while_the_old_certificate_still_works(box, replica, data):
    served = replica()
    await served.refresh()
    old = served.pair
    store(box, data)
    edit_clients(box, caBundle=None)
    await served.refresh()
    [bundle] = bundles(box)
    assert stored(box).pair != old
    assert old.signer(read_bundle(bundle)) and stored(box).pair.signer(read_bundle(bundle))


async def test_the_certificate_follows_the_address(box, replica):
    served = replica()
    await served.refresh()
    # No call goes to this Service: the address is put back before any job is written.
    edit_clients(box, url=None, service={"namespace": keys.NAMESPACE, "name": "tidegate-webhooks"})
    await served.refresh()
    assert served.pair.covers(["tidegate-webhooks.tidegate-system.svc"])
    assert not served.pair.covers(["127.0.0.1"])


async def test_earlier_authorities_are_dropped_after_the_overlap(box, replica):
    issued = datetime.now(UTC) - timedelta(hours=2)
    (pair, authority), (_, earlier) = issue(["127.0.0.1"], issued), issue(["127.0.0.1"], issued)
    store(box, Stored(pair, [authority, earlier]).data())
    await replica().refresh()
    assert bundles(box) == {write_bundle([authority])}
