"""The annotations that keep an autoscaler from removing a node. An administrator's own are left alone."""

from collections.abc import Mapping

from admission.model import keys
from admission.model.keys import Json
from admission.model.metadata import annotations_of

Marks = Mapping[str, str]
_ALL = (keys.KEPT, *keys.KEEP_NODE)


def marks_on(node: Json) -> Marks:
    annotations = annotations_of(node)
    return {key: annotations[key] for key in _ALL if key in annotations}


def keeping(marks: Marks) -> Json | None:
    """The patch, if one is needed."""
    lacking = {key: value for key, value in keys.KEEP_NODE.items() if marks.get(key) != value}
    ours = sorted({*lacking, *filter(None, marks.get(keys.KEPT, "").split(","))})
    return {"metadata": {"annotations": lacking | {keys.KEPT: ",".join(ours)}}} if lacking else None


def letting_go(marks: Marks) -> Json | None:
    if keys.KEPT not in marks:
        return None
    ours = keys.KEEP_NODE.keys() & marks[keys.KEPT].split(",")
    return {"metadata": {"annotations": dict.fromkeys((keys.KEPT, *sorted(ours)))}}
