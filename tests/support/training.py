"""The example job as the tests run it, and what its launcher's log says about the training."""

import re
import shutil
from pathlib import Path
from typing import NamedTuple

import pytest
import yaml

from admission.model import keys
from sandbox import wait_for

EXAMPLE = Path(__file__).parents[2] / "manifests/examples/elastic-pytorch"
STEPS = 400
PATIENCE = 180
# By default each rank has a thread for every core, and polls the others every millisecond.
FRUGAL = {"OMP_NUM_THREADS": "1", "HOROVOD_CYCLE_TIME": "5"}
KILL_RANKS = (
    "sh",
    "-c",
    "for p in /proc/[0-9]*; do grep -qs 'pace[d].py' $p/cmdline && kill -KILL ${p#/proc/}; done; true",
)


class Step(NamedTuple):
    number: int
    ranks: int
    loss: float


def read_steps(log):
    return [
        Step(int(n), int(r), float(x)) for n, r, x in re.findall(r"step (\d+) ranks (\d+) loss (\S+)\n", log)
    ]


def is_deleting(pod):
    return "deletionTimestamp" in pod["metadata"]


def script_arguments(commit_every=2):
    return f"--steps {STEPS} --commit-every {commit_every} --log-every 1"


class Training:
    """Edit `manifest`, `launcher` and `worker` (its two containers), then `submit`."""

    def __init__(self, box, control, undisturbed):
        self.box = box
        self.control = control
        self.undisturbed = undisturbed
        shutil.copy(Path(__file__).with_name("paced.py"), control)
        self.script, self.manifest = sorted(
            yaml.safe_load_all(box.kubectl("kustomize", EXAMPLE).stdout), key=lambda obj: obj["kind"]
        )
        sections = self.manifest["spec"]["mpiReplicaSpecs"]
        self.launcher = sections["Launcher"]["template"]["spec"]["containers"][0]
        self.launcher["env"] = [{"name": name, "value": value} for name, value in FRUGAL.items()]
        self.launcher["command"][-2:] = self.command().split()
        self.worker_spec = sections["Worker"]["template"]["spec"]
        self.worker_spec["volumes"].append({"name": "control", "hostPath": {"path": str(control)}})
        self.worker = self.worker_spec["containers"][0]
        self.worker["volumeMounts"].append({"name": "control", "mountPath": "/control"})

    @staticmethod
    def command(commit_every=2):
        """What follows horovodrun's flags."""
        return f"python /control/paced.py /app/train.py {script_arguments(commit_every)}"

    def mount_script_in_launcher(self):
        pod = self.manifest["spec"]["mpiReplicaSpecs"]["Launcher"]["template"]["spec"]
        pod["volumes"] = [{"name": "script", "configMap": {"name": self.script["metadata"]["name"]}}]
        self.launcher["volumeMounts"] = [{"name": "script", "mountPath": "/app"}]

    def submit(self):
        self.box.api.create(self.script)
        self.job = self.box.submit(self.manifest)
        self.launcher_pod = self.job.wait(lambda: self.job.launcher, "launched")
        return self

    def worker_pod(self, index):
        return self.box.api.find("pods", f"{self.job.name}-worker-{index}")

    def hold(self, index):
        """This worker's ranks do not reach Horovod until the returned file is removed."""
        (path := self.control / f"hold-{self.manifest['metadata']['name']}-worker-{index}").touch()
        return path

    @property
    def log(self):
        return self.box.kubelet.logs(self.launcher_pod)

    @property
    def launches(self):
        """The launcher pod's uid, for each time that a launcher was started."""
        started = (running.pod["metadata"] for running in self.box.kubelet.history)
        return [pod["uid"] for pod in started if pod["labels"][keys.JOB_ROLE] == "launcher"]

    @property
    def steps(self):
        return read_steps(self.log)

    @property
    def first_rank(self):
        """The index of the worker that started as rank 0."""
        return int(re.search(r"\[0\]<stdout>:starting on \S+-(\d+)\n", self.log)[1])

    @property
    def sizes(self):
        """Each world size that it has trained at, in order."""
        steps = self.steps
        return [step.ranks for i, step in enumerate(steps) if i == 0 or steps[i - 1].ranks != step.ranks]

    def wait(self, condition, what):
        def check():
            if found := condition():
                return found
            pods = self.job.pods("launcher")
            if [pod["metadata"]["uid"] for pod in pods if pod["status"]["phase"] == "Running"] != [self.uid]:
                pytest.fail(f"the launcher ended before {what}")

        return wait_for(check, what, PATIENCE)

    @property
    def uid(self):
        return self.launcher_pod["metadata"]["uid"]

    def wait_ranks(self, ranks, steps=1, after=None):
        """Until it has taken this many steps at this size, after those logged so far or the first `after`."""
        seen = len(self.steps) if after is None else after
        self.wait(
            lambda: sum(s.ranks == ranks for s in self.steps[seen:]) >= steps, f"steps at {ranks} ranks"
        )

    def wait_log(self, text):
        self.wait(lambda: text in self.log, f"{text!r} in the log")

    def hurry(self):
        (self.control / "hurry").touch()

    def finish(self, repeated=0):
        """It must end with its first launcher, and learn what an undisturbed process learns, step by step."""
        self.hurry()
        wait_for(lambda: {"Succeeded", "Failed"} & self.job.conditions, "the job to end", PATIENCE)
        assert "Succeeded" in self.job.conditions
        assert self.launches == [self.uid]
        steps = self.steps
        assert list(dict.fromkeys(step.number for step in steps)) == list(range(1, STEPS + 1))
        assert len(steps) - STEPS <= repeated
        expected = [self.undisturbed[step.number - 1].loss for step in steps]
        assert [step.loss for step in steps] == pytest.approx(expected, abs=1e-4)
