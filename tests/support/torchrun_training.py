"""The elastic torchrun example on real nodes, and what its ranks have logged."""

import re
import shutil
from itertools import groupby, pairwise
from pathlib import Path

import pytest
import yaml

from admission.model import keys
from sandbox import wait_for
from sandbox.builders import IMAGE
from sandbox.processes import output_of
from tests.support.pod_files import pod_files
from tests.support.supervisors import torch_prefix
from tests.support.training import PATIENCE, read_steps

EXAMPLE = Path(__file__).parents[2] / "manifests/examples/elastic-torchrun"
STEPS, SAVE_EVERY = 400, 5
ARGUMENTS = f"--steps {STEPS} --save-every {SAVE_EVERY} --log-every 1".split()


def undisturbed_steps(directory):
    """One process, with no torchrun and no supervisor."""
    helper = pod_files("torchrun")["lib/tidegate_notice.py"].parent
    alone = ["RANK=0", "WORLD_SIZE=1", "MASTER_ADDR=127.0.0.1", "MASTER_PORT=29555", "GLOO_SOCKET_IFNAME=lo"]
    script = [torch_prefix() / "bin/python", "-B", EXAMPLE / "train.py", *ARGUMENTS]
    return read_steps(
        output_of("env", *alone, f"PYTHONPATH={helper}", *script, "--checkpoint", directory / "alone.pt")
    )


class TorchrunTraining:
    """Each pod takes a whole node. PyTorch is mounted from the machine, and so is the shared storage."""

    def __init__(self, box, shared, undisturbed, example="job.yaml"):
        self.box, self.shared, self.undisturbed = box, shared, undisturbed
        for script in (EXAMPLE / "train.py", Path(__file__).with_name("paced_ranks.py")):
            shutil.copy(script, shared)
        (shared / "log").touch()
        self.manifest, prefix = yaml.safe_load((EXAMPLE / example).read_text()), str(torch_prefix())
        spec = self.manifest["spec"]
        pod = spec.get("pytorchReplicaSpecs", {}).get("Worker", spec)["template"]["spec"]
        paths = {"script": shared, "checkpoints": shared, "torch": prefix}
        pod["volumes"] = [{"name": name, "hostPath": {"path": str(path)}} for name, path in paths.items()]
        [main] = pod["containers"]
        main["volumeMounts"].append({"name": "torch", "mountPath": prefix, "readOnly": True})
        main["command"][-1:] = ["/app/paced_ranks.py", "/app/train.py", *ARGUMENTS]
        main["env"] = [{"name": "PATH", "value": f"{prefix}/bin:/usr/bin:/bin"}]
        main["image"], main["resources"]["limits"][keys.GPU] = IMAGE, 8

    def submit(self, **annotations):
        self.manifest["metadata"]["annotations"] = annotations
        self.job = self.box.submit(self.manifest)
        return self

    def switch(self, name):
        """One of those that paced_ranks.py obeys."""
        (path := self.shared / name).touch()
        return path

    @property
    def log(self):
        return (self.shared / "log").read_text()

    @property
    def steps(self):
        return read_steps(self.log)

    @property
    def sizes(self):
        return [ranks for ranks, _ in groupby(step.ranks for step in self.steps)]

    @property
    def first_node(self):
        """That of rank 0."""
        host = re.findall(r"rank 0 starts on (\S+)", self.log)[-1]
        [pod] = (
            it for it in self.job.ready_workers if host == it["spec"].get("hostname", it["metadata"]["name"])
        )
        return pod["spec"]["nodeName"]

    def stalls(self):
        """For each restart: the seconds between two steps, and those of them in which the script started."""
        times = [(float(at), text) for at, text in re.findall(r"^(\S+) (.*)$", self.log, re.MULTILINE)]
        steps = [at for at, text in times if text.startswith("step ")]
        starts = [at for at, text in times if text.startswith("rank 0 starts")]
        gaps = ((a, b, [at for at in starts if a < at < b]) for a, b in pairwise(steps))
        return [(round(b - a, 1), round(b - within[-1], 1)) for a, b, within in gaps if within]

    def wait(self, condition, what):
        def check():
            if "Failed" in self.job.conditions:
                pytest.fail(f"the job failed before {what}")
            return condition()

        return wait_for(check, what, PATIENCE)

    def wait_nodes(self, nodes, steps=2):
        seen = len(self.steps)
        self.wait(lambda: sum(it.ranks == 2 * nodes for it in self.steps[seen:]) >= steps, f"{nodes} nodes")

    def finish(self, repeated=0):
        """It must have been admitted once, and learn what an undisturbed process learns, step by step."""
        self.switch("hurry")
        self.wait(lambda: self.job.state == "Finished", "the end")
        assert {"outcome": "Succeeded", "starts": 1}.items() <= self.job.status.items()
        steps = self.steps
        assert list(dict.fromkeys(step.number for step in steps)) == list(range(1, STEPS + 1))
        assert len(steps) - STEPS <= repeated
        expected = [self.undisturbed[step.number - 1].loss for step in steps]
        assert [step.loss for step in steps] == pytest.approx(expected, abs=1e-4)
