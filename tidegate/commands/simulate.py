"""`tidegate simulate`: replay a trace through the planner, beside the same trace run rigid."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import BinaryIO

import click
import orjson

from admission.model.errors import InvalidField, quoted
from admission.model.words import counted, listed
from tidegate.simulator.policy import read_policy
from tidegate.simulator.progress import progress
from tidegate.simulator.replay import Outcome, replay, replay_rigid
from tidegate.simulator.report import render, report
from tidegate.simulator.setting import Setting, arrange, enqueue, one_queue
from tidegate.simulator.trace import TraceJob, read_trace

PICTURES = (".png", ".svg", ".pdf")
MOST_WARNINGS = 10  # about single jobs, for each run


def _pool_sizes(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for each in given:
        match = re.fullmatch(r"(.+)=([0-9]{1,6})", each)
        if not match or match[1] in sizes:
            raise click.BadParameter(f"{quoted(each)}: write NAME=NODES, such as h100=8, once for each pool")
        sizes[match[1]] = int(match[2])
    return sizes


def _picture(_context: click.Context, _option: click.Parameter, path: Path | None) -> Path | None:
    if path and path.suffix.lower() not in PICTURES:
        raise click.BadParameter(f"{quoted(path.name)} names no format; end it in {', '.join(PICTURES)}")
    if path and not path.parent.is_dir():
        raise click.BadParameter(f"there is no directory {quoted(str(path.parent))}; create it first")
    if path and not find_spec("matplotlib"):
        raise click.BadParameter(
            "it needs matplotlib, which Tidegate's container image leaves out; "
            "run this where Tidegate was installed with pip, or `pip install matplotlib`"
        )
    return path


@click.command("simulate")
@click.argument("trace", metavar="TRACE.csv", type=click.File("rb"))
@click.option(
    "--nodes", required=True, type=click.IntRange(1, 100_000), metavar="N", help="The cluster's size."
)
@click.option(
    "--gpus-per-node", required=True, type=click.IntRange(1, 1024), metavar="G", help="A node's size."
)
@click.option(
    "--policy",
    type=click.File("rb"),
    help="QueuePolicy and CapacityPool YAML. Default: one queue that owns the cluster.",
)
@click.option(
    "--pool",
    "pools",
    multiple=True,
    metavar="NAME=NODES",
    callback=_pool_sizes,
    help="How many of the nodes are in a pool, if the policy uses several.",
)
@click.option("-o", "--output", type=click.Choice(["table", "json"]), default="table", help="What to print.")
@click.option(
    "--plot",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    callback=_picture,
    help="Draw GPU occupancy over time into this PNG, SVG or PDF file.",
)
@click.option(
    "--plot-by",
    type=click.Choice(["job", "queue"]),
    help="What a band in the picture is. Default: queue if there are several, else job.",
)
def command(
    trace: BinaryIO,
    nodes: int,
    gpus_per_node: int,
    policy: BinaryIO | None,
    pools: dict[str, int],
    output: str,
    plot: Path | None,
    plot_by: str | None,
) -> None:
    """Replay a workload through the real planner. Needs no cluster.

    TRACE.csv has the columns name, submit_seconds, gpus and run_seconds, and may have min_gpus, max_gpus,
    queue, priority and gpus_per_worker. run_seconds is the run time at `gpus`, or SIZE:SECONDS pairs such
    as "2:900 4:500".
    """
    if plot_by and not plot:
        raise click.UsageError("--plot-by needs --plot FILE")
    jobs, setting = _read(trace, policy, nodes, gpus_per_node, pools)
    with progress("Replaying", len(jobs)) as step:
        outcomes = replay(jobs, setting, step)
    _warn_of_unfinished(outcomes, setting, "never runs")
    if all(outcome.finish is None for outcome in outcomes):
        raise click.ClickException("no job can run on this cluster")
    with progress("Replaying rigid", len(jobs)) as step:
        rigid = replay_rigid(jobs, setting, step)
    only_rigid = [theirs for ours, theirs in zip(outcomes, rigid, strict=True) if ours.finish is not None]
    _warn_of_unfinished(only_rigid, setting, "never runs rigid")

    document = report(setting, outcomes, rigid)
    click.echo(orjson.dumps(document).decode() if output == "json" else render(document))
    if plot:
        from tidegate.simulator.plot import draw

        runs = {"Tidegate": (outcomes, document), "Rigid": (rigid, document["rigid"])}
        titled = {
            f"{name}: mean completion time {figures['mean_completion_seconds'] or 0:,.0f} s": run
            for name, (run, figures) in runs.items()
        }
        try:
            draw(plot, titled, setting.gpus, plot_by or ("queue" if len(document["queues"]) > 1 else "job"))
        except OSError as error:
            raise click.ClickException(f"cannot write {plot}: {error.strerror}") from error


def _read(
    trace: BinaryIO, policy_file: BinaryIO | None, nodes: int, gpus_per_node: int, pools: dict[str, int]
) -> tuple[list[TraceJob], Setting]:
    with _blaming(trace):
        jobs, ignored = read_trace(trace.read())
    if ignored:
        _warn(f"ignoring {counted(len(ignored), 'unknown column')}: {listed([*map(quoted, ignored)], 10)}")
    policy = one_queue(nodes)
    if policy_file:
        with _blaming(policy_file):
            policy = read_policy(policy_file.read())
        with _blaming(trace):
            jobs = [enqueue(job, policy) for job in jobs]
    with _blaming(None):
        setting = arrange(policy, nodes, gpus_per_node, pools)
    for problem in setting.problems():
        _warn(problem)
    return jobs, setting


@contextmanager
def _blaming(file: BinaryIO | None) -> Iterator[None]:
    try:
        yield
    except InvalidField as error:
        raise click.ClickException(
            f"{getattr(file, 'name', '-')}: {error}" if file else str(error)
        ) from error


def _warn_of_unfinished(outcomes: list[Outcome], setting: Setting, what: str) -> None:
    unfinished = [outcome for outcome in outcomes if outcome.finish is None]
    for outcome in unfinished[:MOST_WARNINGS]:
        job = outcome.job
        workers_per_node = setting.gpus_per_node // job.gpus_per_worker
        if not workers_per_node:
            column = "gpus_per_worker"
        elif job.min_gpus <= setting.nodes * workers_per_node * job.gpus_per_worker:
            column = "queue"
        else:
            column = "gpus" if job.min_gpus == job.gpus else "min_gpus"
        _warn(f"row {job.row}, column {column}: {quoted(job.name)} {what}: {outcome.obstacle}")
    if unfinished:
        _warn(f"the times leave out what {what}: {counted(len(unfinished), 'job')}")


def _warn(message: str) -> None:
    click.echo(f"Warning: {message}", err=True)
