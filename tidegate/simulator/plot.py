"""Draws who held the GPUs when, above the same for the rigid run. Only `--plot` pays for this import."""

from collections import Counter
from collections.abc import Callable, Mapping
from itertools import accumulate
from pathlib import Path

from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from tidegate.simulator.replay import Outcome
from tidegate.simulator.report import queue_of

MOST_BANDS = 400  # Beyond this, the jobs that held least are drawn as one.
MOST_IN_LEGEND = 20
_OTHERS = "(others)"
_COLOURS = [colormaps["tab20"](index) for index in (*range(0, 20, 2), *range(1, 20, 2))]


def draw(path: Path, runs: Mapping[str, list[Outcome]], capacity: int, by: str) -> None:
    """`runs` are by title; `by` is job or queue."""
    label: Callable[[Outcome], str] = queue_of if by == "queue" else lambda outcome: outcome.job.name
    everything = [outcome for outcomes in runs.values() for outcome in outcomes]
    held = Counter[str]()
    for outcome in everything:
        held[label(outcome)] += round(sum((end - start) * gpus for start, end, gpus in outcome.spans()))
    # Those that hold most lie at the bottom, where the others' comings and goings do not shake them.
    names = [name for name, _ in held.most_common(MOST_BANDS)]
    names += [_OTHERS] if len(held) > MOST_BANDS else []
    origin = min(outcome.job.submit for outcome in everything)

    with rc_context({"text.parse_math": False}):
        figure = Figure(figsize=(10, 5.6), dpi=110, layout="constrained")
        for index, (title, outcomes) in enumerate(runs.items()):
            axes = figure.add_subplot(len(runs), 1, index + 1, sharex=next(iter(figure.axes), None))
            bands: dict[str, list[Outcome]] = {name: [] for name in names}
            for outcome in outcomes:
                bands[label(outcome) if label(outcome) in bands else _OTHERS].append(outcome)
            _stack(axes, list(bands.values()), origin)
            axes.axhline(capacity, color="0.3", linewidth=0.8, linestyle="--")
            axes.set(ylabel="GPUs held", ylim=(0, capacity * 1.05), xmargin=0)
            axes.yaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
            axes.set_title(title, loc="left", fontsize=11)
            axes.spines[["top", "right"]].set_visible(False)
        axes.set_xlabel(
            f"Hours since the first arrival. Each band is a {by}; the dashed line is the cluster."
        )
        if len(names) <= MOST_IN_LEGEND:
            patches = [Patch(color=colour) for colour in _COLOURS[: len(names)]]
            figure.legend(patches, [name[:30] for name in names], loc="outside right upper", frameon=False)
        figure.savefig(path)


def _stack(axes: Axes, bands: list[list[Outcome]], origin: float) -> None:
    spans = [[span for outcome in band for span in outcome.spans()] for band in bands]
    moments = sorted({origin, *(moment for band in spans for span in band for moment in span[:2])})
    position = {moment: index for index, moment in enumerate(moments)}
    hours, floor = [(moment - origin) / 3600 for moment in moments], [0] * len(moments)
    for number, band in enumerate(spans):
        if not band:
            continue
        steps = [0] * len(moments)
        for start, end, gpus in band:
            steps[position[start]] += gpus
            steps[position[end]] -= gpus
        top = [below + gpus for below, gpus in zip(floor, accumulate(steps), strict=True)]
        life = slice(position[min(span[0] for span in band)], position[max(span[1] for span in band)] + 1)
        colour = _COLOURS[number % len(_COLOURS)]
        axes.fill_between(hours[life], floor[life], top[life], step="post", color=colour, linewidth=0)
        floor = top
