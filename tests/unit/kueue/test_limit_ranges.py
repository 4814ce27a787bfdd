"""In a namespace with a LimitRange, a Workload has the pod's own containers, and the same total."""

from admission.capacity.kueue.setup import Setup
from admission.capacity.kueue.specs import base_for, extra_for
from admission.capacity.kueue.workloads import parse_workload
from admission.kinds.mpijob.adapter import MPIJOB
from admission.model.policies import QueuePolicy
from admission.model.surroundings import LimitRange, RuntimeClass
from admission.planner.view import View
from sandbox.builders import container, mpijob
from tests.support.reviewed import review_job


def cpus(amount, **fields):
    return container(resources={"requests": {"cpu": amount}}, **fields)


def workloads(limit_ranges, **worker):
    """The base and an extra, as they read back."""
    job = MPIJOB.parse(review_job(mpijob("train", worker=worker), None, None)[0])
    view = View()
    view.put_runtime_class("kata", RuntimeClass((("cpu", 250),)))
    for name, defaults in limit_ranges.items():
        view.put_limit_range(("default", name), LimitRange(defaults))

    def stored(workload):
        workload["metadata"] |= {"uid": "u", "resourceVersion": "1"}
        return parse_workload(workload)

    base = stored(base_for(view, job, QueuePolicy("research", local_queue="training")))
    return base, stored(extra_for(job, "extra", base, Setup()))


def sizes(workload):
    containers = (*workload.size["containers"], *workload.size.get("initContainers", ()))
    assert all(each["resources"]["limits"] == each["resources"]["requests"] for each in containers)
    return [each["resources"]["requests"]["cpu"] for each in containers]


def test_containers_sidecars_defaults_and_overhead_are_kept_apart():
    for workload in workloads(
        {"range": (("cpu", 1000),)},
        containers=[cpus(4), container()],
        initContainers=[cpus(3, restartPolicy="Always"), cpus(2)],
        runtimeClassName="kata",
    ):
        assert (sizes(workload), workload.requests) == (["4", "1", "3", "2"], {"cpu": "8.25"})


def test_a_request_of_the_whole_pod_is_counted_and_is_no_containers():
    for workload in workloads({"range": ()}, containers=[cpus(4)], resources={"requests": {"cpu": 16}}):
        assert (sizes(workload), workload.requests) == (["4"], {"cpu": "16"})


def test_elsewhere_a_workload_keeps_the_form_that_every_release_reads():
    total = {"name": "total", "resources": {"requests": {"cpu": "6"}, "limits": {"cpu": "6"}}}
    for workload in workloads({}, containers=[cpus(4), cpus(2)]):
        assert workload.size == {"containers": [total]}
