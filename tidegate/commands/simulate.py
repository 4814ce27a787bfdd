"""`tidegate simulate`: replay a trace through the planner, beside the same trace run rigid."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import BinaryIO

import click
import orjson

from admission.model.errors import InvalidField, quoted
from admission.model.keys import Json
from admission.model.records import amended
from admission.model.times import parse_duration
from admission.model.words import counted, listed
from tidegate.simulator.elastic import Elasticity
from tidegate.simulator.formats.rows import COLUMNS
from tidegate.simulator.policy import read_policy
from tidegate.simulator.provenance import provenance, render_provenance
from tidegate.simulator.reading import read_trace
from tidegate.simulator.replay import Outcome
from tidegate.simulator.report import render, report
from tidegate.simulator.runs import replay_both
from tidegate.simulator.setting import Setting, arrange, enqueue, one_queue
from tidegate.simulator.trace import TraceJob

PICTURES = (".png", ".svg", ".pdf")
MOST_WARNINGS = 10  # about single jobs, for each run
DEFAULT_RANGE = "0.5:2"
DEFAULT_SCALING = 0.9


def _pool_sizes(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for each in given:
        match = re.fullmatch(r"(.+)=([0-9]{1,6})", each)
        if not match or match[1] in sizes:
            raise click.BadParameter(f"{quoted(each)}: write NAME=NODES, such as h100=8, once for each pool")
        sizes[match[1]] = int(match[2])
    return sizes


def _columns(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    columns: dict[str, str] = {}
    for each in given:
        name, equals, heading = (part.strip() for part in each.partition("="))
        name = {"time_limit": "time_limit_seconds"}.get(name, name)
        if not equals or name not in COLUMNS or name in columns:
            fix = f"write NAME=HEADING once for each NAME, which is one of {', '.join(COLUMNS)}"
            raise click.BadParameter(f"{quoted(each)}: {fix}")
        columns[name] = heading
    return columns


def _factors(
    _context: click.Context, _option: click.Parameter, given: str | None
) -> tuple[float, float] | None:
    if given is None:
        return None
    match = re.fullmatch(r"([0-9]*\.?[0-9]+):([0-9]*\.?[0-9]+)", given)
    if not match or not 0 < float(match[1]) <= 1 <= float(match[2]) <= 1000:
        fix = f"write MIN:MAX, with 0 < MIN <= 1 <= MAX <= 1000, such as {DEFAULT_RANGE}"
        raise click.BadParameter(f"{quoted(given)}: {fix}")
    return float(match[1]), float(match[2])


def _efficiency(_context: click.Context, _option: click.Parameter, given: float | None) -> float | None:
    if given is not None and not 0.5 <= given <= 1:
        raise click.BadParameter(
            f"{given:g}: write from 0.5 (more GPUs gain nothing) to 1 (speed in proportion)"
        )
    return given


def _duration(_context: click.Context, _option: click.Parameter, given: str | None) -> float | None:
    try:
        return None if given is None else parse_duration(given, "")
    except InvalidField as error:
        raise click.BadParameter(error.problem) from error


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
@click.option(
    "--column",
    "columns",
    multiple=True,
    metavar="NAME=HEADING",
    callback=_columns,
    help="Read a column from under this heading, such as gpus=num_gpu. NAME= leaves the column out.",
)
@click.option(
    "--elastic",
    is_flag=False,
    flag_value=DEFAULT_RANGE,
    metavar="[MIN:MAX]",
    callback=_factors,
    help=f"Give rigid jobs a range, in multiples of their size. Without a value: {DEFAULT_RANGE}.",
)
@click.option(
    "--scaling",
    type=float,
    metavar="E",
    callback=_efficiency,
    help=f"--elastic assumes that twice the GPUs give 2 x E times the speed. Default: {DEFAULT_SCALING}.",
)
@click.option(
    "--order",
    type=click.Choice(["Age", "LeastServed"], case_sensitive=False),
    help="Give every queue this order, whatever the policy says.",
)
@click.option("--reports", is_flag=True, help="Jobs report their progress and speed to LeastServed queues.")
@click.option(
    "--node-startup",
    metavar="DURATION",
    callback=_duration,
    help="How long a new node takes. If no pool has autoscaling, this gives it to all. Default: 5m.",
)
@click.option(
    "--idle-removal",
    metavar="DURATION",
    callback=_duration,
    help="How long a node is idle before it is removed. It switches autoscaling on likewise. Default: 10m.",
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
    columns: dict[str, str],
    elastic: tuple[float, float] | None,
    scaling: float | None,
    order: str | None,
    reports: bool,
    node_startup: float | None,
    idle_removal: float | None,
    output: str,
    plot: Path | None,
    plot_by: str | None,
) -> None:
    """Replay a workload through the real planner. Needs no cluster.

    TRACE.csv has the columns name, submit_seconds, gpus and run_seconds, and may have min_gpus, max_gpus,
    queue, user, priority, gpus_per_worker, time_limit_seconds and restartable. run_seconds is the run time
    at `gpus`, or SIZE:SECONDS pairs such as "2:900 4:500".

    It may also be a history from sacct, Helios, Acme, Philly or PAI, or any table with --column.
    """
    if plot_by and not plot:
        raise click.UsageError("--plot-by needs --plot FILE")
    if scaling and not elastic:
        raise click.UsageError("--scaling needs --elastic")
    elasticity = Elasticity(*elastic, scaling or DEFAULT_SCALING) if elastic else None
    jobs, source, origin = _read_jobs(trace, columns, gpus_per_node, elasticity)
    jobs, setting = _arrange(jobs, trace, policy, nodes, gpus_per_node, pools)
    setting = replace(setting, origin=origin, reports=reports)
    times = {"node_startup": node_startup, "idle_removal": idle_removal}
    if given := {name: seconds for name, seconds in times.items() if seconds is not None}:
        setting = amended(setting if setting.autoscaled else setting.with_autoscalers(), **given)
    if order:
        setting = setting.with_queues(least_served=order == "LeastServed")
    if reports and not any(queue.least_served for queue in setting.policy.queues.values()):
        raise click.UsageError("--reports needs a queue whose order is LeastServed; add --order LeastServed")
    for problem in setting.problems():
        _warn(problem)
    outcomes, rigid = replay_both(jobs, setting)
    _warn_of_unfinished(outcomes, setting, "never runs")
    if not any(outcome.sizes for outcome in outcomes):
        raise click.ClickException("no job can run on this cluster")
    only_rigid = [theirs for ours, theirs in zip(outcomes, rigid, strict=True) if ours.finish is not None]
    _warn_of_unfinished(only_rigid, setting, "never runs rigid")

    document = report(setting, outcomes, rigid) | {"trace": source}
    click.echo(orjson.dumps(document).decode() if output == "json" else render(document))
    if output != "json" and (notes := render_provenance(source)):
        click.echo(f"\n{notes}")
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


def _read_jobs(
    file: BinaryIO, columns: dict[str, str], gpus_per_node: int, elasticity: Elasticity | None
) -> tuple[list[TraceJob], Json, float]:
    with _blaming(file):
        trace = read_trace(file.read(), columns, gpus_per_node)
    for warning in trace.warnings:
        _warn(warning)
    jobs = [elasticity.widen(job) for job in trace.jobs] if elasticity else trace.jobs
    return jobs, provenance(trace, jobs, elasticity), trace.origin


def _arrange(
    jobs: list[TraceJob],
    trace: BinaryIO,
    policy_file: BinaryIO | None,
    nodes: int,
    gpus_per_node: int,
    pools: dict[str, int],
) -> tuple[list[TraceJob], Setting]:
    policy = one_queue(nodes)
    if policy_file:
        with _blaming(policy_file):
            policy = read_policy(policy_file.read())
        with _blaming(trace):
            jobs = [enqueue(job, policy) for job in jobs]
    with _blaming(None):
        setting = arrange(policy, nodes, gpus_per_node, pools)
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
    if stopped := [outcome.job for outcome in outcomes if outcome.out_of_time]:
        names = listed([quoted(job.name) for job in stopped])
        _warn(
            f"the times leave out what is stopped at its time limit: {counted(len(stopped), 'job')} ({names})"
        )
    unfinished = [outcome for outcome in outcomes if outcome.finish is None and not outcome.out_of_time]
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
