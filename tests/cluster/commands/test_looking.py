"""`queues`, `jobs`, `explain`, `pause` and `resume`, as an administrator and as a user."""

from admission.model import keys
from sandbox.builders import capacity_pool, horovodrun, mpijob, priority_class, queue_policy
from sandbox.waiting import wait_for
from tests.support.steps import catch_up

ESCAPE = "\x1b]0;title\x07\x1b[2J"


def rows(result):
    return [line.split() for line in result.stdout.splitlines()]


def said(cli, job):
    return {name: "\n".join(lines) for name, lines in cli.json(f"explain {job}")["explanation"].items()}


def test_a_full_cluster_as_the_administrator_and_a_user_see_it(box, tidegate, cli, cli_as):
    box.add_nodes(4)
    box.cordon("node-3")
    box.add_namespace("team")
    box.api.create(capacity_pool("default", {}))
    box.api.create(priority_class("urgent", 100))
    box.api.create(queue_policy(guaranteed=1, limit=4, preemption="Never"))
    catch_up(box)
    box.submit(mpijob("first", 2)).wait_running().wait_reason("Running")
    mine = box.submit(mpijob("mine", 2, namespace="team"))
    urgent = box.submit(mpijob("urgent", 2, run_policy={"schedulingPolicy": {"priorityClass": "urgent"}}))
    box.submit(mpijob("huge", 5)).wait_reason("NeverFits")
    message = mine.wait_reason("InsufficientNodes")["message"]
    urgent.wait_reason("InsufficientNodes")
    wait_for(lambda: box.api.get("queuepolicies", "research").get("status", {}).get("waiting") == 3)
    wait_for(lambda: box.api.get("capacitypools", "default").get("status", {}).get("free") == "8")

    usage = "research default #####+++++.......... 16 8 32 nvidia.com/gpu 1 3 Ready"
    assert rows(cli("queues"))[1] == usage.split()
    assert [row[:6] + row[-1:] for row in rows(cli("jobs -A"))] == [
        ["NAMESPACE", "NAME", "QUEUE", "STATE", "POSITION", "WINDOW", "REASON"],
        ["default", "first", "research", "Admitted", "-", "2", "Running"],
        ["default", "urgent", "research", "Queued", "1", "-", "InsufficientNodes"],
        ["team", "mine", "research", "Queued", "2", "-", "InsufficientNodes"],
        ["default", "huge", "research", "Queued", "-", "-", "NeverFits"],
    ]
    assert [(job["name"], job["position"]) for job in cli.json("jobs -n team")["items"]] == [("mine", 2)]
    assert cli.json("jobs -A --queue other")["items"] == []

    whole = said(cli, "mpijob/mine -n team")
    assert "number 2 of 2 in line" in whole["state"]
    assert "2 workers, each with 8 nvidia.com/gpu" in whole["needs"]
    assert whole["free"] == "pool default: 8 of 32 nvidia.com/gpu on 4 nodes; room for 1 such worker"
    assert whole["ruledOut"].splitlines() == [
        "pool default: 2 nodes with nvidia.com/gpu in use",
        "pool default: 1 node cordoned",
    ]
    assert whole["heldBy"] == "default/first (queue research): 16 nvidia.com/gpu in pool default"
    assert whole["ahead"].startswith("default/urgent: 2 workers, priority 100")
    assert "it lacks room for 1 worker" in whole["toStart"]
    assert "notSeen" not in whole
    assert "MPIJobSuspended" not in whole.get("events", "")
    hopeless = said(cli, "huge")
    assert "waiting will not help" in hopeless["toStart"] and "heldBy" not in hopeless

    user = cli_as("one-namespace", "view", "team")
    wait_for(lambda: user("jobs -n team", None).exit_code == 0)
    narrow = said(user, "mine -n team")
    assert narrow["reason"] in [f"InsufficientNodes: {each}" for each in (message, mine.status["message"])]
    assert "has room for 1" in narrow["reason"]
    assert narrow["needs"] == whole["needs"]
    assert "nodes" in narrow["notSeen"] and "outside namespace team" in narrow["notSeen"]
    assert not {"free", "ruledOut", "heldBy"} & narrow.keys() and "urgent" not in str(narrow)
    wait_for(lambda: user.json("jobs -n team")["items"][0]["position"] == 2)
    assert "tidegate-queue-reader" in user.error("queues")
    assert "name a namespace of yours with -n" in user.error("jobs -A")
    for line in ("explain first", "pause mine -n team"):
        assert "forbidden" in user.error(line)

    reader = cli_as("reader", "view", "team", everywhere="tidegate-queue-reader")
    wait_for(lambda: all(reader(line, None).exit_code == 0 for line in ("queues", "jobs -n team")))
    wider = said(reader, "mine -n team")
    assert wider["quota"] == whole["quota"]
    assert "uses 16 nvidia.com/gpu" in wider["quota"]
    assert wider["free"] == "pool default: 8 of 32 nvidia.com/gpu"


