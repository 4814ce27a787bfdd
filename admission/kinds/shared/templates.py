"""A job's pod templates, wherever its kind keeps them."""

from sys import intern
from typing import NamedTuple

import orjson

from admission.model import keys
from admission.model.jobs import Template, parse_template
from admission.model.keys import Json
from admission.model.nodes import shared_labels
from admission.model.selectors import Labels

_NOT_RUN = dict.fromkeys(("command", "args", "env"))
# The API server puts these on a batch Job's template.
_OF_ONE_JOB = dict.fromkeys(
    prefix + name for prefix in ("", "batch.kubernetes.io/") for name in ("job-name", "controller-uid")
)


class Section(NamedTuple):
    pod_set: str
    title: str  # as its author wrote it
    field: str  # of the pod spec
    template: Json

    @property
    def spec(self) -> Json:
        return self.template.get("spec") or {}


def read_template(namespace: str, section: Section, added: Labels) -> Template:
    """`added` are the labels that the operator gives the pods."""
    namespace, metadata, spec = intern(namespace), section.template.get("metadata") or {}, section.spec
    # The jobs of a sweep differ in what their containers run, which has no bearing on where.
    containers = [each | _NOT_RUN for each in spec.get("containers") or ()]
    alike = [
        metadata.get("annotations"),
        (metadata.get("labels") or {}) | _OF_ONE_JOB,
        spec | {"containers": containers},
    ]
    digest = hash((namespace, section.field, orjson.dumps(alike)))
    return parse_template(spec, section.field, namespace, shared_labels(metadata) | dict(added), digest)


def trial_pod(job: Json, template: Json, labels: Labels) -> Json:
    metadata, spec = job["metadata"], template["spec"]
    owner = {name: job[name] for name in ("apiVersion", "kind")} | {"controller": True}
    # A template may mount a volume that the operator adds.
    volumes = spec.get("volumes") or []
    containers = (*spec["containers"], *(spec.get("initContainers") or ()))
    mounted = {mount["name"] for each in containers for mount in each.get("volumeMounts") or ()}
    added = [{"name": name, "emptyDir": {}} for name in sorted(mounted - {each["name"] for each in volumes})]
    return {
        "metadata": {
            "generateName": f"{metadata['name']}-",
            "namespace": metadata["namespace"],
            "labels": {
                key: value for key, value in labels.items() if key not in (keys.MANAGED, keys.MEMBER_OF)
            },
            "annotations": (template.get("metadata") or {}).get("annotations"),
            "ownerReferences": [owner | {"name": metadata["name"], "uid": metadata["uid"]}],
        },
        "spec": spec | {"volumes": volumes + added},
    }
