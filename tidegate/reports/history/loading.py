"""Fetches the records of a period."""

import asyncio
import gc

import click

from admission.accounting.records import Series, days_between, join_pages, read_page
from admission.cluster.api import Api
from admission.cluster.errors import ApiError, ClusterError
from admission.cluster.preflight import INSTALL
from admission.cluster.resources import USAGE_RECORDS
from tidegate.kubectl import ask
from tidegate.terminal import say


async def load_series(api: Api, since: float, until: float) -> tuple[list[Series], list[str]]:
    """Records are decoded in threads, while the server prepares the next."""
    try:
        read, decoding = asyncio.get_running_loop().run_in_executor, []
        async for part in api.pages(USAGE_RECORDS, labels=days_between(since, until), size=100):
            decoding += [read(None, read_page, each) for each in part["items"]]
        return join_pages(await asyncio.gather(*decoding))
    except ApiError as error:
        if error.status in (403, 404) and not await api.discover(USAGE_RECORDS):
            raise ClusterError(
                f"this cluster has no UsageRecord CRD, so nothing is recorded; {INSTALL}"
            ) from error
        if error.status == 403:
            fix = "ask an administrator for the ClusterRole tidegate-usage-reader"
            raise ClusterError(f"you may not list UsageRecords; {fix}") from error
        raise


def read_history(context: str | None, since: float, until: float) -> list[Series]:
    """A report makes millions of objects and no cycles, and looking for those would double its time."""
    gc.disable()
    click.get_current_context().call_on_close(gc.enable)
    series, problems = ask(context, lambda api: load_series(api, since, until))
    for problem in problems:
        say(f"Warning: {problem}", err=True)
    return series
