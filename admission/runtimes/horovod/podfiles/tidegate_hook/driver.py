"""Extends Horovod's elastic driver, so that a worker that fails while joining does not fail the job.

Horovod trains in rounds. Between two, every rank waits for the driver to hand out the new ranks, with no
time limit. It then gives the newcomers 30 s to appear, and aborts if one does not. So the ranks are kept in
the first wait until all newcomers have appeared, and the round is planned again if one never does.
"""

import contextlib
import copy
import os
import shlex
import sys
import threading
import time
from typing import Any, Callable, List, Tuple

from .discovery import Discovery
from .session import log

NOTIFY_SECONDS = 2
POLL_SECONDS = 0.1


class Rounds:
    """Comes before Horovod's ElasticDriver among a class's bases, and uses its private parts."""

    discovery: Discovery
    between_rounds = False

    def start(self: Any, *args: Any) -> None:
        server = self._rendezvous._httpd
        report = server.handle_error
        # A rank that was let go while it waited cannot hear its answer, which is not worth a traceback.
        server.handle_error = lambda *a: isinstance(sys.exc_info()[1], ConnectionError) or report(*a)
        super().start(*args)  # type: ignore[misc]

    def _activate_workers(self: Any, minimum: int) -> None:
        roster = self.discovery.roster
        with self._wait_hosts_cond:  # discovery runs only while this waits, so it sees no half-made round
            self.discovery.driver, self.between_rounds = self, True
            first = not self.host_assignments
            try:
                while True:
                    roster.busy = set()
                    super()._activate_workers(minimum)  # type: ignore[misc]
                    roster.busy = set(self.host_assignments)
                    if first or self._newcomers_appear():
                        break
                    self._abandon_round()
                roster.trained = set(roster.busy)
            finally:
                self.between_rounds = False
                self._wait_hosts_cond.notify_all()

    def _newcomers_appear(self: Any) -> bool:
        roster = self.discovery.roster
        deadline = time.monotonic() + self._timeout
        while not any(roster.known[name].failed for name in roster.busy):
            arrived = self._rendezvous._httpd.cache.get("global", {})
            late = [
                roster.known[name]
                for name in roster.busy - roster.trained
                if any(str(slot.rank) not in arrived for slot in self.host_assignments[name])
            ]
            if not late:
                return True
            if not all(map(roster.wanted, late)):
                break
            for session in late:
                session.crashed = session.crashed or time.monotonic() > deadline
            self._wait_hosts_cond.wait(POLL_SECONDS)
        return False

    def _abandon_round(self: Any) -> None:
        """Stops all newcomers, whose ranks are now wrong. Those that are still wanted start again."""
        roster = self.discovery.roster
        out = [roster.known[n] for n in roster.busy if n not in roster.trained or roster.known[n].failed]
        log("a worker failed or was called away before the new ranks met; planning them again")
        for session in out:
            session.dismissed = True
            self._host_manager.blacklist(session.name)  # which also ends the ssh of each of its ranks
        # A process left over from this round could announce itself under a rank of the next.
        self._wait_until(lambda: all(s.exits >= len(self.host_assignments[s.name]) for s in out))
        for session in out:
            session.close()
        self._wait_until(lambda: all(session.ended for session in out))

    def _wait_until(self: Any, condition: Callable[[], bool]) -> None:
        while not condition():
            self._wait_hosts_cond.wait(POLL_SECONDS)

    def run_rank(self: Any, execute: Any, command: str, slot: Any, events: List[Any]) -> Tuple[int, float]:
        session = self.discovery.roster.known[slot.hostname]
        remote = f"cd {shlex.quote(os.getcwd())} 2>/dev/null; TIDEGATE_SESSION={session.token} {command}"
        # A session's name does not resolve, so Horovod is given the whole ssh command to run locally.
        local = copy.copy(slot)
        local.hostname = "127.0.0.1"
        code, ended_at = execute(" ".join(map(shlex.quote, [*session.ssh, remote])), local, events)
        with self._wait_hosts_cond:
            session.exits += 1
            expected = session.closed.is_set() or not self.has_rank_assignment(slot.hostname, slot.local_rank)
            if not expected and (code or self.between_rounds):
                session.crashed = True
            # An exit reported between rounds would be counted in the next one, and end that too early.
            self._wait_hosts_cond.wait_for(lambda: not self.between_rounds)
        return code, ended_at

    def get_worker_client(self, slot_info: Any) -> Any:
        client = super().get_worker_client(slot_info)  # type: ignore[misc]
        return client and Notifier(client)


class Notifier:
    """Bounds a call to rank 0, which the driver makes under its lock, and which hangs on a lost node."""

    def __init__(self, client: Any) -> None:
        self._client = client

    def notify_hosts_updated(self, *args: Any) -> None:
        thread = threading.Thread(target=self._notify, args=args, daemon=True)
        thread.start()
        thread.join(NOTIFY_SECONDS)

    def _notify(self, *args: Any) -> None:
        with contextlib.suppress(Exception):  # the next tick tries again
            self._client.notify_hosts_updated(*args)


def steer(launch: Any, gloo_run: Any, discovery: Discovery) -> None:
    make_execute, pad_rank = gloo_run._exec_command_fn, gloo_run._pad_rank

    def execute_over_sessions(settings: Any) -> Any:
        execute = make_execute(settings)
        return lambda *args: discovery.driver.run_rank(execute, *args)

    launch.discovery.HostDiscoveryScript = lambda *_: discovery
    gloo_run.ElasticDriver = type("Driver", (Rounds, gloo_run.ElasticDriver), {"discovery": discovery})
    gloo_run._exec_command_fn = execute_over_sessions
    # --output-filename fails when the start barrier is one process.
    gloo_run._pad_rank = lambda rank, size: pad_rank(rank, max(size, 2))
