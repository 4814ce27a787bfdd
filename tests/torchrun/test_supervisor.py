"""A resize, a crash, a lost node and the job's end are never taken for each other."""

import re
import signal
import subprocess
import time
from pathlib import Path

import pytest

from admission.model.timing import SIGNALS
from admission.runtimes.torchrun.runtime import AS_WRITTEN, TORCHRUN
from sandbox import wait_for
from tests.support.supervisors import torch_prefix


def test_it_grows_and_shrinks_past_rank_0_and_then_finishes(job):
    first, second, third = job.add(3)
    job.publish(first, least=2)
    first.wait_log("waiting for more nodes: it has 1, and needs 2")
    job.run_on(first, second)
    job.run_on(first, second, third)

    slow = job.put("saving-1")
    hook = first.pre_stop()
    third.wait_log("saved", 2)
    assert hook.poll() is None
    slow.unlink()
    assert hook.wait(60) == 0 and first.log.count("rank 1 saved") == 2
    job.run_on(second, third)

    job.put("exit", 0)
    assert [second.exit_code(), third.exit_code()] == [0, 0]
    assert "got TERM" not in "".join(pod.log for pod in job.pods)


@pytest.mark.parametrize("code", [3, 75], ids=["a crash", "75 with no notice"])
def test_a_rank_that_fails_fails_every_pod_as_torchrun_would(job, code):
    first, second = job.add(2)
    job.run_on(first, second)
    job.put("exit-3", code)
    assert [first.exit_code(), second.exit_code()] == [1, 1]
    assert re.search(rf"exitcode *: {code} ", second.log)


def test_a_crash_during_the_notice_is_a_crash_unless_a_rank_has_saved(job):
    first, second = job.add(2)
    (job.directory / "heed").unlink()
    job.run_on(first)
    job.publish(first, second)
    first.wait_log("have the notice")
    job.put("exit-0", 3)
    assert first.exit_code() == 1


def test_max_restarts_counts_crashes_and_not_resizes(job):
    first, second = job.add(2, "--max-restarts=1")
    job.run_on(first)
    job.run_on(first, second)
    job.put("exit-0", 3)
    first.wait_log("with 0 of --max-restarts left")
    assert [first.exit_code(), second.exit_code()] == [1, 1]
    assert second.log.count("starting as node 1") == 2


def test_ranks_that_ignore_the_notice_are_stopped_at_the_drain_timeout_and_that_is_reported_once(job):
    first, second = job.add(2, drain=1)
    (job.directory / "heed").unlink()
    job.run_on(first)
    job.run_on(first, second)
    assert "rank 0 got TERM" in first.log and "steps since their last checkpoint are lost" in first.log
    assert TORCHRUN.ignored_notice(first.probe().stdout)
    assert [pod.probe().returncode for pod in job.pods] == [0, 0]


def test_ranks_that_finish_under_the_notice_have_finished(job):
    first, second = job.add(2)
    (job.directory / "heed").unlink()
    job.run_on(first)
    job.publish(first, second)
    first.wait_log("have the notice")
    job.put("exit", 0)
    assert first.exit_code() == 0


@pytest.mark.parametrize(("lost", "how"), [(0, signal.SIGKILL), (1, signal.SIGKILL), (0, signal.SIGSTOP)])
def test_any_node_may_die_or_hang(job, lost, how):
    pods = job.add(3)
    (job.directory / "heed").unlink()
    job.run_on(*pods)
    pods.pop(lost).kill(how)
    job.run_on(*pods)
    for pod in pods:
        assert "a node was lost" in pod.log
        ranks = [int(pid) for pid in re.findall(r"pid (\d+)", pod.log)]
        assert set(ranks) & set(pod.processes()) == set(ranks[-2:])


def is_idle(pid):
    """A stock torchrun that gets a signal while it is still starting its ranks leaves them running."""
    for _ in range(5):
        time.sleep(0.02)
        if any(") S " not in each.read_text() for each in Path(f"/proc/{pid}/task").glob("*/stat")):
            return False
    return True


