"""Quota that Kueue has reserved for one job."""

from typing import NamedTuple

from admission.model.selectors import Selector
from admission.model.shapes import Toleration


class FlavorConstraints(NamedTuple):
    """The nodes on which a pod set's quota holds."""

    selector: Selector = ()
    tolerations: tuple[Toleration, ...] = ()


class QuotaReservation(NamedTuple):
    workers: int
    flavors: tuple[FlavorConstraints, ...] = ()  # by pod set

    def flavor(self, pod_set: int) -> FlavorConstraints:
        return self.flavors[pod_set] if self.flavors else FlavorConstraints()
