"""`tidegate trace`: the cluster's own history, for `tidegate simulate`."""

import click

from admission.model.times import format_time
from admission.model.words import counted
from tidegate.kubectl import NAME, ask, cluster_options
from tidegate.periods import period, period_options
from tidegate.reports.history.as_trace import COLUMNS, trace_rows
from tidegate.reports.history.tally import load_series, tally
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
    series, problems = ask(context, lambda api: load_series(api, begin, end))
    for problem in problems:
        say(f"Warning: {problem}", err=True)
    uses = [each for each in tally(series, begin, end) if pool in (None, each.holder.pool)]
    rows = list(trace_rows(uses, begin))
    click.echo(to_csv(COLUMNS, rows), nl=False)
    say(f"{counted(len(rows), 'job')} ran from {format_time(begin)} to {format_time(end)}.", err=True)
