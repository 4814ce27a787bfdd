"""The objects of an install, read from the kustomizations in manifests/ so that there is one source."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import yaml

from admission.model.keys import Json

_PACKAGE = Path(__file__).parent
# A wheel carries a copy; an editable install reads the checkout.
MANIFESTS = _PACKAGE / "_manifests" if (_PACKAGE / "_manifests").is_dir() else _PACKAGE.parent / "manifests"

WEBHOOK_URL = "tidegate.io/webhook-url"
"""An annotation on the Deployments, from which `doctor` learns the URL of a lost webhook configuration."""

OBSERVE = "--observe"
_UNDERSTOOD = {"apiVersion", "kind", "resources", "configMapGenerator"}


def objects(
    image: str | None = None,
    webhook_url: str | None = None,
    monitoring: bool = False,
    observe: bool = False,
    record_workloads: bool = False,
) -> list[Json]:
    """Everything to apply, in an order that works on an empty cluster."""
    install = list(_observing() if observe else _build(MANIFESTS / "base"))
    if monitoring:
        install += _build(MANIFESTS / "monitoring")
    for obj in install:
        if record_workloads and (obj["kind"], obj["metadata"]["name"]) == (
            "Deployment",
            "tidegate-controller",
        ):
            obj["spec"]["template"]["spec"]["containers"][0]["args"].append("--record-workloads")
        if image and obj["kind"] == "Deployment":
            for container in obj["spec"]["template"]["spec"]["containers"]:
                container["image"] = image
        if webhook_url and obj["kind"] == "Deployment":
            obj["metadata"].setdefault("annotations", {})[WEBHOOK_URL] = webhook_url.rstrip("/")
        if webhook_url and obj["kind"] == "MutatingWebhookConfiguration":
            for webhook in obj["webhooks"]:
                path = webhook["clientConfig"]["service"]["path"]
                webhook["clientConfig"] = {"url": webhook_url.rstrip("/") + path}
    return install


def _observing() -> Iterator[Json]:
    selection = yaml.safe_load((MANIFESTS / "observe" / "selection.yaml").read_bytes())
    for name in selection["files"]:
        for obj in yaml.safe_load_all((MANIFESTS / "base" / name).read_bytes()):
            if obj["kind"] == "Deployment":
                pod = obj["spec"]["template"]["spec"]
                del pod["priorityClassName"]
                pod["containers"][0]["args"].append(OBSERVE)
                yield yaml.safe_load((MANIFESTS / "observe" / "role.yaml").read_bytes())
            if f"{obj['kind']}/{obj['metadata']['name']}" not in selection["without"]:
                yield obj


def to_yaml(install: Iterable[Json]) -> str:
    return yaml.dump_all(install, Dumper=_Dumper, sort_keys=False, width=120)


def _build(directory: Path) -> Iterator[Json]:
    """What `kustomize build` makes of a directory, for the few features that the shipped ones use."""
    kustomization = yaml.safe_load((directory / "kustomization.yaml").read_bytes())
    if unknown := kustomization.keys() - _UNDERSTOOD:
        raise ValueError(f"{directory} uses {', '.join(sorted(unknown))}: build it with kustomize instead")
    for name in kustomization["resources"]:
        yield from yaml.safe_load_all((directory / name).read_bytes())
    for generator in kustomization.get("configMapGenerator", ()):
        yield {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {
                "name": generator["name"],
                "namespace": generator["namespace"],
                "labels": generator["options"]["labels"],
            },
            "data": {name: (directory / name).read_text("utf-8") for name in generator["files"]},
        }


class _Dumper(yaml.SafeDumper):
    """YAML for people to read and diff: no anchors, and text of several lines as a block."""

    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", text, style="|" if "\n" in text else None)


_Dumper.add_representer(str, _Dumper.represent_text)
