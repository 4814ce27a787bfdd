"""Small phrases that messages share."""

from admission.model.quantities import format_amount


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def amount_of(amount: float, resource: str) -> str:
    return f"{format_amount(int(amount), resource)} {resource}"


def listed(names: list[str], most: int = 3) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
