"""The part of the report that says where its jobs came from: what was read, skipped and assumed."""

import textwrap

from admission.model.keys import Json
from tidegate.simulator.elastic import Elasticity
from tidegate.simulator.formats.rows import TABLE
from tidegate.simulator.reading import describe_skipped
from tidegate.simulator.trace import Trace, TraceJob


def provenance(trace: Trace, replayed: list[TraceJob], elasticity: Elasticity | None) -> Json:
    document: Json = {
        "format": trace.format,
        "skipped_rows": sum(trace.skipped.values()),
        "skipped": trace.skipped,
        "assumptions": trace.assumptions,
        "elastic": None,
    }
    if elasticity:
        pairs = zip(trace.jobs, replayed, strict=True)
        widened = sum((old.min_gpus, old.max_gpus) != (new.min_gpus, new.max_gpus) for old, new in pairs)
        document["assumptions"] = [*trace.assumptions, elasticity.describe(widened)]
        least, most, scaling = elasticity
        document["elastic"] = {"min_factor": least, "max_factor": most, "scaling": scaling, "jobs": widened}
    return document


def render_provenance(document: Json) -> str:
    """Empty for a trace that was replayed as it was written."""
    lines = [] if document["format"] == TABLE else [f"Read as a history from {document['format']}."]
    if document["skipped"]:
        lines.append(f"Skipped {describe_skipped(document['skipped'])}.")
    lines += document["assumptions"]
    return "\n".join(
        textwrap.fill(line, 100, subsequent_indent="  ", break_on_hyphens=False) for line in lines
    )
