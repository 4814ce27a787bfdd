"""Prints for people. Whatever came from the cluster is shown as text, and cannot steer the terminal."""

import codecs
import json
import re
from collections.abc import Iterable, Sequence
from itertools import islice

import click
import orjson

_CONTROL = re.compile(r"(\x1b\[[\d;]*[mKA])|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")
_UNFINISHED = re.compile(r"\x1b(\[[\d;]{0,32})?\Z")


def safe(text: str) -> str:
    """Spells out escapes, line breaks and direction marks."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def say(line: str = "", *, err: bool = False) -> None:
    click.echo(safe(line), err=err)


class LogFilter:
    """Lets a log colour its text and redraw its progress bars, and spells out every other control."""

    def __init__(self) -> None:
        self._decoder, self._kept = codecs.getincrementaldecoder("utf-8")("replace"), ""

    def __call__(self, chunk: bytes) -> bytes:
        text = self._kept + self._decoder.decode(chunk)
        cut = unfinished.start() if (unfinished := _UNFINISHED.search(text)) else len(text)
        self._kept = text[cut:]
        return _CONTROL.sub(lambda found: found[1] or safe(found[0]), text[:cut]).encode()


def _cells(values: Iterable[object]) -> list[str]:
    cells = ["-" if each is None else str(each) for each in values]
    return cells if "".join(cells).isprintable() else list(map(safe, cells))


def print_rows(rows: Iterable[Sequence[object]], widths: list[int]) -> None:
    for row in map(_cells, rows):
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> list[int]:
    """None is shown as a dash. Returns the columns' widths, for further rows."""
    return print_columns(headers, list(zip(*rows, strict=True)) or [()] * len(headers))


def print_columns(headers: Sequence[str], columns: Iterable[Iterable[object]]) -> list[int]:
    """As `print_table`."""
    cells = list(map(_cells, columns))
    widths = [max(len(name) + 2, *map(len, each), 0) for name, each in zip(headers, cells, strict=True)]
    lines = map(
        "  ".join(f"%-{width}s" for width in widths).__mod__, [tuple(headers), *zip(*cells, strict=True)]
    )
    click.echo("\n".join(map(str.rstrip, lines)))
    return widths


def _as_json(document: object) -> bytes:
    text = orjson.dumps(document, option=orjson.OPT_INDENT_2)  # many times faster, but it escapes less
    return text if text.isascii() and b"\x7f" not in text else json.dumps(document, indent=2).encode()


def print_json(document: object) -> None:
    click.echo(_as_json(document))


def print_json_list(items: Iterable[object]) -> None:
    """As `print_json`, without holding all of a long list at once."""
    rest, before = iter(items), b"["
    while some := list(islice(rest, 1000)):
        click.echo(before + _as_json(some)[1:-2], nl=False)
        before = b","
    click.echo(b"[]" if before == b"[" else b"\n]")
