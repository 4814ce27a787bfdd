"""The volumes and devices that a pod claims, by name. The planner looks them up."""

from typing import NamedTuple

from admission.model.keys import Json
from admission.model.volumes import VolumeClaim, parse_volume_claim

VOLUME, DEVICES = "PersistentVolumeClaim", "ResourceClaim"


class Claims(NamedTuple):
    volumes: tuple[str, ...] = ()
    ephemeral: tuple[VolumeClaim, ...] = ()  # Each pod gets its own.
    devices: tuple[str, ...] = ()
    device_templates: tuple[tuple[str, str], ...] = ()  # the pod's name for the claim, and the template's

    def shared(self) -> list[str]:
        """Those that other pods can use too, as messages call them."""
        return [
            *(f"{VOLUME} {name}" for name in self.volumes),
            *(f"{DEVICES} {name}" for name in self.devices),
        ]


NO_CLAIMS = Claims()


def parse_claims(spec: Json) -> Claims:
    volumes, devices, ephemeral, templates = dict[str, None](), dict[str, None](), [], []
    for volume in spec.get("volumes") or ():
        if claim := volume.get("persistentVolumeClaim"):
            volumes[claim["claimName"]] = None
        elif own := volume.get("ephemeral"):
            ephemeral.append(parse_volume_claim(own.get("volumeClaimTemplate") or {}))
    for entry in spec.get("resourceClaims") or ():
        source = entry.get("source") or entry  # Before 1.31, the names were one level down.
        if name := source.get("resourceClaimName"):
            devices[name] = None
        else:
            templates.append((entry["name"], source.get("resourceClaimTemplateName") or ""))
    if not (volumes or ephemeral or devices or templates):
        return NO_CLAIMS
    return Claims(tuple(volumes), tuple(ephemeral), tuple(devices), tuple(templates))
