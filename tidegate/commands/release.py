"""`tidegate release`: the way out."""

import click

from admission.cluster.api import Api
from admission.kinds.registry import KINDS
from admission.model.words import counted
from tidegate.kubectl import NAME, ask, cluster_options, json_option
from tidegate.naming import JOB, JobName, shortest
from tidegate.operations.let_go import let_go_of_nodes
from tidegate.operations.release import Release, Selection
from tidegate.terminal import print_json, say


@click.command("release")
@click.argument("job", type=JOB, required=False)
@click.option("--queue", type=NAME, help="Release every job of this queue.")
@click.option("--all", "everything", is_flag=True, help="Release every managed job.")
@click.option("--dry-run", is_flag=True, help="Print each step, and change nothing.")
@click.option(
    "-n",
    "--namespace",
    type=NAME,
    help="Default: the context's namespace for JOB, and every namespace for --queue and --all.",
)
@click.option("-A", "--all-namespaces", is_flag=True, hidden=True)
@cluster_options
@json_option
def command(
    job: JobName | None,
    queue: str | None,
    everything: bool,
    dry_run: bool,
    namespace: str | None,
    all_namespaces: bool,
    context: str | None,
    output: str | None,
) -> None:
    """Hand jobs back to their operators, even with Tidegate down.

    Running jobs run on, waiting ones start at once with no quota and no gang admission, and paused ones stay
    suspended. It cannot be undone. If it is cut short, run it again.
    """
    if sum(map(bool, (job, queue, everything))) != 1:
        raise click.UsageError("give exactly one of JOB, --queue NAME and --all")
    if all_namespaces and (job or namespace):
        raise click.UsageError("-A does not go with JOB or -n; name the one namespace with -n alone")

    async def work(api: Api) -> Release:
        release = Release(api, Selection(namespace or (api.namespace if job else None), job, queue), dry_run)
        await release.run()
        if everything and not (namespace or dry_run) and (warning := await let_go_of_nodes(api)):
            release.warnings.add(warning)
        return release

    release = ask(context, work)
    results = sorted(release.results.items())
    if output:
        items = [
            {"namespace": key.namespace, "name": key.name, "kind": KINDS[key.kind].title, **vars(result)}
            for key, result in results
        ]
        print_json({"dryRun": dry_run, "items": items})
    for key, result in results:
        name = f"{key.namespace}/{shortest(key)}"
        if result.error:
            say(f"Error: {name} is not fully released: {result.error}", err=True)
        elif not output:
            say(f"{name} {'would be ' if dry_run else ''}released: {result.outcome}")
            for words in result.steps if dry_run else ():
                say(f"  {words}")
    for warning in release.warnings:
        say(f"Warning: {warning}", err=True)
    if not results:
        where = (f" of queue {queue}" if queue else "") + (f" in namespace {namespace}" if namespace else "")
        say(f"{job} is released already." if job else f"No managed jobs{where} to release.", err=True)
    if failed := sum(bool(result.error) for _, result in results):
        raise click.ClickException(f"{counted(failed, 'job')} not fully released; run this command again")
