"""`tidegate usage`: who has had how many GPU hours."""

from itertools import compress, count
from typing import Any

import click

from admission.accounting.records import Table
from admission.model.times import format_time
from tidegate.kubectl import NAME, cluster_options
from tidegate.periods import period, period_options
from tidegate.reports.history.hours import FIGURES, GROUPINGS, UNMANAGED, as_rows, hours_by
from tidegate.reports.history.loading import read_history
from tidegate.reports.history.tally import tally
from tidegate.spreadsheet import to_csv
from tidegate.terminal import print_columns, print_json_list, say

_HEADERS = "POOL HOURS GUARANTEED BORROWED EVICTED FAILED-STARTS JOBS"


@click.command("usage")
@period_options("7d")
@click.option("--by", type=click.Choice(GROUPINGS), default="queue", show_default=True, help="What a row is.")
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
    series = read_history(context, begin, end)
    covered = (max(begin, series[0].begins), min(end, series[-1].until)) if series else ()
    uses = tally(series, begin, end, depth).under(queue).only("user", user).only("namespace", namespace)
    del series  # The output can use its memory.
    table = hours_by(uses, by)
    if output == "json":
        print_json_list(as_rows(table))
    elif output == "csv":
        click.echo(to_csv(table), nl=False)
    elif table["name"]:
        print_columns([by.upper(), *_HEADERS.split()], _cells(table))
        recorded = " to ".join(map(format_time, covered))
        say(f"(hours of {', '.join(sorted(set(table['resource'])))}, from {recorded})")
    else:
        say(f"No usage is recorded from {format_time(begin)} to {format_time(end)}.", err=True)


def _cells(table: Table) -> list[list[Any]]:
    """By column. Of unmanaged pods, only the hours are known."""
    names, jobs = list(table["name"]), list(table["jobs"])
    figures: list[list[Any]] = [
        [f"{hours:,.0f}" if hours >= 100 else f"{hours:.2f}" if hours else "0.00" for hours in table[name]]
        for name in FIGURES
    ]
    for row in compress(count(), table["unmanaged"]):
        names[row], jobs[row] = UNMANAGED + names[row].removeprefix(UNMANAGED), jobs[row] or None
        for column in figures[1:]:
            column[row] = None
    return [names, table["pool"], *figures, jobs]
