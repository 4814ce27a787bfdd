"""Decides whether a torchrun job asks to be resized, and in what range."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from admission.model import keys
from admission.model.errors import InvalidField, quoted
from admission.model.keys import Json
from admission.model.quantities import ONE, parse_amounts
from admission.runtimes.bounds import (
    ANNOTATE,
    Bound,
    Range,
    annotated_bound,
    checked_range,
    in_whole_workers,
    whole_count,
)
from admission.runtimes.equipment import program_key
from admission.runtimes.shell import is_literal
from admission.runtimes.torchrun.command import Call, call_of_env, calls_in, training_container
from admission.runtimes.torchrun.equip import LAUNCHERS


class Wish(NamedTuple):
    range: Range | None  # None for a job that keeps its size
    procs_per_worker: int = 1
    warnings: tuple[str, ...] = ()


def read_range(
    annotations: Mapping[str, str],
    spec: Json,
    field: str,
    replicas: int | None,
    nodes: tuple[int, int] | None = None,
    nproc: str | None = None,
) -> Wish:
    """`spec` is the pod spec at `field`. `nodes` and `nproc` are what the operator tells torchrun."""
    container = training_container(spec)
    calls, where = calls_in(container), f"{field}.containers[{spec['containers'].index(container)}].command"
    low, high = annotated_bound(annotations, keys.MIN_NP), annotated_bound(annotations, keys.MAX_NP)
    annotated = low or high
    if len(calls) > 1:
        problem = "calls torchrun more than once, so a pod that joins could not tell where the others are"
        if annotated:
            raise InvalidField(where, f"{problem}; remove the range, or make each call a job of its own")
        asked = nodes or any(each.has_range for each in calls)
        return Wish(None, warnings=(f"the command {problem}; the job will keep its size",) if asked else ())

    call = calls[0] if calls else call_of_env(container)
    nodes = _nodes(call, where) or nodes
    procs = _procs(call.nproc or nproc or ("1" if calls else "gpu"), container, where)
    if not annotated and (nodes is None or nodes[0] == nodes[1] or call.alone):
        if not call.has_range:
            return Wish(None)
        why = (
            "torchrun looks for no other node"
            if nodes
            else f"no range can be read from --nnodes={quoted(call.nnodes)}"
        )
        return Wish(None, warnings=(f"{why}, so the job will keep its size; to have it resized, {ANNOTATE}",))

    least, most = nodes if nodes and nodes[0] < nodes[1] else (None, replicas or 0)
    if low is None and least is None:
        problem = "torchrun is given no range (--nnodes=MIN:MAX); set this annotation too"
        raise InvalidField(f"metadata.annotations[{keys.MIN_NP}]", problem)
    first = low or Bound((least or 1) * procs, where)
    last = high or Bound(max(most * procs, in_whole_workers(first.value, procs)), where)
    declared = checked_range(first, last, procs)
    return Wish(declared, procs, tuple(_warnings(declared, procs, bool(low and high), container)))


def _nodes(call: Call, where: str) -> tuple[int, int] | None:
    if not call.nnodes or not is_literal(call.nnodes):
        return None
    low, _, high = call.nnodes.partition(":")
    least, most = (whole_count(text, where, "a bound of --nnodes", "nodes") for text in (low, high or low))
    if least > most:
        raise InvalidField(where, f"--nnodes is {least}:{most}; write the minimum first")
    return least, most


def _procs(text: str, container: Json, where: str) -> int:
    """Unless it is given as a number, torchrun starts a process for each GPU."""
    if text.isdecimal() and len(text) < 10:
        return max(1, int(text))
    limits = parse_amounts((container.get("resources") or {}).get("limits"), where)
    return max([1, *(amount // ONE for name, amount in limits.items() if name.endswith("/gpu"))])


def _warnings(declared: Range, procs: int, annotated: bool, container: Json) -> Iterator[str]:
    chosen = "" if annotated else f"; to choose another range, {ANNOTATE}"
    yield (
        f"this job is elastic: Tidegate will resize it between {declared.min_np} and {declared.max_np} "
        f"processes, {procs} to a pod, and it loses no step if it saves on TIDEGATE_NOTICE{chosen}"
    )
    if "readinessProbe" in container:
        yield "Tidegate replaces the readinessProbe with its own, which decides who trains; remove it"
    has_pythonpath = any(entry.get("name") == "PYTHONPATH" for entry in container.get("env") or ())
    if not program_key(container, *LAUNCHERS) and not has_pythonpath:
        yield (
            "the pod relies on its image's entrypoint, so Tidegate will set PYTHONPATH over the image's "
            "own; if it has one, repeat it in the container's env, or write out the container's command"
        )
