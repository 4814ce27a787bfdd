"""From an install that only observes, through a replay of what it saw, to governing one namespace."""

import csv
import io
import json

import pytest
import yaml

from admission.model import keys
from sandbox import Sandbox, wait_for
from sandbox.builders import foreign_pod, horovodrun, mpijob, queue_policy
from sandbox.install import Tidegate
from sandbox.kinds import batch_job
from tests.support.cli import Cli


@pytest.mark.slow
def test_it_records_every_workload_changes_none_and_becomes_the_full_install(tmp_path):
    with Sandbox(audit=True) as box:
        tidegate, cli = Tidegate(box, observe=True), Cli(box.kubeconfig)
        tidegate.start_controller()
        assert not box.api.list("mutatingwebhookconfigurations")
        rights = box.kubectl("auth", "can-i", "--list", "--as", keys.CONTROLLER_ACCOUNT).stdout
        writable = [
            line for line in rights.splitlines() if any(v in line for v in ("patch", "delete", "create"))
        ]
        assert all("tidegate.io" in line or line.startswith("selfsubject") for line in writable)

        box.add_nodes(8)
        box.add_namespace("vision")
        train = box.submit(mpijob("train", 2, queue=None, command=horovodrun(1, 4))).wait_running()
        box.submit(batch_job("sweep", 3, gpus=4, namespace="vision"))  # Its label does nothing yet.
        box.api.create(foreign_pod("notebook", 1))
        box.api.create(foreign_pod("no-gpus", 0))

        def recorded():
            rows = list(csv.DictReader(io.StringIO(cli("trace").stdout)))
            return {
                row["name"]: [int(row[each]) for each in ("min_gpus", "gpus", "max_gpus")] for row in rows
            }

        sizes = {
            "default/mpijob/train": [8, 16, 32],
            "vision/job/sweep": [12] * 3,
            "default/pod/notebook": [1] * 3,
        }
        wait_for(lambda: recorded() == sizes, timeout=60)
        assert {row["name"] for row in cli.json("usage --by job")} == sizes.keys()
        assert {row["name"]: row["jobs"] for row in cli.json("usage --by namespace")} == {
            "default": 2,
            "vision": 1,
        }
        [pool] = cli.json("nodes")["pools"]
        assert {each["name"] for each in pool["parts"] if each["use"] == "unmanaged"} == sizes.keys()
        assert "only observes" in cli("doctor").stdout

        policy, trace = tmp_path / "policy.yaml", tmp_path / "trace.csv"
        own = {"matchLabels": {"kubernetes.io/metadata.name": "vision"}}
        policy.write_text(
            yaml.safe_dump_all([queue_policy(), queue_policy("eyes", 2, namespaceSelector=own)])
        )
        trace.write_text(cli("trace").stdout)
        replayed = cli.json(f"simulate {trace} --nodes 8 --gpus-per-node 8 --policy {policy}")
        assert {job["name"]: job["queue"] for job in replayed["jobs"]} == {
            name: "eyes" if name.startswith("vision") else "research" for name in sizes
        }
        box.kubectl("apply", "-f", policy)
        (tmp_path / "job.json").write_text(json.dumps(mpijob("new", 1)))
        assert cli.json(f"explain -f {tmp_path / 'job.json'}")["verdict"] == "Starts"
        written = {each["objectRef"]["resource"] for each in box.writes(keys.CONTROLLER_ACCOUNT)}
        assert written <= {"leases", "usagerecords", "queuepolicies"}

        before = train.uids
        tidegate.stop_controllers()
        tidegate.apply("--record-workloads")
        tidegate.start()
        box.add_namespace("vision", {keys.DEFAULT_QUEUE: "eyes"})
        box.submit(mpijob("queued", 1, queue=None, namespace="vision")).wait_reason("Running")
        assert box.submit(mpijob("not-yet", 1, queue=None)).state is None and train.uids == before
        sizes |= {"default/mpijob/not-yet": [8] * 3, "vision/queued": [8] * 3}
        wait_for(lambda: recorded() == sizes, timeout=60)
