"""`tidegate logs`, from real kubelets."""

from concurrent.futures import ThreadPoolExecutor

from admission.model import keys
from sandbox import wait_for
from sandbox.builders import mpijob
from sandbox.kinds import batch_job
from tests.support.cli import Cli


def test_it_waits_for_rank_0_and_follows_it_to_the_end(real_box, tidegate):
    script = "echo rank $JOB_COMPLETION_INDEX begins; sleep 3; echo rank $JOB_COMPLETION_INDEX ends"
    job = real_box.submit(
        batch_job("ranks", 2, command=["sh", "-c", script], annotations={keys.PAUSED: "true"})
    )
    assert "add -f to wait" in Cli(real_box.kubeconfig).error("logs ranks")
    with ThreadPoolExecutor() as thread:
        followed = thread.submit(tidegate.cli, "logs", "-f", "ranks")
        job.annotate(keys.PAUSED, None)
    assert followed.result().endswith("rank 0 begins\nrank 0 ends\n")
    assert Cli(real_box.kubeconfig)("logs job/ranks --tail 1").stdout == "rank 0 ends\n"


def test_it_shows_a_launchers_run_before_its_restart(real_box, tidegate):
    script = "[ -e /once/ran ] && echo second && exec sleep 600; touch /once/ran; echo first; exit 1"
    job = mpijob(
        "crashes", 1, command=["sh", "-c", script], launcher={"volumes": [{"name": "once", "emptyDir": {}}]}
    )
    launcher = job["spec"]["mpiReplicaSpecs"]["Launcher"]["template"]["spec"]["containers"][0]
    launcher["volumeMounts"] = [{"name": "once", "mountPath": "/once"}]
    real_box.submit(job)
    cli = Cli(real_box.kubeconfig)
    wait_for(lambda: cli("logs crashes", None).stdout == "second\n", timeout=90)
    assert cli("logs crashes --previous").stdout == "first\n"
    assert "name one of main" in cli.error("logs crashes -c sidecar")
