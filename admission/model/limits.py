"""Limits on the size of a pod template. They are far above real use, and bound what one job can cost."""

from collections.abc import Iterator

from admission.model.constraints import parse_ports
from admission.model.errors import InvalidField
from admission.model.keys import Json
from admission.model.rules import MAX_TERMS, hard_spread, required_terms
from admission.model.selectors import PREFERRED, REQUIRED

MAX_CONTAINERS = 128
MAX_RESOURCES = 64
MAX_HOST_PORTS = 1024
MAX_NODE_TERMS = 256
MAX_TOLERATIONS = 256
MAX_CLAIMS = 256
MAX_EXPRESSIONS = 1024
MAX_VALUES = 20_000
MAX_NAME = 253  # Kubernetes has no object with a longer name.
MAX_KEY = MAX_NAME + 64  # of a label, a taint or a resource, with its prefix


def check_name(name: object, field: str, most: int = MAX_NAME) -> None:
    if isinstance(name, str) and len(name) > most:
        raise InvalidField(
            field, f"has a name of {len(name)} characters, and the limit is {most}; shorten it"
        )


def check_limits(spec: Json, field: str) -> None:
    """Raises InvalidField."""
    containers = [*(spec.get("containers") or ()), *(spec.get("initContainers") or ())]
    stated = [each.get("resources") or {} for each in (spec, *containers)]
    resources = {name for each in stated for side in ("requests", "limits") for name in each.get(side) or ()}
    affinity, volumes = spec.get("affinity") or {}, spec.get("volumes") or ()
    node_affinity = affinity.get("nodeAffinity") or {}
    node_terms = (node_affinity.get(REQUIRED) or {}).get("nodeSelectorTerms") or ()
    expressions = list(_expressions([affinity, hard_spread(spec), {"matchLabels": spec.get("nodeSelector")}]))
    claims = [each for each in volumes if "persistentVolumeClaim" in each or "ephemeral" in each]
    for where, what, count, most in (
        ("containers", "containers and init containers", len(containers), MAX_CONTAINERS),
        ("containers", "different resources", len(resources), MAX_RESOURCES),
        ("containers", "host ports", len(parse_ports(spec)), MAX_HOST_PORTS),
        (
            "affinity.nodeAffinity",
            "terms",
            len(node_terms) + len(node_affinity.get(PREFERRED) or ()),
            MAX_NODE_TERMS,
        ),
        ("affinity.podAffinity", "required terms", len(required_terms(spec, "podAffinity")), MAX_TERMS),
        (
            "affinity.podAntiAffinity",
            "required terms",
            len(required_terms(spec, "podAntiAffinity")),
            MAX_TERMS,
        ),
        ("topologySpreadConstraints", "DoNotSchedule constraints", len(hard_spread(spec)), MAX_TERMS),
        ("affinity", "expressions, with the node selector", len(expressions), MAX_EXPRESSIONS),
        ("affinity", "values in its expressions", sum(len(values) for _, values in expressions), MAX_VALUES),
        ("tolerations", "tolerations", len(spec.get("tolerations") or ()), MAX_TOLERATIONS),
        ("volumes", "volume claims", len(claims), MAX_CLAIMS),
        ("resourceClaims", "claims", len(spec.get("resourceClaims") or ()), MAX_CLAIMS),
    ):
        if count > most:
            raise InvalidField(f"{field}.{where}", f"has {count} {what}, and the limit is {most}; use fewer")

    for name in ("priorityClassName", "runtimeClassName"):
        check_name(spec.get(name), f"{field}.{name}")
    for volume in claims:
        template = (volume.get("ephemeral") or {}).get("volumeClaimTemplate") or {}
        check_name((volume.get("persistentVolumeClaim") or {}).get("claimName"), f"{field}.volumes")
        check_name((template.get("spec") or {}).get("storageClassName"), f"{field}.volumes")
    for claim in spec.get("resourceClaims") or ():
        for name in claim.values():
            check_name(name, f"{field}.resourceClaims")
    for name in resources:
        check_name(name, f"{field}.containers", MAX_KEY)
    for key, values in expressions:
        for text in (key, *values):
            check_name(text, f"{field}.affinity", MAX_KEY)
    for toleration in spec.get("tolerations") or ():
        for name in toleration.values():
            check_name(name, f"{field}.tolerations", MAX_KEY)


def _expressions(value: object) -> Iterator[tuple[object, list[object]]]:
    """Each key that is matched against labels anywhere in a value, with what it is compared to."""
    if isinstance(value, list):
        for item in value:
            yield from _expressions(item)
    elif isinstance(value, dict):
        if "operator" in value or "topologyKey" in value:
            yield (
                value.get("key") or value.get("topologyKey"),
                value.get("values") or value.get("namespaces") or [],
            )
        for name, item in value.items():
            if name == "matchLabels":
                yield from ((key, [each]) for key, each in (item or {}).items())
            elif name != "values":
                yield from _expressions(item)
