"""Small phrases that messages share."""

from admission.model.quantities import format_amount
from admission.model.shapes import Shape


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def amount_of(amount: float, resource: str) -> str:
    return f"{format_amount(int(amount), resource)} {resource}"


def describe_shape(shape: Shape) -> str:
    amounts = (amount_of(amount, name) for name, amount in shape.requests if name != "pods")
    return ", ".join(amounts) or "no requests"


def pool_or_cluster(pool: str) -> str:
    return f"pool {pool}" if pool else "the cluster"


def listed(names: list[str], most: int = 3) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
