"""What the pod webhook adds to an elastic job's pods, and what it keeps of the user's own."""

import copy
import json

import pytest

from admission.model import keys
from admission.model.jobs import PodTerms
from admission.runtimes.horovod.equip import equip_launcher, equip_worker
from tests.support.pod_files import pod_files

START = ["/bin/sh", "/opt/tidegate/start.sh"]
HOOKED = ["/bin/sh", "/opt/tidegate/hooked.sh"]
ELASTIC = ["horovodrun", "-np", "1", "--min-np", "1", "python", "train.py"]
HTTP = {"httpGet": {"port": "web", "path": "/quit"}}
PORTS = [{"name": "web", "containerPort": 8000}]
TERMS, EVERYTHING = PodTerms(300), PodTerms(300, notice=True, signal=10, reports=True)


def pod(**container):
    return {
        "metadata": {},
        "spec": {"containers": [{"name": "main", **copy.deepcopy(container)}, {"name": "other"}]},
    }


def launcher(**container):
    equip_launcher(made := pod(**container), TERMS)
    return made["spec"]["containers"][0]


def worker(**container):
    equip_worker(made := pod(**container), PodTerms(300))
    return made["spec"]["containers"][0]


def values(container, name):
    return [entry.get("value") for entry in container["env"] if entry["name"] == name]


@pytest.mark.parametrize("equip", [equip_launcher, equip_worker])
def test_equipping_twice_changes_nothing_and_other_containers_are_left_alone(equip):
    equip(once := pod(command=ELASTIC), EVERYTHING)
    equip(twice := copy.deepcopy(once), EVERYTHING)
    assert twice == once
    assert once["spec"]["containers"][1] == {"name": "other"}


def test_every_pod_file_is_shipped():
    equip_launcher(first := pod(command=ELASTIC, ports=PORTS, readinessProbe=HTTP), EVERYTHING)
    equip_worker(second := pod(), EVERYTHING)
    shipped = {i["path"] for p in (first, second) for i in p["spec"]["volumes"][0]["downwardAPI"]["items"]}
    assert shipped - {"uid", "hosts", "signal"} == pod_files("horovod").keys() - {"begin.sh", "bin/ssh"}


def test_the_command_is_prefixed_or_else_args_that_name_a_program():
    assert launcher(command=["/start.sh"], args=["x"])["command"] == [*START, "/start.sh"]
    alone = launcher(args=ELASTIC)
    assert alone["args"] == [*START, *ELASTIC] and "command" not in alone


@pytest.mark.parametrize(
    "args", [None, ["-np", "2"], ["train.py"], ["-c", "horovodrun"], ["horovodrun -np 2 x"]]
)
def test_an_entrypoint_keeps_its_arguments_and_gets_pythonpath(args):
    container = launcher(args=args)
    assert container["args"] == args
    assert values(container, "PYTHONPATH") == ["/opt/tidegate"]


def test_the_users_pythonpath_is_kept_behind_the_hook():
    assert values(launcher(env=[{"name": "PYTHONPATH", "value": "/app"}]), "PYTHONPATH") == [
        "/opt/tidegate:/app"
    ]
    referred = launcher(env=[{"name": "PYTHONPATH", "valueFrom": {"configMapKeyRef": {}}}])
    assert values(referred, "PYTHONPATH") == [None, "/opt/tidegate:$(PYTHONPATH)"]


def test_only_a_lone_static_call_is_made_elastic():
    assert values(launcher(command=["horovodrun", "-np", "2", "x"]), "TIDEGATE_MAKE_ELASTIC")
    two = "horovodrun -np 1 prepare; horovodrun -np 2 --min-np 2 train"
    assert not values(launcher(command=["sh", "-c", two]), "TIDEGATE_MAKE_ELASTIC")


def test_the_users_readiness_probe_runs_after_the_hooks():
    own = {"exec": {"command": ["check", "it"]}, "periodSeconds": 7}
    probe = launcher(command=ELASTIC, readinessProbe=own)["readinessProbe"]
    assert probe == {"exec": {"command": [*HOOKED, "check", "it"]}, "periodSeconds": 7}


def test_a_grpc_readiness_probe_stays_and_the_hook_is_checked_at_startup():
    container = launcher(command=ELASTIC, readinessProbe={"grpc": {"port": 1}})
    assert container["readinessProbe"] == {"grpc": {"port": 1}}
    assert container["startupProbe"]["exec"]["command"] == HOOKED


@pytest.mark.parametrize(
    ("own", "after"),
    [
        (None, []),
        ({"exec": {"command": ["sh", "-c", "a; b"]}}, ["sh", "-c", "a; b"]),
        ({"sleep": {"seconds": 5}}, ["sleep", "5"]),
        (
            HTTP,
            ["/bin/sh", "/opt/tidegate/request.sh", json.dumps({"httpGet": {"port": 8000, "path": "/quit"}})],
        ),
    ],
)
def test_the_users_prestop_hook_runs_after_the_drain(own, after):
    lifecycle = worker(ports=PORTS, lifecycle={"preStop": own, "postStart": copy.deepcopy(HTTP)})["lifecycle"]
    drain = ["/bin/sh", "/opt/tidegate/drain.sh", "300", "330"]
    assert lifecycle == {"preStop": {"exec": {"command": drain + after}}, "postStart": HTTP}


@pytest.mark.parametrize(("own", "recorded"), [(None, 30), (0, 0), (45, 45)])
def test_the_grace_period_covers_the_drain_and_the_users_own(own, recorded):
    made = pod()
    made["spec"]["terminationGracePeriodSeconds"] = own
    equip_worker(made, PodTerms(300))
    assert made["spec"]["terminationGracePeriodSeconds"] == 300 + recorded
    assert made["metadata"]["annotations"][keys.OWN_GRACE] == str(recorded)


def test_a_workers_own_probes_are_untouched():
    container = worker(startupProbe=HTTP, readinessProbe=HTTP)
    assert container["startupProbe"] == container["readinessProbe"] == HTTP


@pytest.mark.parametrize("command", [None, ["/usr/sbin/sshd", "-De"], ["/init"]])
def test_a_workers_command_is_left_alone_if_it_is_sshd_an_init_or_unknown(command):
    assert worker(command=command)["command"] == command


def test_any_other_command_is_ended_after_its_own_grace_period():
    container = worker(command=["sh", "-c"], args=["sshd; sleep infinity"])
    assert container["command"] == ["/bin/sh", "/opt/tidegate/init.sh", "30", "sh", "-c"]
    assert container["args"] == ["sshd; sleep infinity"]
