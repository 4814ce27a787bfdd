"""One write of a release."""

from typing import NamedTuple

from admission.cluster.resources import Resource
from admission.model.keys import Json

UNLABEL = "unlabel its pod templates"


class Step(NamedTuple):
    words: str
    resource: Resource
    name: str
    uid: str
    patch: Json | None = None  # None deletes the object
    subresource: str | None = None


def step(words: str, resource: Resource, item: Json, patch: Json | None = None) -> Step:
    return Step(words, resource, item["metadata"]["name"], item["metadata"]["uid"], patch)
