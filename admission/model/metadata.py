"""What any raw Kubernetes object has."""

from admission.model.keys import Json


def labels_of(item: Json) -> Json:
    return item["metadata"].get("labels") or {}


def annotations_of(item: Json) -> Json:
    return item["metadata"].get("annotations") or {}
