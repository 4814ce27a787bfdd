"""Runs the benchmarks, and prints the median and the range of each figure."""

import json
import os
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import click
from tabulate import tabulate

from benchmarks import admission, awkward, churn, gang, planner, scale, simulator, usage
from benchmarks.instruments import Figures

BENCHMARKS: dict[str, Callable[[], Iterator[tuple[str, Figures]]]] = {
    "admission": admission.run,
    "gang": gang.run,
    "planner": planner.run,
    "awkward": awkward.run,
    "scale": scale.run,
    "churn": churn.run,
    "usage": usage.run,
    "simulator": simulator.run,
}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(BENCHMARKS)))
@click.option("--runs", default=3, show_default=True, type=click.IntRange(1), help="Runs of each benchmark.")
@click.option(
    "--json", "path", type=click.Path(dir_okay=False, path_type=Path), help="Save every sample here."
)
def main(names: tuple[str, ...], runs: int, path: Path | None) -> None:
    """Runs the named benchmarks, or all of them. Each run has a fresh control plane."""
    if not os.environ.get("MPIJOB_CRD"):
        click.echo("MPIJOB_CRD is not set. The sandbox's minimal CRD makes every write cheaper.", err=True)
    results = {}
    for name in names or BENCHMARKS:
        samples: defaultdict[str, defaultdict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        for number in range(1, runs + 1):
            for subject, figures in BENCHMARKS[name]():
                click.echo(f"{name}, run {number} of {runs}: measured {subject}", err=True)
                for figure, value in figures.items():
                    samples[figure][subject].append(value)
        rows = [{name: figure} | {s: _spread(v) for s, v in each.items()} for figure, each in samples.items()]
        click.echo(tabulate(rows, headers="keys", tablefmt="github", disable_numparse=True) + "\n")
        results[name] = samples
        if path:
            path.write_text(json.dumps(results, indent=1))


def _spread(values: list[float]) -> str:
    median, low, high = (
        f"{float(f'{v:.3g}'):g}" for v in (statistics.median(values), min(values), max(values))
    )
    return median if low == high else f"{median} ({low} to {high})"


if __name__ == "__main__":
    main(prog_name="hack/bench")
