"""The range of a torchrun job, as people write it, and what its pods are given."""

import copy

import pytest

from admission.kinds.registry import kind_of
from admission.model import keys
from admission.model.errors import InvalidField
from admission.model.jobs import PodTerms
from admission.runtimes.torchrun.equip import equip
from sandbox.kinds import batch_job, plain_pod, pytorchjob
from tests.support.pod_files import pod_files
from tests.support.reviewed import review_job


def reviewed(manifest):
    stored, warnings = review_job(manifest)
    return kind_of(stored).parse(stored), " ".join(warnings)


def job(script, env=(), **rest):
    manifest = batch_job("train", command=["bash", "-lc", script], **rest)
    manifest["spec"]["template"]["spec"]["containers"][0]["env"] = [{"name": n, "value": v} for n, v in env]
    return manifest


@pytest.mark.parametrize(
    ("manifest", "processes"),
    [
        (job("torchrun --nnodes=2:4 --nproc-per-node=2 a.py"), (4, 8)),
        (job("cd /app && exec /opt/bin/torchrun --nnodes 1:3 \\\n --nproc_per_node gpu a.py"), (8, 24)),
        (job("python -m torch.distributed.run --nnodes=1:9 --nnodes=1:2 -m a"), (1, 2)),
        (job("torchrun --nnodes=$(MIN):$(MAX) a.py", [("MIN", "2"), ("MAX", "3")]), (2, 3)),
        (job("torchrun a.py", [("PET_NNODES", "1:4")]), (1, 4)),
        (job("./start.sh", annotations={keys.MIN_NP: "8", keys.MAX_NP: "32"}), (8, 32)),
        (job("python -mtorch.distributed.run --nnodes=1:4 $SCRIPT --nnodes 2"), (1, 4)),
        (job("torchrun --nnodes=2 a.py --nnodes=1:4"), None),
        (job("echo torchrun --nnodes=1:4"), None),
        (pytorchjob("a", master=False, elasticPolicy={"minReplicas": 1, "maxReplicas": 3}), (8, 24)),
        (pytorchjob("a", master=False, elasticPolicy={"minReplicas": 2}), None),
    ],
)
def test_the_range_is_read_as_torchrun_reads_it(manifest, processes):
    assert reviewed(manifest)[0].status.declared == processes


@pytest.mark.parametrize(
    "manifest",
    [
        job("torchrun --nnodes=1:$((2 * N)) a.py"),
        job("torchrun --nnodes=1:4 a.py; torchrun --nnodes=1:4 b.py"),
        job("torchrun --nnodes=1:4 a.py", completions=8),
        job("torchrun --standalone --nnodes=1:4 a.py"),
        job("torchrun --nnodes=1:4 --rdzv_endpoint=localhost:29400 a.py"),
    ],
)
def test_a_range_that_cannot_be_followed_gets_a_warning(manifest):
    parsed, warnings = reviewed(manifest)
    assert not parsed.elastic and "will keep its size" in warnings


def test_a_shell_default_is_no_range():
    assert reviewed(job("torchrun --nnodes=${NODES:-2} a.py"))[1] == ""


def test_a_start_up_script_is_taken_to_run_a_process_on_each_gpu():
    parsed, warnings = reviewed(job("./start.sh", annotations={keys.MIN_NP: "8", keys.MAX_NP: "32"}))
    assert (parsed.min_workers, parsed.max_workers) == (1, 4) and "8 to a pod" in warnings


@pytest.mark.parametrize(
    ("manifest", "words"),
    [
        (job("torchrun --nnodes=4:2 a.py"), "write the minimum first"),
        (job("torchrun --nnodes=0:2 a.py"), "a bound of --nnodes"),
        (job("torchrun --nnodes=1:9000 a.py"), "lower the maximum"),
        (job("torchrun a.py", annotations={keys.MAX_NP: "4"}), "set this annotation too"),
        (pytorchjob("a", master=False, elasticPolicy={"metrics": [{}]}), "makes an autoscaler"),
    ],
)
def test_a_bad_range_is_refused_with_the_fix(manifest, words):
    with pytest.raises(InvalidField, match=words):
        reviewed(manifest)


def test_the_container_that_calls_torchrun_gets_every_pod_file_once():
    pod = plain_pod("a", command=["torchrun", "a.py"])
    pod["spec"]["containers"].insert(0, sidecar := {"name": "logs", "image": "logs"})
    equip(pod, terms := PodTerms(300, notice=True, signal=10, reports=True))
    once = copy.deepcopy(pod)
    equip(pod, terms)
    assert pod == once and sidecar == {"name": "logs", "image": "logs"}
    assert pod["spec"]["containers"][1]["command"] == [
        "/bin/sh",
        "/opt/tidegate/start.sh",
        "torchrun",
        "a.py",
    ]
    shipped = {each["path"] for each in pod["spec"]["volumes"][0]["downwardAPI"]["items"]}
    for_others = {"request.py", "request.sh", "begin.sh", "notice.sh", "bin/ssh"}
    assert shipped - {"uid", "hosts", "signal"} == pod_files("torchrun").keys() - for_others
