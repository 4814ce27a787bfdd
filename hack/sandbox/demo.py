"""What hack/demo shows: gangs that queue and start, an elastic job that follows capacity, and other kinds."""

import sys
import time
from contextlib import suppress

import click
from tabulate import tabulate

from sandbox import Sandbox, binaries, wait_for
from sandbox.builders import horovodrun, mpijob, queue_policy
from sandbox.install import Tidegate, start_web
from sandbox.jobs import Job
from sandbox.kinds import batch_job, plain_pod, pod_group, torchrun
from sandbox.lively import Lively
from sandbox.reset import reset

STEP = 6  # seconds between two changes, under --keep
READING_TIME = 4  # seconds after each scene, on a terminal


def say(text: str) -> None:
    click.secho(f"\n== {text}", bold=True)


def show(box: Sandbox, *jobs: Job) -> None:
    owners = {node: job.name for job in jobs for node in job.nodes}
    names = [node["metadata"]["name"] for node in box.api.list("nodes")]
    click.echo(tabulate([[owners.get(name, "-") for name in names]], names, "rounded_outline"))
    for job in jobs:
        click.echo(f"{job.name}: {job.state}. {job.status['message']}")
    if sys.stdout.isatty():
        time.sleep(READING_TIME)


def settle(job: Job, workers: int) -> None:
    job.wait_running(workers)
    wait_for(lambda: len(job.nodes) == workers and job.reason == "Running")


def gangs(box: Sandbox) -> Job:
    say("Two jobs of three whole-node workers arrive. Left alone they could take two nodes each and hang.")
    bert, resnet = (box.submit(mpijob(name, 3, slotsPerWorker=8)) for name in ("bert", "resnet"))
    settle(bert, 3)
    resnet.wait_reason("InsufficientNodes", "InsufficientQuota")
    show(box, bert, resnet)

    say("bert finishes, and resnet starts whole.")
    box.finish(bert)
    settle(resnet, 3)
    show(box, bert.wait_state("Finished"), resnet)
    return resnet


def elasticity(box: Sandbox, resnet: Job) -> Job:
    say("An Elastic Horovod job asks for 8 to 48 GPUs, and starts on the one free node.")
    elastic = box.submit(mpijob("elastic", None, command=horovodrun(8, 48), slotsPerWorker=8))
    settle(elastic, 1)
    launcher = elastic.pods("launcher")[0]["metadata"]
    show(box, resnet, elastic)

    say("Two nodes join the cluster, and it grows into them.")
    box.add_nodes(2)
    settle(elastic, 3)
    show(box, resnet, elastic)

    say("A rigid job needs two nodes. The elastic job gives them back, and keeps running.")
    llama = box.submit(mpijob("llama", 2, slotsPerWorker=8))
    settle(llama, 2)
    settle(elastic, 1)
    show(box, resnet, elastic, llama)

    say("The rigid jobs finish, and it grows again.")
    box.finish(resnet)
    box.finish(llama)
    settle(elastic, 6)
    show(box, elastic)

    if [pod["metadata"]["uid"] for pod in elastic.pods("launcher")] != [launcher["uid"]]:
        raise click.ClickException("the elastic job's launcher was restarted")
    say(f"One launcher, {launcher['name']}, ran throughout. Tidegate's Events for the job:")
    events = sorted(elastic.events(), key=lambda event: int(event["metadata"]["resourceVersion"]))
    rows = [
        (event["reason"], event["message"]) for event in events if not event["reason"].startswith("MPIJob")
    ]
    click.echo(tabulate(rows, tablefmt="plain"))
    return elastic


def mixed(box: Sandbox, elastic: Job) -> None:
    say(
        "Other kinds join the same queue: a Job that sweeps four tasks, two at a time, a pod group and a pod."
    )
    sweep = box.submit(batch_job("sweep", 2, completions=4))
    pair, notebook = box.submit(pod_group("pair")), box.submit(plain_pod("notebook"))
    for job, pods in ((sweep, 2), (pair, 2), (notebook, 1), (elastic, 1)):
        settle(job, pods)
    show(box, elastic, sweep, pair, notebook)

    say("The sweep and the pod group end, and an elastic torchrun Job shares their nodes with Horovod.")
    torch = box.submit(batch_job("torchrun", 1, command=torchrun(1, 3)))
    torch.wait_reason("InsufficientNodes")
    box.finish(pair)
    for done in (2, 4):
        box.finish(sweep.wait_running(2))
        wait_for(lambda: sweep.get()["status"].get("succeeded") == done)  # noqa: B023
    wait_for(lambda: sorted(len(job.ready_workers) for job in (elastic, torch)) == [2, 3])
    for job in (elastic, torch):
        settle(job, len(job.ready_workers))
    show(box, elastic, torch, notebook)


def play(box: Sandbox) -> None:
    box.add_nodes(4)
    box.api.create(queue_policy("research", guaranteed=4, growDelay="2s"))
    mixed(box, elasticity(box, gangs(box)))


def stay(box: Sandbox) -> None:
    say("Making it a busy cluster of 32 nodes in four racks.")
    reset(box)
    (lively := Lively(box)).set_up()
    address = start_web(box)[1]
    say(f"The page is at {address} until you press Ctrl-C. In another terminal:")
    programs = f"{sys.prefix}/bin:{binaries.kubernetes('kubectl').parent}"
    click.echo(f'export KUBECONFIG={box.kubeconfig} PATH="{programs}:$PATH"')
    click.echo("tidegate nodes\ntidegate jobs -A -w")
    with suppress(KeyboardInterrupt):
        while True:
            time.sleep(STEP)
            lively.step()


@click.command()
@click.option("--keep", is_flag=True, help="Then serve the page on a busy cluster until Ctrl-C.")
def main(keep: bool) -> None:
    """Show Tidegate at work on a throwaway control plane."""
    say("Starting a real Kubernetes control plane on loopback. The kubelet is a stand-in: nothing trains.")
    with Sandbox() as box:
        say("Installing Tidegate, with four nodes of 8 GPUs and one queue, research.")
        Tidegate(box).start()
        play(box)
        if keep:
            stay(box)


if __name__ == "__main__":
    main(prog_name="hack/demo")
