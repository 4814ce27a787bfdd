"""A job whose pods are marked as mpi-operator's --gang-scheduling marks them. No Volcano runs here."""

from sandbox.builders import mpijob, queue_policy


def test_a_job_meant_for_volcano_starts_and_can_be_released(box, tidegate, cli):
    box.add_nodes(2)
    box.api.create(queue_policy())
    written = mpijob("train")
    for role in written["spec"]["mpiReplicaSpecs"].values():
        role["template"]["spec"]["schedulerName"] = "volcano"
        role["template"]["metadata"] = {"annotations": {"scheduling.k8s.io/group-name": "train"}}
    job = box.submit(written).wait_running(2)
    assert "schedulingPolicy" not in job.get()["spec"]["runPolicy"]

    [finding] = [item for item in cli.json("doctor", None)["items"] if "Volcano" in item["message"]]
    assert finding["verdict"] == "warn" and "default/train" in finding["message"]

    cli("release train")
    assert job.get()["spec"]["runPolicy"]["schedulingPolicy"] == {"minAvailable": 1}
