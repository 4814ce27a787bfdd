"""`tidegate trace`: the cluster's own history, for `tidegate simulate`."""

import click

from admission.model.times import format_time
from admission.model.words import counted
from tidegate.kubectl import NAME, cluster_options
from tidegate.periods import period, period_options
from tidegate.reports.history.as_trace import as_trace
from tidegate.reports.history.loading import read_history
from tidegate.reports.history.tally import tally
from tidegate.spreadsheet import to_csv
from tidegate.terminal import say


@click.command("trace")
@period_options("30d")
@click.option("--pool", type=NAME, help="Only the jobs that ran in this pool.")
@cluster_options
def command(since: str, until: str | None, pool: str | None, context: str | None) -> None:
    """Print the jobs that ran, as a trace for `simulate`.

    A job that still runs is as long as it has run so far.
    """
    begin, end = period(since, until)
    series = read_history(context, begin, end)
    trace = as_trace(tally(series, begin, end).only("pool", pool), begin)
    click.echo(to_csv(trace), nl=False)
    begin = max(begin, series[0].begins) if series else begin
    say(
        f"{counted(len(trace['name']), 'job')} ran from {format_time(begin)} to {format_time(end)}.", err=True
    )
