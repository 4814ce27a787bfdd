"""Runs torchrun once for each list of members that the controller publishes.

When the list changes or a pod is told to leave, the ranks get the notice, and are stopped if they have not
exited by the drain timeout. When a run is over, the supervisors agree on why, by these words:

    notice, leaving     a member has given its ranks the notice; it is being deleted
    saved               one of its ranks has exited with 75
    overdue, signalled  it is stopping its ranks: at the drain timeout; because torchrun got a signal
    finished, failed    its ranks have ended
    gone, silent        said of a member whose connection has closed; from which nothing comes
"""

import math
import os
import signal
import time
from typing import Any, Callable, NoReturn, Optional, Set

from .agent import Agent, await_store, fixed
from .files import Flag, Notice, read_listing, say
from .group import POLL, Group, gather

SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)
OWN_FAILURE_PATIENCE = 5.0  # after a crash elsewhere, for ranks here to fail with a message of their own


def supervise(launch_agent: Callable[..., Any], config: Any, *arguments: Any, **options: Any) -> Any:
    """In place of torchrun's `launch_agent`. It returns in the child whose run was the job's last."""
    supervisor = Supervisor(config)
    while True:
        group = supervisor.next_group()
        if group is None:
            say("this job was released, so torchrun goes on as it was written")
            supervisor.step_down()
            return launch_agent(config, *arguments, **options)
        agent = Agent()
        if agent.is_child:
            supervisor.restore_signals()
            group.forget()
            await_store(group)
            static = fixed(config, group)
            return agent.run(lambda: launch_agent(static, *arguments, **options), supervisor.notice)  # noqa: B023
        supervisor.follow(group, agent)


class Supervisor:
    def __init__(self, config: Any) -> None:
        self.me = os.environ["TIDEGATE_POD_UID"]
        self.drain = float(os.environ["TIDEGATE_DRAIN_SECONDS"])
        self.grace = float(os.environ["TIDEGATE_GRACE_SECONDS"]) / 2  # The rest is for the user's own hook.
        self.restarts_left = config.max_restarts
        self.notice, self.heeded = Notice(), Flag("notice.heeded")
        self.ready, self.busy, self.leaving = Flag("ready"), Flag("busy"), Flag("leaving")
        self.signal: Optional[int] = None
        self._handlers = {number: signal.getsignal(number) for number in SIGNALS}
        for number in SIGNALS:
            signal.signal(number, self._note_signal)
        self.leaving.clear()
        self.busy.set()
        self.ready.set()

    def _note_signal(self, number: int, _frame: Any) -> None:
        self.signal = number

    def restore_signals(self) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def step_down(self) -> None:
        self.busy.clear()
        self.restore_signals()

    def _exit(self, code: int) -> NoReturn:
        if code:  # After a success, the pod's deletion waits for whatever its command does next.
            self.busy.clear()
            self.ready.clear()
        os._exit(code)

    # Between runs.

    def next_group(self) -> Optional[Group]:
        """None if Tidegate governs the job no more."""
        self.notice.write("")
        self.heeded.clear()
        told = None
        while True:
            if self.signal:
                self._exit(128 + self.signal)
            listing = read_listing()
            if self.leaving:
                self.busy.clear()
            elif listing.released:
                return None
            elif listing.includes(self.me) and len(listing.members) >= listing.least:
                group = gather(
                    listing.members,
                    self.me,
                    lambda: not (self.signal or self.leaving) and read_listing() == listing,  # noqa: B023
                )
                if group:
                    say(f"starting as node {group.rank} of {len(group.members)}")
                    return group
                continue
            elif listing != told and listing.includes(self.me):
                say(f"waiting for more nodes: it has {len(listing.members)}, and needs {listing.least}")
            told = listing
            time.sleep(POLL)

    # During a run.

    def follow(self, group: Group, agent: Agent) -> None:
        """Returns if there is to be another run."""
        said, everyone = group.said, {member.uid for member in group.members}
        noticed_at = failure_at = math.inf
        passed_on = False
        while self.me not in _ended(group) or everyone - _ended(group) - group.out_of_touch():
            group.exchange()
            now, listing = time.monotonic(), read_listing()
            for word in sorted(agent.news(), reverse=True):  # `saved` must be heard before the end is
                group.tell(word)
            if self.leaving:
                group.tell("leaving")
            if noticed_at == math.inf and (
                said["notice"] or self.leaving or listing.members != group.members
            ):
                noticed_at = now
                group.tell("notice")
                self.notice.give()
                say("the job's nodes are changing, so its ranks have the notice to save")
            if said["failed"]:
                failure_at = min(failure_at, now)

            if self.me in _ended(group):
                if self.signal:
                    break
            elif self.signal:
                group.tell("signalled")
                if not passed_on:
                    agent.send(self.signal)
                passed_on = True
            elif (said["gone"] | {uid for uid in said["silent"] if not listing.includes(uid)}) - _ended(
                group
            ):
                agent.stop(0)  # Without that member its ranks can only hang, or fail.
            elif now > noticed_at + self._time_to_save(group):
                group.tell("overdue")
                agent.stop(self.grace)
            elif said["overdue"] or said["signalled"] or now > failure_at + OWN_FAILURE_PATIENCE:
                agent.stop(self.grace)
        group.close()
        self._judge(group, agent)

    def _time_to_save(self, group: Group) -> float:
        """If all pods leave, the job is paused or deleted, and may not have asked for time to save."""
        all_leave = len(group.said["leaving"]) == len(group.members)
        saves = self.heeded or "TIDEGATE_SAVES_AT_STOP" in os.environ
        return min(self.drain, self.grace) if all_leave and not saves else self.drain

    def _judge(self, group: Group, agent: Agent) -> None:
        said = group.said
        resized = said["notice"] and said["saved"]
        if len(said["finished"]) == len(group.members) and not resized:
            self._exit(agent.conclude())
        if self.signal and not self.leaving and self.me in said["failed"]:
            self._exit(agent.conclude() or 1)
        if said["overdue"]:
            say(
                "the ranks did not exit in time after the notice, and were stopped; "
                "the steps since their last checkpoint are lost; see TIDEGATE_NOTICE"
            )
            staying = (member.uid for member in group.members if member.uid not in said["leaving"])
            if next(staying, None) == self.me:
                Flag("ignored").set()
        elif len(_ended(group)) < len(group.members) or said["silent"] or said["signalled"]:
            say("a node was lost, so training goes on from the last checkpoint")
        elif resized:
            say("the ranks have saved" + (", though some then failed" if said["failed"] else ""))
        elif self.restarts_left > 0:
            self.restarts_left -= 1
            say(f"a rank has failed; starting again, with {self.restarts_left} of --max-restarts left")
        else:
            say("a rank has failed, and --max-restarts allows no more")
            self._exit(agent.conclude() or 1)
        agent.discard()


def _ended(group: Group) -> Set[str]:
    return group.said["finished"] | group.said["failed"]
