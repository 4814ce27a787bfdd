"""`tidegate doctor`: is the install sound?"""

from collections import Counter

import click

from tidegate.kubectl import NAME, ask, cluster_options, json_option
from tidegate.operations.doctor.findings import Verdict
from tidegate.terminal import print_json, say


@click.command("doctor")
@click.option(
    "-n", "--namespace", type=NAME, help="Where to try the webhooks. Default: the context's namespace."
)
@cluster_options
@json_option
def command(namespace: str | None, context: str | None, output: str | None) -> None:
    """Check the install, and give the fix for each failure.

    It changes nothing, and exits with 1 if a check fails.
    """
    # Here, so that `tidegate --help` does not load cryptography.
    from tidegate.operations.doctor.checkup import check_up

    checks = ask(context, lambda api: check_up(api, namespace or api.namespace))
    findings = [(check, finding) for check, found in checks.items() for finding in found]
    tally = Counter(finding.verdict for _, finding in findings)
    if output:
        items = [
            {"check": check, **finding._asdict(), "verdict": finding.verdict.lower()}
            for check, finding in findings
        ]
        print_json({"healthy": not tally[Verdict.FAIL], "items": items})
    else:
        for check, finding in findings:
            say(f"{finding.verdict:<6}{check:<14}{finding.message}")
            if finding.fix:
                say(f"{'':<20}fix: {finding.fix}")
        words = {
            Verdict.OK: "ok",
            Verdict.WARN: "to look at",
            Verdict.FAIL: "failed",
            Verdict.SKIP: "skipped",
        }
        say()
        say(", ".join(f"{tally[verdict]} {word}" for verdict, word in words.items() if tally[verdict]))
    if tally[Verdict.FAIL]:
        raise click.exceptions.Exit(1)
