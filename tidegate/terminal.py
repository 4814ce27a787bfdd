"""Prints for people. Whatever came from the cluster is shown as text, and cannot steer the terminal."""

import json
from collections.abc import Iterable, Sequence

import click
import orjson


def safe(text: str) -> str:
    """Spells out escapes, line breaks and direction marks."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def say(line: str = "", *, err: bool = False) -> None:
    click.echo(safe(line), err=err)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """None is shown as a dash."""
    cells = [["-" if cell is None else safe(str(cell)) for cell in row] for row in rows]
    widths = [
        max(len(header) + 2, *map(len, column), 0) for header, *column in zip(headers, *cells, strict=True)
    ]
    click.echo("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in (headers, *cells)))


def print_json(document: object) -> None:
    text = orjson.dumps(document, option=orjson.OPT_INDENT_2)  # many times faster, but it escapes less
    plain = text.isascii() and b"\x7f" not in text
    click.echo(text.decode() if plain else json.dumps(document, indent=2))
