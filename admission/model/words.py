"""Small phrases that messages share."""

from admission.model.quantities import format_amount
from admission.model.selectors import NODE_NAME
from admission.model.shapes import PodInfo, Shape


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


def describe_rules(info: PodInfo) -> list[str]:
    """What ties a pod to others. Each phrase completes "not with ..."."""
    rules = info.rules
    return [
        *(f"pod affinity over {each.key}" for each in rules.affinity),
        *(f"pod anti-affinity over {each.key}" for each in rules.anti_affinity),
        *(f"topology spread over {each.term.key}" for each in rules.spread),
        *(
            f"all users of {claim} {'on one node' if key == NODE_NAME else f'in one {key}'}"
            for claim, key, soft in rules.sharing
            if key and not soft
        ),
        *(f"the volume limit of CSI driver {driver}" for driver in dict(info.shape.attachments)),
    ]
