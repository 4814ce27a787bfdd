"""Real launchers reach real workers over ssh, by their names in cluster DNS."""

from sandbox import wait_for


def test_an_mpirun_gang_runs_and_a_second_waits_for_it(tidegate, gangs):
    first = gangs.submit("first")
    gangs.wait_met(first)
    assert len(set(first.nodes)) == 2

    second = gangs.submit("second")
    wait_for(lambda: second.reason)
    assert second.suspended and not second.pods()

    gangs.finish(first)
    gangs.finish(second)


def test_horovod_grows_shrinks_for_a_rigid_job_and_is_drained(real_box, tidegate, training, gangs):
    real_box.cordon("node-2")
    training.submit().wait_ranks(2)
    real_box.cordon("node-2", False)
    training.wait_ranks(3)

    rigid = gangs.submit("rigid", workers=1)
    training.wait_ranks(2)
    gangs.finish(rigid)
    training.wait_ranks(3)

    real_box.kubectl("drain", training.other_node, "--delete-emptydir-data")
    training.wait_ranks(2)
    training.finish()
    assert training.sizes == [2, 3, 2, 3, 2]