def test_a_job_is_explained_all_through_its_life(box, tidegate, cli):
    box.add_nodes(2)
    box.api.create(queue_policy(guaranteed=3, limit=3, growDelay="1h"))
    catch_up(box)
    pull = box.kubelet.slow_pull("train-worker-*")
    job = box.submit(mpijob("train", 1, command=horovodrun(1, 4)))
    wait_for(lambda: len(job.nodes) == 2 and job.pods("launcher"))
    starting = said(cli, "train")
    assert (
        "launcher held until the workers are ready\n2 workers starting: worker-0 on node-" in starting["pods"]
    )
    assert "unless it is running" in starting["deadline"]

    pull.release()
    job.wait_running(2).wait_reason("Running")
    running = said(cli, "train")
    assert running["window"] == "1 to 2 processes, on 2 workers in pool default"
    assert "no room for another worker\npool default: 2 nodes with nvidia.com/gpu in use" in running["growth"]
    box.add_nodes(1)
    assert "room for 1 more, but growDelay holds it" in said(cli, "train")["growth"]
    box.api.apply(queue_policy(guaranteed=2, limit=2, growDelay="1h"))
    assert "above its limit" in said(cli, "train")["growth"]

    box.api.patch("queuepolicies", "research", {"spec": {"stopPolicy": "HoldAndDrain"}})
    job.wait_reason("QueueHeld")
    held = said(cli, "train")
    assert held["requeues"].startswith("1, the last because") and "(QueueDrained)" in held["requeues"]
    assert "stopPolicy" in held["toStart"]

    assert cli("pause mpijob/train").stdout == "mpijob/train paused\n"
    assert job.state == "Paused"
    assert "paused already" in cli("pause train").stdout
    assert "tidegate resume train" in said(cli, "train")["toStart"]
    wait_for(lambda: not job.pods())
    box.api.patch("queuepolicies", "research", {"spec": {"stopPolicy": "None"}})
    some = cli("resume nothing train", 1)
    assert "no job nothing" in some.stderr and "train resumed" in some.stdout

    box.finish(job.wait_running(2))
    job.wait_state("Finished")
    assert said(cli, "train")["state"] == "Finished: it succeeded"
    assert "has finished" in cli.error("pause train")


def test_bad_input_is_one_line_and_users_text_stays_text(box, tidegate, cli):
    box.submit(mpijob("plain", queue=None, run_policy={"suspend": True}))
    assert "no job nothing in namespace default" in cli.error("explain nothing")
    for verb in ("explain", "pause", "resume", "release"):
        assert "not managed by Tidegate" in cli.error(f"{verb} plain")
    assert "cannot load credentials" in cli.error("jobs --context nothing")
    wait_for(lambda: cli("jobs").stderr == "No managed jobs in namespace default.\n")

    box.add_nodes(1)
    box.api.create(queue_policy())
    job = box.submit(mpijob("odd", 1, worker={"priorityClassName": ESCAPE}))
    assert ESCAPE in job.wait_reason("Invalid")["message"]
    for line in ("jobs -o wide", "explain odd", "jobs -o json", "explain odd -o json"):
        output = cli(line).stdout
        assert "]0;title" in output and output.replace("\n", "").isprintable()

    controller = box.service_account_kubeconfig("tidegate-controller", keys.NAMESPACE)
    box.kubectl("annotate", "--overwrite", "mpijob/odd", f"{keys.STATUS}=junk", kubeconfig=controller)
    [listed] = cli.json("jobs")["items"]
    assert listed["reason"] == "Invalid" and "damaged" in listed["message"]
    assert "damaged" in cli.error("explain odd")
    assert "default/odd released" in cli("release odd").stdout
