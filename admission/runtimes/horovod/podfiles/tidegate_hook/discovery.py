"""Takes the place of Horovod's discovery script: the controller's list, as the roster lets it through."""

import contextlib
import itertools
import time
from pathlib import Path
from typing import Any, Dict

from .listing import read_listing
from .roster import Roster
from .session import log

COMPLAIN_EVERY = 30
MOST_NAMED = 16


class Discovery:
    """The driver asks every second, holding its own lock."""

    def __init__(self, roster: Roster, hosts_file: Path, complaint_file: Path) -> None:
        self.roster = roster
        self.driver: Any = None
        self._hosts_file = hosts_file
        self._complaint_file = complaint_file
        self._complain_at = 0.0
        self._listing = read_listing(hosts_file)
        self._ticks = itertools.cycle(("tidegate-tick", "tidegate-tock"))

    def find_available_hosts_and_slots(self) -> Dict[str, int]:
        listing = self._listing = read_listing(self._hosts_file) or self._listing
        assert listing
        now = time.monotonic()
        names = self.roster.stands_still(-(-listing.min_np // listing.slots), now)
        slots = dict.fromkeys(names or self.roster.offer(listing.hosts, now), listing.slots)
        if self.driver:
            # The driver announces a change once, and ranks that are resetting miss it. A host without slots
            # whose name keeps changing has it compare the list with the ranks every second.
            slots[next(self._ticks)] = 0
        self._complain(now)
        return slots

    def _complain(self, now: float) -> None:
        """Leaves a line for hooked.sh, in the format of admission/runtimes/horovod/hosts.py."""
        unusable = list(self.roster.unusable(now).items())[:MOST_NAMED] if now >= self._complain_at else []
        if unusable:
            self._complain_at = now + COMPLAIN_EVERY
            log("asking to replace " + ", ".join(f"{host.name} ({trouble})" for host, trouble in unusable))
            named = " ".join(f"{host.uid}={trouble}" for host, trouble in unusable)
            with contextlib.suppress(OSError):  # Training may have filled /dev/shm.
                self._complaint_file.write_text(f"tidegate: unusable {named}\n")
