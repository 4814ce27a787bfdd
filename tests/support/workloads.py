"""The jobs that really run here: Open MPI gangs, and the Elastic Horovod example."""

import shutil
from itertools import count
from pathlib import Path

from admission.model import keys
from sandbox import wait_for
from sandbox.builders import IMAGE, container, mpijob
from sandbox.horovod.build import horovod_prefix
from tests.support.training import PATIENCE, Training

_serial = count()


def unused(name):
    """A job's ssh key is in a Secret that is named after the job.

    A kubelet that was cut off can go on serving a deleted Secret to new pods that ask for one of that name.
    """
    return f"{name}-{next(_serial)}"


# A worker's name and its sshd come a moment after its pod is ready. Most jobs leave that to their retries.
_AWAIT_WORKERS = (
    "for host in $(cut -d' ' -f1 /etc/mpi/hostfile); do until ssh -n $host true; do sleep 0.2; done; done; "
    'exec "$@"'
)


def numbers_in(path):
    return list(map(int, path.read_text().split())) if path.exists() else []


def node_of(pod):
    return pod["spec"].get("nodeName")


def starts(job):
    """The uid of each of its pods, once for each time that the pod's first container was started."""
    return sorted(
        pod["metadata"]["uid"]
        for pod in job.pods()
        for status in pod["status"].get("containerStatuses", [])[:1]
        for _ in range(status["restartCount"] + 1)
    )


class Gangs:
    """Rigid jobs in which mpirun starts a rank of ranks.py on each worker."""

    def __init__(self, box, control):
        self.box = box
        self.control = control
        for script in ("ranks.py", "saving_ranks.py"):
            shutil.copy(Path(__file__).with_name(script), control)

    def submit(self, name, workers=2, gpus=8, program="ranks.py", flags="", grace=30, prefix=(), **fields):
        name = unused(name)
        worker = {
            "containers": [container(gpus, volumeMounts=[{"name": "control", "mountPath": "/control"}])],
            "volumes": [{"name": "control", "hostPath": {"path": str(self.control)}}],
            "terminationGracePeriodSeconds": grace,
        }
        command = (
            f"mpirun --allow-run-as-root -np {workers} python /control/{program} /control/end-{name} {flags}"
        )
        launcher = {"terminationGracePeriodSeconds": grace}
        return self.box.submit(
            mpijob(
                name, workers, command=[*prefix, *command.split()], worker=worker, launcher=launcher, **fields
            )
        )

    def wait_met(self, job):
        """Until the ranks have exchanged their host names. Returns the launcher."""
        hosts = " ".join(f"{job.name}-worker-{index}" for index in range(job.replicas))
        launcher = wait_for(lambda: job.launcher, f"the launcher of {job.name}", PATIENCE)
        job.wait(lambda: f"met: {hosts}\n" in self.box.logs(launcher), "running a rank on every worker")
        return launcher

    def finish(self, job):
        launcher = self.wait_met(job)
        (self.control / f"end-{job.name}").touch()
        job.wait(lambda: "Succeeded" in job.conditions, "a success")
        assert f"sum: {sum(range(job.replicas + 1))}\n" in self.box.logs(launcher)

    def steps(self):
        return numbers_in(self.control / "checkpoint.steps")

    def start_saver(self, flags="", annotations=None):
        """A job that saves on notice, and would fail for good if a launcher did."""
        job = self.submit(
            "saver",
            program="saving_ranks.py /control/checkpoint",
            flags=flags,
            grace=1,
            prefix=["sh", "-c", _AWAIT_WORKERS, "sh"],
            annotations={keys.DRAIN_TIMEOUT: "9m"} | (annotations or {}),
            run_policy={"backoffLimit": 0},
        )
        wait_for(lambda: len(self.steps()) > 5, "the first steps", PATIENCE)
        return job

    def finish_saver(self, job, saved):
        """It must have been stopped once, and have lost no step."""
        wait_for(lambda: len(self.steps()) > saved + 5, "further steps", PATIENCE)
        (self.control / f"end-{job.name}").touch()
        job.wait(lambda: "Succeeded" in job.conditions, "a success")
        assert self.steps() == list(range(1, len(self.steps()) + 1)) and job.status["starts"] == 2


class NodeTraining(Training):
    """Each worker takes a whole node. Horovod is not in the image, but mounted from the machine."""

    last_log = ""

    def __init__(self, box, control, undisturbed):
        super().__init__(box, control, undisturbed)
        self.manifest["metadata"]["name"] = unused(self.manifest["metadata"]["name"])
        prefix = str(horovod_prefix())
        for section in self.manifest["spec"]["mpiReplicaSpecs"].values():
            pod = section["template"]["spec"]
            pod.setdefault("volumes", []).append({"name": "horovod", "hostPath": {"path": prefix}})
            main = pod["containers"][0]
            main["image"] = IMAGE
            main.setdefault("volumeMounts", []).append(
                {"name": "horovod", "mountPath": prefix, "readOnly": True}
            )
        # The prefix has an ssh too, which would not read the image's settings.
        self.launcher["command"][0] = f"{prefix}/bin/horovodrun"
        self.launcher["command"][self.launcher["command"].index("python")] = f"{prefix}/bin/python"
        del self.launcher["resources"]  # a node has only the machine's cores
        self.worker["resources"]["limits"][keys.GPU] = 8

    def limit(self, min_np, max_np):
        command = self.launcher["command"]
        for flag, value in {"-np": min_np, "--min-np": min_np, "--max-np": max_np}.items():
            command[command.index(flag) + 1] = str(value)

    @property
    def log(self):
        self.last_log = self.box.logs(self.launcher_pod)
        return self.last_log

    @property
    def launches(self):
        launchers = {pod["metadata"]["uid"] for pod in self.job.pods("launcher")}
        return [uid for uid in starts(self.job) if uid in launchers]

    @property
    def other_node(self):
        """A worker's node that is not the launcher's."""
        return next(node for node in self.job.nodes if node != node_of(self.launcher_pod))
