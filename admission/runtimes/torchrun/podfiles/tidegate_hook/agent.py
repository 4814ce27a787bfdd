"""torchrun's own agent, in a child process, for one run at a fixed size.

The child is a fork, so it need not import torch again. When its ranks have ended, it waits for the group's
verdict. If that is the end of the job, it goes on as torchrun would have, with the same report and exit code.
"""

import copy
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from typing import Any, Callable, Dict, List, Optional, Set

from .files import Notice
from .group import Group

SAVED = 75
STORE_PATIENCE = 10.0


def fixed(config: Any, group: Group) -> Any:
    """torchrun's configuration for a static rendezvous of exactly this group."""
    config, ip = copy.copy(config), group.members[0].ip
    config.min_nodes = config.max_nodes = len(group.members)
    config.rdzv_backend = "static"
    config.rdzv_endpoint = f"[{ip}]:{group.port}" if ":" in ip else f"{ip}:{group.port}"
    config.rdzv_configs = {"rank": group.rank, "timeout": 900}
    config.max_restarts = 0
    config.monitor_interval = min(config.monitor_interval, 0.1)
    return config


class Agent:
    def __init__(self) -> None:
        sys.stdout.flush()
        sys.stderr.flush()
        parents, childs = socket.socketpair()
        self._pid = os.fork()
        self.is_child = not self._pid
        self._link, other = (childs, parents) if self.is_child else (parents, childs)
        other.close()
        self._link.setblocking(self.is_child)
        self._heard = b""
        self._kill_at: Optional[float] = None
        self._ranks: Set[int] = set()
        self._gone = False

    # In the child.

    def run(self, launch: Callable[[], Any], notice: Notice) -> Any:
        os.setpgid(0, 0)  # A terminal's Ctrl-C then comes once, from the supervisor.
        poll = subprocess.Popen.poll

        def poll_rank(process: "subprocess.Popen[Any]") -> Optional[int]:
            """To the agent a rank that has saved has succeeded, or it would kill those that still save."""
            code = poll(process)
            if code == SAVED and not hasattr(process, "has_saved"):
                vars(process)["has_saved"] = True
                self._link.sendall(b"saved ")
            return 0 if code == SAVED and notice else code

        subprocess.Popen.poll = poll_rank  # type: ignore[assignment,method-assign]
        _fail_at_once()
        try:
            result = launch()
        except BaseException as error:
            codes = [failure.exitcode for failure in getattr(error, "failures", {}).values()]
            self._await_verdict(b"saved failed " if SAVED in codes else b"failed ")
            raise
        self._await_verdict(b"finished ")
        subprocess.Popen.poll = poll  # type: ignore[method-assign]
        return result

    def _await_verdict(self, outcome: bytes) -> None:
        with suppress(OSError):
            self._link.sendall(outcome)
            if self._link.recv(1):
                return
        os._exit(1)

    # In the supervisor.

    def news(self) -> Set[str]:
        """`saved` once a rank has exited with 75; then `finished` or `failed`."""
        if self._kill_at is not None and time.monotonic() > self._kill_at:
            self._kill()
        with suppress(BlockingIOError):
            data = self._link.recv(4096)
            self._heard += data
            self._gone = not data
        words = set(self._heard.decode().split())
        return words | {"failed"} if self._gone and "finished" not in words else words

    def send(self, number: int) -> None:
        self._ranks |= _descendants(self._pid)
        os.kill(self._pid, number)

    def stop(self, grace: float) -> None:
        """The agent passes SIGTERM on to its ranks. Those that are left after the grace period are killed."""
        if self._kill_at is None:
            self.send(signal.SIGTERM)
        self._kill_at = min(self._kill_at or float("inf"), time.monotonic() + grace)

    def _kill(self) -> None:
        for pid in (*self._ranks, *_descendants(self._pid), self._pid):
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        self._ranks = set()

    def discard(self) -> None:
        """No rank may outlive its run, or it would keep its GPU from the next."""
        self._kill()
        self._link.close()
        os.waitpid(self._pid, 0)

    def conclude(self) -> int:
        """Lets it end as torchrun does. Returns its exit code."""
        with suppress(OSError):
            self._link.sendall(b"!")
        status = os.waitpid(self._pid, 0)[1]
        return os.WEXITSTATUS(status) if os.WIFEXITED(status) else 128 + os.WTERMSIG(status)


def _fail_at_once() -> None:
    """In older releases, an agent whose rank has failed waits five minutes for the others to end."""
    agent = sys.modules["torch.distributed.elastic.agent.server.api"].SimpleElasticAgent
    barrier = agent._exit_barrier
    agent._exit_barrier = lambda it: None if it.get_worker_group().state.name == "FAILED" else barrier(it)


def await_store(group: Group) -> None:
    """torch waits a second or more before it tries again to reach a store that was not up."""
    until = time.monotonic() + STORE_PATIENCE
    while group.rank and time.monotonic() < until:
        with suppress(OSError), socket.create_connection((group.members[0].ip, group.port), 1):
            return
        time.sleep(0.01)


def _descendants(root: int) -> Set[int]:
    children: Dict[int, List[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
            children.setdefault(int(file.read().rpartition(b")")[2].split()[1]), []).append(int(name))
    found, parents = set(), [root]
    while parents:
        for child in children.get(parents.pop(), ()):
            found.add(child)
            parents.append(child)
    return found
