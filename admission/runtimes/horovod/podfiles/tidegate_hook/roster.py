"""Decides which hosts Horovod is offered, and when the launcher lets go of a worker.

A session is opened for each listed pod, offered once it has answered, withdrawn when the pod should leave,
and closed when Horovod no longer needs it. A name is never offered twice: Horovod blacklists a failed name
for good, and would rank a returning host behind newcomers that have no state to share.
"""

from collections import Counter
from typing import Callable, Dict, List, Optional, Sequence, Set

from .listing import Host
from .session import Session, has_notice, log, notice_file

# Hosts that are listed together should cost one pause, so the first to answer wait this long for the rest.
GATHER_SECONDS = 5
MAX_RETRY_SECONDS = 60
# A worker is unusable once ssh has not reached it for this long, or its ranks have crashed this often.
UNREACHABLE_SECONDS = 60
CRASHES, CRASHES_WITHIN = 3, 3600
# When a job is stopped, its workers can hear of that before its launcher does. Ranks that were left too few
# to train would wait for more, and never see the notice.
NOTICE_PATIENCE = 5


class Roster:
    def __init__(self, connect: Callable[[Host], Session]) -> None:
        # By the names that Horovod uses. The driver keeps the two sets.
        self.known: Dict[str, Session] = {}
        self.trained: Set[str] = set()  # these hold the model
        self.busy: Set[str] = set()  # stopping one of these now would cost steps

        self._connect = connect
        self._sessions: Dict[Host, Session] = {}
        self._offered: List[Session] = []
        self._listed_at: Dict[Host, float] = {}
        self._heard_at: Dict[Host, float] = {}
        self._crashed_at: Dict[Host, List[float]] = {}
        self._retry_at: Dict[Host, float] = {}
        self._complaints: Dict[Host, str] = {}
        self._stays: Counter[str] = Counter()
        self._short_since: Optional[float] = None

    def offer(self, hosts: Sequence[Host], now: float) -> List[str]:
        """The names to train on, given the controller's list."""
        self._listed_at = {host: self._listed_at.get(host, now) for host in hosts}
        self._heard_at.update((host, now) for host, session in self._sessions.items() if session.answered)
        self._withdraw()
        self._let_go(now)
        for host in hosts:
            if host not in self._sessions and now >= self._retry_at.get(host, now):
                self._sessions[host] = self._connect(host)
        self._add_newcomers(now)
        return [session.name for session in self._offered]

    def stands_still(self, least: int, now: float) -> Optional[List[str]]:
        """The names that were last offered, if they must stay so that the ranks can heed the notice."""
        staying = sum(not each.leaving for each in self._offered)
        if not notice_file() or staying >= min(least, len(self._offered)):
            self._short_since = None
        elif self._short_since is None:
            self._short_since = now
        awaited = self._short_since is not None and now < self._short_since + NOTICE_PATIENCE
        return [each.name for each in self._offered] if awaited or has_notice() else None

    def unusable(self, now: float) -> Dict[Host, str]:
        """The listed workers that should be replaced, with the trouble in the controller's words."""
        found = {}
        others_answer = any(now < moment + UNREACHABLE_SECONDS / 2 for moment in self._heard_at.values())
        for host, listed_at in self._listed_at.items():
            if sum(now < moment + CRASHES_WITHIN for moment in self._crashed_at.get(host, ())) >= CRASHES:
                found[host] = "crashing"
            elif now >= max(listed_at, self._heard_at.get(host, listed_at)) + UNREACHABLE_SECONDS:
                found[host] = "unreachable" if others_answer else "isolated"
        return found

    def wanted(self, session: Session) -> bool:
        return session.host in self._listed_at and not (
            session.leaving or session.dismissed or session.failed
        )

    def close(self) -> None:
        for session in list(self._sessions.values()):
            session.close()

    def _withdraw(self) -> None:
        holders = [s for s in self._offered if s.name in self.trained and not s.failed]
        # The model lives only in the ranks' memory, so one of them stays until a newcomer has a copy.
        last_copy = [] if any(map(self.wanted, holders)) else holders[:1]
        for session in [s for s in self._offered if not self.wanted(s) and s not in last_copy]:
            self._offered.remove(session)
            if session.crashed or not session.dismissed:
                log(f"{session.name} has failed" if session.failed else f"{session.name} is to leave")

    def _let_go(self, now: float) -> None:
        for host, session in list(self._sessions.items()):
            if session in self._offered or (
                session.name in self.busy if session.name else self.wanted(session)
            ):
                continue
            session.close()
            if self.known.pop(session.name, None):
                log(f"{session.name} has left")
            elif session.ended and not session.answered and self._complaints.get(host) != session.last_words:
                self._complaints[host] = session.last_words
                log(f"no ssh to {host.name} yet: {session.last_words}")
            if session.crashed:
                self._crashed_at.setdefault(host, []).append(now)
            crashes = min(len(self._crashed_at.get(host, ())), 10)
            self._retry_at[host] = now + min(2**crashes - 0.5, MAX_RETRY_SECONDS)
            del self._sessions[host]

    def _add_newcomers(self, now: float) -> None:
        fresh = [session for session in self._sessions.values() if not session.name and self.wanted(session)]
        if any(not s.answered and now < self._listed_at[s.host] + GATHER_SECONDS for s in fresh):
            return
        for session in fresh:
            if session.answered:
                pod = session.host.name
                self._stays[pod] += 1
                session.name = pod if self._stays[pod] == 1 else f"{pod}-stay{self._stays[pod]}"
                self.known[session.name] = session
                self._offered.append(session)
                log(f"{session.name} joins")
