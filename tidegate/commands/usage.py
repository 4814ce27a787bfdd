"""`tidegate usage`: who has had how many GPU hours."""

import click

from admission.model.keys import Json
from admission.model.times import format_time
from tidegate.kubectl import NAME, ask, cluster_options
from tidegate.periods import period, period_options
from tidegate.reports.history.hours import DETAILS, FIELDS, FIGURES, NAMES, rows_by
from tidegate.reports.history.tally import load_series, tally
from tidegate.spreadsheet import to_csv
from tidegate.terminal import print_json, print_table, say

_HEADERS = "POOL HOURS GUARANTEED BORROWED EVICTED FAILED-STARTS JOBS"


@click.command("usage")
@period_options("7d")
@click.option(
    "--by", type=click.Choice(list(NAMES)), default="queue", show_default=True, help="What a row is."
)
@click.option(
    "--depth", type=click.IntRange(min=1), metavar="N", help="Add up queues at this level of their trees."
)
@click.option("--queue", type=NAME, help="Only this queue, with its descendants.")
@click.option("--user", help="Only this user's jobs.")
@click.option("-n", "--namespace", type=NAME, help="Only this namespace. Default: all.")
@click.option("-A", "--all-namespaces", is_flag=True, hidden=True, expose_value=False)
@cluster_options
@click.option("-o", "--output", type=click.Choice(["json", "csv"]), help="Print JSON or CSV.")
def command(
    since: str,
    until: str | None,
    by: str,
    depth: int | None,
    queue: str | None,
    user: str | None,
    namespace: str | None,
    context: str | None,
    output: str | None,
) -> None:
    """Show GPU hours by queue, user, namespace or job.

    HOURS is GUARANTEED and BORROWED together. EVICTED and FAILED-STARTS are the parts of it that were lost.
    """
    begin, end = period(since, until)
    series, problems = ask(context, lambda api: load_series(api, begin, end))
    for problem in problems:
        say(f"Warning: {problem}", err=True)
    uses = (
        each
        for each in tally(series, begin, end, depth)
        if queue in (None, each.holder.queue, *each.path)
        if user in (None, each.holder.user) and namespace in (None, each.holder.namespace)
    )
    rows = rows_by(uses, by)
    if output == "json":
        print_json(rows)
    elif output == "csv":
        fields = (*FIELDS, *(DETAILS[by][0] if by in DETAILS else ()))
        click.echo(to_csv(fields, ([row[field] for field in fields] for row in rows)), nl=False)
    elif rows:
        print_table([by.upper(), *_HEADERS.split()], map(_cells, rows))
        recorded = f"{format_time(max(begin, series[0].begins))} to {format_time(min(end, series[-1].until))}"
        say(f"(hours of {', '.join(sorted({row['resource'] for row in rows}))}, from {recorded})")
    else:
        say(f"No usage is recorded from {format_time(begin)} to {format_time(end)}.", err=True)


def _cells(row: Json) -> list[object]:
    figures = [f"{row[name]:,.2f}" if row[name] < 100 else f"{row[name]:,.0f}" for name in FIGURES]
    if not row["unmanaged"]:
        return [row["name"], row["pool"], *figures, row["jobs"]]
    return [f"(unmanaged) {row['name'].removeprefix('(unmanaged) ')}", row["pool"], figures[0], *[None] * 5]
