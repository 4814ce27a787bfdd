"""The one error for bad input, which always names the field and the fix."""


class InvalidField(ValueError):
    """A value that Tidegate cannot accept. `problem` says what is wrong and what to write instead."""

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(f"{field}: {problem}")
        self.field = field
        self.problem = problem


def quoted(value: object) -> str:
    """A user's value, short and on one line, for use inside a message."""
    text = repr(value)
    return text if len(text) <= 60 else text[:57] + "..."


def shortened(text: str, most: int = 253) -> str:
    return text if len(text) <= most else text[: most - 3] + "..."
