"""What a pod's claims come to, once they have been looked up."""

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from admission.model.reasons import Reason
from admission.model.rules import Sharing
from admission.model.shapes import Confinement, PodInfo


@dataclass
class ClaimNeeds:
    devices: Counter[str] = field(default_factory=Counter)
    confinements: list[Confinement] = field(default_factory=list)
    sharing: list[Sharing] = field(default_factory=list)
    attachments: list[tuple[str, str]] = field(default_factory=list)
    unjudged: list[str] = field(default_factory=list)
    blockers: list[tuple[Reason, str]] = field(default_factory=list)  # why no such pod can start at present
    unbound: list[str] = field(default_factory=list)  # claims that get their volumes when a pod has a node
    reads: set[Hashable] = field(default_factory=set)  # what was looked up, so that a change is noticed
    created: Counter[str] = field(default_factory=Counter)  # by quota entry: the claims made for each pod
    effort: int = 0  # of looking all this up

    def unusable(self, message: str) -> None:
        self.blockers.append((Reason.INVALID, message))
        self.confinements.append(Confinement("of no use until its claims are", ()))

    def cannot_judge(self, *constraints: str) -> None:
        self.unjudged += constraints

    def take(self, resources: Iterable[str], amount: int) -> None:
        self.devices.update(dict.fromkeys(resources, amount))

    def spend(self, effort: int) -> None:
        self.effort += effort

    def applied_to(self, info: PodInfo) -> PodInfo:
        info = info.plus(tuple(self.devices.items())).having(
            confinements=tuple(dict.fromkeys(self.confinements)),
            attachments=tuple(self.attachments),
            unjudged=tuple(dict.fromkeys((*info.shape.unjudged, *self.unjudged))),
        )
        return info._replace(rules=info.rules._replace(sharing=tuple(self.sharing))) if self.sharing else info
