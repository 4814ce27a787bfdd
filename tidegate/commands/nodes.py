"""`tidegate nodes`: where each pool's GPUs are."""

import click

from admission.cluster.api import Api
from admission.cluster.errors import ClusterError
from admission.model.keys import Json
from admission.model.quantities import ONE, format_amount
from admission.model.words import counted, listed
from admission.planner.queries import Use
from tidegate.kubectl import NAME, ask, cluster_options
from tidegate.leases import warn_if_leaderless
from tidegate.reports.occupancy import DENIED, NEEDS, describe_node, nodes_by_pool, summarize_pool
from tidegate.reports.snapshot import Snapshot
from tidegate.terminal import print_json, print_table, say

MOST_ROWS = 12  # of one use


async def _load(api: Api) -> Snapshot:
    await (snapshot := Snapshot()).load(api, None)
    if not snapshot.sees_all(NEEDS):
        raise ClusterError(f"{DENIED}, or see `tidegate queues`")
    await warn_if_leaderless(api)
    return snapshot


@click.command("nodes")
@click.option("--pool", type=NAME, help="Only this pool.")
@cluster_options
@click.option("-o", "--output", type=click.Choice(["json", "wide"]), help="Print JSON, or each node too.")
@click.option("-n", "--namespace", hidden=True, expose_value=False)
@click.option("-A", "--all-namespaces", is_flag=True, hidden=True, expose_value=False)
def command(pool: str | None, context: str | None, output: str | None) -> None:
    """Show who has each pool's GPUs, and why the rest is idle."""
    snapshot = ask(context, _load)
    found = nodes_by_pool(snapshot)
    if pool and pool not in found:
        raise click.ClickException(
            f"there is no pool {pool}; name one of {listed(list(found), 10) or 'none'}"
        )
    found = {pool: found[pool]} if pool else found
    pools = [summarize_pool(snapshot, *each) for each in found.items()]
    nodes = [describe_node(snapshot, name, node) for name in found for node in found[name] if output]
    if output == "json":
        print_json({"pools": pools, "nodes": nodes})
    elif not pools:
        say("No node offers nvidia.com/gpu. For another resource, create a CapacityPool.", err=True)
    for number, each in enumerate(pools if output != "json" else ()):
        if number:
            say()
        _print_pool(each, [node for node in nodes if node["pool"] == each["name"]])


def _print_pool(pool: Json, nodes: list[Json]) -> None:
    def amount(number: float) -> str:
        return format_amount(round(number * ONE), pool["resource"])

    def part_of_pool(number: float) -> str:
        return f"{number / (pool['capacity'] or 1):.0%}"

    size = f"{amount(pool['capacity'])} {pool['resource']} on {counted(pool['nodes'], 'node')}"
    waiting = counted(sum(pool["waiting"].values()), "job")
    waiting += f" and {counted(n, 'unmanaged workload')}" if (n := pool["waitingUnmanaged"]) else ""
    asked = f", {counted(pool['requestedNodes'], 'node')} asked for" if pool["requestedNodes"] else ""
    say(f"Pool {pool['name']}: {size}, {part_of_pool(pool['used'])} in use, {waiting} waiting{asked}")
    rows = []
    for use in Use:
        parts = [each for each in pool["parts"] if each["use"] == use]
        if len(parts) > MOST_ROWS + 1 and not nodes:
            parts, rest = parts[:MOST_ROWS], parts[MOST_ROWS:]
            more = {"name": f"({len(rest)} more)", "amount": sum(each["amount"] for each in rest)}
            parts.append(
                rest[0] | more | {"nodes": sorted({name for each in rest for name in each["nodes"]})}
            )
        for each in parts:
            figures = amount(each["amount"]), part_of_pool(each["amount"])
            rows.append([use, each["name"], *figures, listed(each["nodes"], 2), each["why"] or ""])
    if rows:
        print_table(["USE", "BY", "AMOUNT", "SHARE", "NODES", "WHY"], rows)
    if nodes:
        say()
        rows = []
        for node in nodes:
            said = (
                " ".join(
                    filter(
                        None,
                        (
                            amount(each["amount"]),
                            each["use"] != Use.QUEUED and each["use"],
                            each["job"] or each["name"],
                        ),
                    )
                )
                for each in node["parts"]
            )
            place = "/".join(value or "-" for value in node["topology"].values()) or None
            rows.append(
                [node["name"], place, node["trouble"] or "ready", amount(node["capacity"]), ", ".join(said)]
            )
        print_table(["NODE", "TOPOLOGY", "STATUS", "CAPACITY", "USE"], rows)
