"""`tidegate queues`: use against quota."""

from collections.abc import Iterator

import click

from admission.cluster.api import Api
from admission.cluster.errors import ClusterError
from admission.cluster.preflight import preflight
from admission.cluster.resources import CAPACITY_POOLS, QUEUE_POLICIES
from admission.model.keys import Json
from tidegate.kubectl import ask, cluster_options, json_option, list_if_allowed
from tidegate.leases import warn_if_leaderless
from tidegate.reports.usage import LEGEND, as_tree, bar, failing_nodes, pool_usage, queue_usage
from tidegate.terminal import print_json, print_table, say

_QUEUE_HEADERS = "QUEUE POOL USE USED GUARANTEED LIMIT RESOURCE ADMITTED WAITING STATUS"
_POOL_HEADERS = "POOL NODES READY CAPACITY FREE GUARANTEED RESOURCE WAITING STATUS"
_POOL_FIELDS = "name nodes readyNodes capacity free guaranteed resource waiting status"


async def _load(api: Api) -> tuple[list[Json], list[Json], list[Json]]:
    await preflight(api)
    policies = await list_if_allowed(api, QUEUE_POLICIES)
    if policies is None:
        raise ClusterError(
            "you may not list QueuePolicies; ask an administrator for the ClusterRole tidegate-queue-reader, "
            "or see your own jobs with `tidegate jobs`"
        )
    pools = await list_if_allowed(api, CAPACITY_POOLS) or []
    await warn_if_leaderless(api)
    return (
        [queue_usage(policy) for policy in policies],
        [pool_usage(pool) for pool in pools],
        failing_nodes(policies),
    )


def _rows(lines: str, queue: Json) -> Iterator[list[object]]:
    """One for each pool. What is about the whole queue stands on the first."""
    name, rest = lines + queue["name"], [queue["admitted"], queue["waiting"], queue["status"]]
    for charged_to in queue["pools"] or [{}]:
        if local_queue := queue["kueueLocalQueue"]:
            use = [f"Kueue: {local_queue}", charged_to.get("used"), None, None]
        else:
            use = [
                bar(charged_to) if charged_to else None,
                *map(charged_to.get, ("used", "guaranteed", "limit")),
            ]
        yield [name, charged_to.get("pool"), *use, charged_to.get("resource"), *rest]
        name, rest = "", [""] * len(rest)


@click.command("queues")
@cluster_options
@json_option
# Queues have no namespace. Like kubectl for such kinds, this takes the flags and ignores them.
@click.option("-n", "--namespace", hidden=True, expose_value=False)
@click.option("-A", "--all-namespaces", is_flag=True, hidden=True, expose_value=False)
def command(context: str | None, output: str | None) -> None:
    """Show each queue's use against its quota."""
    queues, pools, failing = ask(context, _load)
    if output:
        print_json({"queues": queues, "pools": pools, "failingNodes": failing})
        return
    if queues:
        print_table(_QUEUE_HEADERS.split(), (row for each in as_tree(queues) for row in _rows(*each)))
        say(f"({LEGEND})")
    else:
        say("No queues. An administrator makes one by creating a QueuePolicy.", err=True)
    if pools:
        say()
        print_table(_POOL_HEADERS.split(), ([pool[name] for name in _POOL_FIELDS.split()] for pool in pools))
    problems = [
        f"{kind} {each['name']}: {problem['message']}"
        for kind, all_of_kind in (("queue", queues), ("pool", pools))
        for each in all_of_kind
        for problem in each["problems"]
    ]
    problems += [f"{node['message']}; all jobs avoid it until {node['until']}" for node in failing]
    for line in ["", *problems] if problems else ():
        say(line)
