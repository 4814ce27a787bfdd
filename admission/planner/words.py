"""Small phrases that the planner's messages share."""

from collections.abc import Iterable

from admission.model.quantities import format_amount
from admission.planner.gangs import Gang


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def amount_of(amount: float, resource: str) -> str:
    return f"{format_amount(int(amount), resource)} {resource}"


def listed(names: list[str], most: int = 3) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def avoided_nodes(gang: Gang, nodes: Iterable[str]) -> str:
    """Why a gang keeps off these nodes."""
    named = [
        f"{node} ({gang.failures[node].what})" if node in gang.failures else node for node in sorted(nodes)
    ]
    return f"its pods failed on {listed(named)}"
