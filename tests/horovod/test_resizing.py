"""A real PyTorch job grows and shrinks because capacity changed, and loses no step."""

from admission.model import keys
from sandbox.builders import mpijob
from tests.support.training import is_deleting


def test_the_example_goes_2_4_2_4_as_capacity_changes(box, training, stopwatch):
    box.add_nodes(2, gpus=1)
    training.submit().wait_ranks(2)

    with stopwatch("two nodes added, to a step at 4 ranks"):
        box.add_nodes(2, gpus=1)
        training.wait_ranks(4)
    assert training.job.status["maxNp"] == 4

    with stopwatch("rigid job submitted, to its launcher running"):
        with stopwatch("rigid job submitted, to a step at 2 ranks"):
            rigid = box.submit(mpijob("rigid", 2, gpus=1))
            training.wait_ranks(2)
        rigid.wait_running()
    assert training.job.status["maxNp"] == 2

    with stopwatch("rigid job finished, to a step at 4 ranks"):
        box.finish(rigid)
        training.wait_ranks(4)

    training.finish()
    assert training.sizes == [2, 4, 2, 4]


def test_a_leaving_worker_keeps_its_node_until_a_distant_commit(box, training):
    training.launcher["command"] = ["/bin/bash", "-lc"]
    training.launcher["args"] = [
        f"""# the command as people write it, with more processes than there is room for
        sleep 0.1
        {box.kubelet.image.prefix}/bin/horovodrun -np 4 --min-np=1 \\
            --host-discovery-script /etc/mpi/discover_hosts.sh --output-filename /tmp/out \\
            {training.command(commit_every=200)}"""
    ]
    training.worker["lifecycle"] = {"preStop": {"exec": {"command": ["echo", "the user's own hook"]}}}
    box.add_nodes(2, gpus=1)
    training.submit().wait_ranks(2)

    rigid = box.submit(mpijob("rigid", 1, gpus=1))
    leaving = training.wait(
        lambda: next(filter(is_deleting, training.job.workers), None), "a worker to leave"
    )
    training.wait_ranks(2, steps=30)
    assert not rigid.nodes
    assert "own hook" not in box.kubelet.logs(leaving)

    training.finish()
    assert [step.ranks for step in training.steps] == [2] * 200 + [1] * 200
    assert "the user's own hook" in box.kubelet.logs(leaving)
    rigid.wait_running()


def test_a_shrink_during_a_growth_does_not_fail_the_job(box, training):
    training.launcher["args"] = training.launcher.pop("command")
    box.add_nodes(2, gpus=1)
    training.submit().wait_ranks(2)

    held = training.hold(2)
    box.add_node("third", gpus=1)
    training.wait_log("starting on elastic-pytorch-worker-2")
    rigid = box.submit(mpijob("rigid", 1, gpus=1)).wait_running()
    training.wait_ranks(2)

    held.unlink()
    box.finish(rigid)
    training.wait_ranks(3)
    training.finish()
    assert training.sizes == [2, 3]


def test_a_worker_with_a_late_sshd_joins_late(box, training):
    """Its own probe says that it is ready, so only the launcher's ssh can tell. The port is the user's."""
    wait = "while [ -e /control/hold-$(hostname) ]; do sleep 0.1; done"
    training.worker["command"] = ["sh", "-c", f"{wait}; exec /usr/sbin/sshd -De -p 2200"]
    training.worker["startupProbe"] = {"exec": {"command": ["true"]}}
    script = f"horovodrun -np $((1*1)) --min-np $LOW -p 2200 --network-interface eth0 {training.command()}"
    training.launcher["command"] = ["sh", "-c", script]
    training.launcher["env"].append({"name": "LOW", "value": "1"})
    training.manifest["metadata"]["annotations"] = {keys.MIN_NP: "1", keys.MAX_NP: "2"}
    held = training.hold(1)
    box.add_nodes(1, gpus=1)
    training.submit().wait_ranks(1)

    box.add_nodes(1, gpus=1)
    training.wait_log("no ssh to elastic-pytorch-worker-1")
    training.wait_ranks(1, steps=10)

    held.unlink()
    training.wait_ranks(2)
    training.finish()
    assert training.sizes == [1, 2]


def test_the_range_can_be_edited_beyond_the_commands_own(box, training):
    """With two slots a worker and no slots flag, from a start-up script that the webhook cannot read."""
    training.script["data"]["start.sh"] = f"horovodrun -np 2 --min-np 2 --max-np 2 {training.command()}"
    training.mount_script_in_launcher()
    training.launcher["command"] = ["sh", "/app/start.sh"]
    training.manifest["spec"]["slotsPerWorker"] = 2
    training.manifest["metadata"]["annotations"] = {keys.MIN_NP: "1", keys.MAX_NP: "2"}
    box.add_nodes(2, gpus=1)
    training.submit().wait_ranks(2)

    training.job.annotate(keys.MAX_NP, "4")
    training.wait_ranks(4)
    training.job.annotate(keys.MAX_NP, "3")
    training.wait_ranks(2)
    training.finish()
    assert training.sizes == [2, 4, 2]


def test_a_job_whose_hook_was_removed_is_not_resized_and_says_why(box, training):
    call = "horovodrun -np 1 --min-np 1 --max-np 2 --host-discovery-script 'echo localhost:1'"
    script = f"PYTHONPATH=/app {call} --network-interface lo true; echo horovodrun has ended; sleep 600"
    training.launcher["command"] = ["sh", "-c", script]
    box.add_nodes(1, gpus=1)
    training.submit()
    box.add_nodes(1, gpus=1)

    training.wait_log("horovodrun has ended")
    assert "hook" in training.job.wait_reason("NotResizable")["message"]
    assert "tidegate:" not in training.log
    assert len(training.job.nodes) == 1
