"""`tidegate web`."""

import click

from admission.cluster.api import Api
from admission.cluster.probes import serve
from admission.controller.collector import freeze_what_lasts
from tidegate.kubectl import NAME, ask, cluster_options
from tidegate.options import ADDRESS
from tidegate.terminal import say


@click.command("web")
@click.option(
    "--listen", type=ADDRESS, default="127.0.0.1:8650", show_default=True, help="Where to serve it."
)
@click.option("-n", "--namespace", type=NAME, help="Yours, if you may not see all. Default: the context's.")
@cluster_options
def command(listen: tuple[str, int], namespace: str | None, context: str | None) -> None:
    """Serve a read-only page of pools, nodes, queues, jobs and usage.

    It shows what your kubeconfig may see, to whoever can reach the address.
    """
    # Here, so that `tidegate --help` does not load cryptography.
    from tidegate.web.server import application, authority, is_loopback
    from tidegate.web.source import Source

    async def work(api: Api) -> None:
        source = Source(api, namespace or api.namespace)
        async with serve(application(source, listen), listen):
            if not is_loopback(listen[0]):
                say("Warning: the page has no login, so all who can reach it see what you may see.", err=True)
            say(f"Serving http://{authority(*listen)}/ until you press Ctrl-C.")
            await source.run()

    freeze_what_lasts()
    ask(context, work, until_stopped=True)
