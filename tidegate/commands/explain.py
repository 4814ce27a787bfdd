"""`tidegate explain`: why a job is where it is."""

import re
import shutil
import sys
import textwrap

import click

from tidegate.kubectl import ask, cluster_options, json_option, namespace_option
from tidegate.naming import JOB, JobName
from tidegate.reports.explain.report import explain
from tidegate.terminal import print_json, safe, say

MARGIN = 12


@click.command("explain")
@click.argument("job", type=JOB)
@namespace_option
@cluster_options
@json_option
def command(job: JobName, namespace: str | None, context: str | None, output: str | None) -> None:
    """Say why a job waits, or how it is doing."""
    report = ask(context, lambda api: explain(api, job, namespace or api.namespace))
    if output:
        print_json(report.summary | {"explanation": report.sections})
        return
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
