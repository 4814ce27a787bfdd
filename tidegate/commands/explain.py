"""`tidegate explain`: why a job is where it is."""

import re
import shutil
import sys
import textwrap
from typing import BinaryIO

import click

from admission.model.errors import InvalidField
from tidegate.kubectl import ask, cluster_options, json_option, namespace_option
from tidegate.naming import JOB, JobName
from tidegate.reports.explain.preview import preview
from tidegate.reports.explain.report import Report, explain
from tidegate.reports.explain.submission import read_jobs
from tidegate.terminal import print_json, safe, say

MARGIN = 12


@click.command("explain")
@click.argument("job", type=JOB, required=False)
@click.option(
    "-f",
    "--filename",
    type=click.File("rb"),
    help="Say what would happen to this file's jobs. Creates nothing.",
)
@namespace_option
@cluster_options
@json_option
def command(
    job: JobName | None,
    filename: BinaryIO | None,
    namespace: str | None,
    context: str | None,
    output: str | None,
) -> None:
    """Say why a job waits, or how it is doing."""
    if job and not filename:
        reports = [ask(context, lambda api: explain(api, job, namespace or api.namespace))]
    elif filename and not job:
        try:
            items = read_jobs(filename.read())
        except InvalidField as error:
            raise click.ClickException(safe(f"{getattr(filename, 'name', '-')}: {error}")) from error
        reports = ask(context, lambda api: preview(api, items, namespace))
    else:
        raise click.UsageError("give either JOB or -f FILE")
    if output:
        documents = [each.summary | {"explanation": each.sections} for each in reports]
        print_json(documents[0] if len(documents) == 1 else {"items": documents})
        return
    for number, report in enumerate(reports):
        if number:
            say()
        _print(report)


def _print(report: Report) -> None:
    width = max(60, shutil.get_terminal_size().columns) if sys.stdout.isatty() else sys.maxsize
    for name, lines in report.sections.items():
        heading = re.sub("(?=[A-Z])", " ", name).capitalize() + ":"
        for line in lines:
            for part in textwrap.wrap(
                safe(line),
                width,
                initial_indent=heading.ljust(MARGIN),
                subsequent_indent=" " * (MARGIN + 2),
                break_long_words=False,
                break_on_hyphens=False,
            ):
                say(part)
            heading = ""
