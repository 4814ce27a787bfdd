"""`doctor` passes a sound install, and names each fault with its fix."""

from base64 import b64encode
from datetime import UTC, datetime, timedelta

from admission.model import keys
from sandbox.builders import capacity_pool, manifest, queue_policy
from sandbox.standin_operator import StandInOperator
from sandbox.waiting import wait_for
from webhooks.serving.certificates import issue

LONG_AGO = "2020-01-01T00:00:00.000000Z"


def troubles(cli, code=1):
    """By check, all that was not ok."""
    found = {}
    for item in cli.json("doctor", code)["items"]:
        if item["verdict"] != "ok":
            assert item["fix"] or item["verdict"] == "skip"
            line = f"{item['verdict']} {item['message']}; {item['fix']}\n"
            found[item["check"]] = found.get(item["check"], "") + line
    return found


def operators_lease(renewed, seconds):
    spec = {"holderIdentity": "operator-0", "renewTime": renewed, "leaseDurationSeconds": seconds}
    return manifest("coordination.k8s.io/v1", "Lease", "mpi-operator", spec=spec)


def test_a_sound_install_and_then_faults_in_its_policies(box, tidegate, cli, cli_as):
    box.add_nodes(4)
    box.api.create(queue_policy())
    box.add_namespace("team", {keys.DEFAULT_QUEUE: "research"})
    box.api.apply(operators_lease(datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"), 3600))
    wait_for(lambda: box.api.get("queuepolicies", "research").get("status"))
    wait_for(lambda: not troubles(cli, None))
    assert cli("doctor").stdout.count("answered a dry-run") == 6
    assert not box.api.list("mpijobs") and not box.api.list("pods")

    limited = troubles(cli_as("one-namespace", "view"), 0)
    assert all(text.startswith("skip") for text in limited.values()) and "certificate" in limited

    box.api.delete("leases", "mpi-operator")
    box.add_namespace("team", {keys.DEFAULT_QUEUE: "typo"})
    box.api.create(queue_policy("lost", pool="nowhere"))
    box.api.create(queue_policy("held", guaranteed=0, stopPolicy="Hold"))
    box.api.create(capacity_pool("empty", {"no": "such"}))
    wait_for(lambda: box.api.get("capacitypools", "empty").get("status"))
    wait_for(lambda: all(queue.get("status") for queue in box.api.list("queuepolicies")))
    found = troubles(cli)
    assert "fail namespace team defaults to queue typo, which does not exist" in found["namespaces"]
    assert (
        "fail QueuePolicy lost (PoolNotFound): there is no CapacityPool nowhere; create" in found["policies"]
    )
    assert "fail CapacityPool empty (EmptyPool)" in found["policies"]
    assert "warn QueuePolicy held (Hold)" in found["policies"]


def test_nothing_runs_and_the_certificate_is_wrong(box, install, cli, monkeypatch):
    monkeypatch.setattr("tidegate.operations.doctor.policies.STATUS_SECONDS", 1)
    install.start_webhooks()
    install.stop_webhooks()
    install.stop_controllers()
    box.api.create(queue_policy())
    box.api.apply(operators_lease(LONG_AGO, 1))
    secret = box.api.get("secrets", "tidegate-webhooks-tls", keys.NAMESPACE)

    def store(data):
        box.api.patch("secrets", "tidegate-webhooks-tls", {"data": data}, keys.NAMESPACE)

    def store_new(issued):
        pair, _ = issue(["127.0.0.1"], issued)
        store({"tls.crt": b64encode(pair.chain_pem).decode(), "tls.key": b64encode(pair.key_pem).decode()})

    try:
        store_new(datetime.now(UTC) - timedelta(days=400))
        found = troubles(cli)
        store_new(datetime.now(UTC))
        assert "fail not signed by the caBundle" in troubles(cli)["certificate"]
    finally:
        store(secret["data"])
        box.api.delete("leases", "mpi-operator")
    assert "fail expired on" in found["certificate"]
    assert "fail /mpijobs does not answer" in found["webhooks"]
    assert "fail /pods does not answer" in found["webhooks"]
    assert "component=webhooks" in found["webhooks"] and "firewall" not in found["webhooks"]
    for line in ("queues", "jobs"):
        assert cli(line).stderr.startswith("Warning: no controller leads")
    assert "fail no controller leads" in found["leader"]
    assert "fail QueuePolicy research has a stale status" in found["policies"]
    if isinstance(box.operator, StandInOperator):  # The real one has a live Lease of its own.
        assert "operator-0 last renewed it" in found["mpi-operator"]


def test_following_the_advice_restores_a_lost_webhook_configuration_as_it_was(box, install, cli):
    url = f"https://127.0.0.1:{install.webhook_port}"
    install.stop_webhooks()
    try:
        install.apply("--image", "example.com/tidegate:7")
        box.api.delete("mutatingwebhookconfigurations", "tidegate")
        advice = troubles(cli)["certificate"]
        manifests = install.cli(*advice.partition("; run `tidegate ")[2].partition(" | ")[0].split()).stdout
        box.kubectl("apply", "--server-side", "-f", "-", stdin=manifests)
        pod = box.api.get("deployments", "tidegate-webhooks", keys.NAMESPACE)["spec"]["template"]["spec"]
        hooks = box.api.get("mutatingwebhookconfigurations", "tidegate")["webhooks"]
    finally:
        install.apply()
    assert pod["containers"][0]["image"] == "example.com/tidegate:7"
    assert hooks[0]["clientConfig"]["url"] == f"{url}/mpijobs"
