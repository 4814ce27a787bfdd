"""What the tests of resizing and sharing do, and ask, again and again."""

import itertools

from admission.model import keys
from admission.runtimes.horovod.hosts import listed_uids
from sandbox.builders import horovodrun, mpijob, queue_policy
from sandbox.standin_kubelet import ENDED

ON_HEAD = {"nodeSelector": {keys.HOSTNAME: "head"}}
_serial = itertools.count()


def add_nodes(box, count):
    """GPU nodes, and one without GPUs. With a launcher `ON_HEAD`, a test can take any GPU node away."""
    box.add_node("head", gpus=0)
    box.add_nodes(count)


def add_queue(box, name="research", guaranteed=4, limit=None, **spec):
    """A queue that makes nobody wait for a timer, unless the test sets one."""
    box.api.create(queue_policy(name, guaranteed, limit, **{"growDelay": "0s", "minRuntime": "0s"} | spec))


def edit_queue(box, name="research", **spec):
    box.api.patch("queuepolicies", name, {"spec": spec})


def elastic(name, min_np, max_np, **options):
    return mpijob(name, None, command=horovodrun(min_np, max_np), **options)


def with_priority(priority_class):
    return {"schedulingPolicy": {"priorityClass": priority_class}}


def window(job):
    status = job.status
    return status.get("minNp"), status.get("maxNp")


def uid(pod):
    return pod["metadata"]["uid"]


def listed(job):
    """The UIDs of the workers that the launcher is told to train on."""
    launcher = job.launcher
    return listed_uids(launcher["metadata"]["annotations"].get(keys.HOSTS)) if launcher else set()


def leaving(job):
    return [pod for pod in job.workers if "deletionTimestamp" in pod["metadata"]]


def alive(job):
    """The workers that have not exited. One that has holds nothing, though its object stays a moment."""
    return [pod for pod in job.workers if pod["status"]["phase"] not in ENDED]


def wait_stopped(job):
    """Until nothing of its last run keeps a requeued job from being admitted again."""
    job.wait(lambda: "Suspended" in job.conditions and not job.pods(), "stopped")


def wait_training(job, workers):
    """Until exactly this many workers are granted, hold nodes, are ready, and are on the host list."""

    def training():
        body, ready = job.get(), set(map(uid, job.ready_workers))
        granted = window(job)[1] == workers * body["spec"].get("slotsPerWorker", 1)
        started = "runningAt" in job.status  # Until the controller records this, a loss is a failed start.
        return started and granted and len(ready) == len(job.nodes) == workers and listed(job) == ready

    job.wait(training, f"training on {workers} workers")
    return job


def catch_up(box):
    """Returns when the controller has made a pass, and has posted the Events of all earlier ones."""
    marker = box.submit(mpijob(f"marker-{next(_serial)}", queue="no-such-queue"))
    marker.wait_event("QueueNotFound")
    marker.delete()