@pytest.mark.parametrize("name", ["TERM", "INT"])
def test_a_signal_reaches_the_ranks_once_and_ends_torchrun_as_without_tidegate(job, name):
    def stop(process):
        process.send_signal(signal.Signals[f"SIG{name}"])
        return process.wait(60)

    plain = [torch_prefix() / "bin/torchrun", "--nproc-per-node=2", "--no-python", "sh", "rank.sh"]
    log = job.directory / "stock.log"
    with log.open("w") as output:
        stock = subprocess.Popen(["env", "--default-signal", *plain], cwd=job.directory, stdout=output)
    wait_for(lambda: log.read_text().count("rank") == 2 and is_idle(stock.pid), "torchrun to watch its ranks")
    code, said = stop(stock), sorted(log.read_text().splitlines()[2:])

    [pod] = job.add(1)
    job.run_on(pod)
    assert stop(pod.process) == code
    assert sorted(re.findall(r"rank \d got \w+", pod.log)) == said == [f"rank {n} got {name}" for n in (0, 1)]


def test_a_pod_that_waits_ends_at_once_on_a_signal(job):
    [pod] = job.add(1)
    assert pod.pre_stop().wait(60) == 0
    pod.process.terminate()
    assert pod.exit_code() == 128 + signal.SIGTERM


@pytest.mark.parametrize(
    "call",
    ["python -m torch.distributed.run", "export PYTHONPATH=/elsewhere; torchrun"],
    ids=["module", "own path"],
)
def test_the_rest_of_the_command_runs_once_before_and_after(job, call):
    script = (
        f"echo before; {call} --nnodes=1:9 --nproc-per-node=2 --no-python sh rank.sh && echo after; exit 7"
    )
    first, second = job.add(2, command=["sh", "-c", script])
    job.run_on(first)
    job.run_on(first, second)
    job.put("exit", 0)
    assert first.exit_code() == 7
    assert re.findall("^(before|after)$", first.log, re.MULTILINE) == ["before", "after"]


def test_after_a_release_it_saves_and_goes_on_with_its_own_rendezvous(job):
    flags = [
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:29400",
        "--rdzv-conf=last_call_timeout=1,is_host=1",
    ]
    [pod] = job.add(1, *flags)
    job.run_on(pod)
    pod.tell(AS_WRITTEN)
    pod.wait_log("rank 1 of 2", 2)
    assert "rank 0 saved" in pod.log
    job.put("exit", 0)
    assert pod.exit_code() == 0
    wait_for(lambda: not list(pod.processes()))


@pytest.mark.parametrize("name", ["USR1", "TERM"])
def test_the_notice_signal_reaches_each_rank_once_and_not_torchrun(job, name):
    (job.directory / "heed").unlink()
    script = job.directory / "rank.sh"
    handler = f"trap 'echo rank $RANK was told; touch heed' {name}\n"
    script.write_text(script.read_text().replace('echo "rank $RANK of', handler + 'echo "rank $RANK of'))
    # The signal goes to every handler in its mount namespace, so each pod has its own, as a container does.
    first, second = job.add(2, prefix=["unshare", "--mount"])
    for pod in job.pods:
        (pod.volume / "signal").write_text(f"{SIGNALS[name]}\n")
    slow = [job.put(f"saving-{rank}") for rank in range(4)]
    job.run_on(first, second)

    hook = first.pre_stop()
    for pod in job.pods:
        pod.wait_log("was told", 2)
    for each in slow:
        each.unlink()
    assert hook.wait(60) == 0
    job.run_on(second)

    logs = first.log + second.log
    for outcome in ("was told", "saved"):
        assert sorted(re.findall(rf"rank (\d) {outcome}", logs)) == list("0123")
    job.put("exit", 0)
    assert second.exit_code() == 0
