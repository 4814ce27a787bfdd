"""Opens a history that is JSON: one document, or one for each job."""

import json
import re

from admission.model.errors import InvalidField
from admission.model.keys import Json
from tidegate.simulator.formats.mpijobs import MPIJOBS
from tidegate.simulator.formats.philly import PHILLY
from tidegate.simulator.formats.rows import Row, Source
from tidegate.simulator.formats.sacct import SACCT_JSON

_FORMATS = (PHILLY, SACCT_JSON, MPIJOBS)
_START = re.compile(r'\s*(\[\s*\]|(\[\s*)?\{\s*["}])')
_TEXT = re.compile(r"\S")


def is_json(text: str) -> bool:
    return bool(_START.match(text))


def open_json(text: str) -> Source:
    """Each job becomes a row as soon as it is parsed: the whole tree would take ten times the file's size."""
    rows: list[Row] = []
    found: dict[str, None] = {}

    def take(each: Json) -> Json | None:
        for known in _FORMATS:
            if known.recognises(each):
                try:
                    rows.append(known.translate(len(rows) + 1, each))
                except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
                    cause = f"it lacks {error}" if isinstance(error, KeyError) else error
                    problem = f"is not as {known.name} writes a job ({cause}); mend it, or remove it"
                    raise InvalidField(f"job {len(rows) + 1}", problem) from error
                found[known.name] = None
                return None
        return each

    decoder, end = json.JSONDecoder(object_hook=take), 0
    try:
        while start := _TEXT.search(text, end):
            _, end = decoder.raw_decode(text, start.start())
    except json.JSONDecodeError as error:
        problem = f"is not JSON ({error.msg}); if the file was cut short, export it again"
        raise InvalidField(f"line {error.lineno}, column {error.colno}", problem) from error
    except RecursionError:
        rows.clear()
    if not rows:
        fix = "for other JSON, write a table with a row for each job, such as with jq's @csv"
        raise InvalidField("the file", f"is JSON, but has no job of Philly or sacct, and no MPIJob; {fix}")
    return Source(next(iter(found)), lambda: iter(rows), {})
