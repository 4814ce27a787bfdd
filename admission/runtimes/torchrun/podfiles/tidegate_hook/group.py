"""The supervisors of one run, joined over TCP to the first of them, which passes on what each says.

So all know the same, and can tell a crash from the loss of a node, which to the ranks look alike.
"""

import hashlib
import select
import socket
import time
from collections import defaultdict
from contextlib import ExitStack, suppress
from typing import Callable, Dict, List, Optional, Set, Tuple

from .files import Member

PORT = 29401
POLL = 0.05
BEAT = 1.0
SILENT_AFTER = 10.0


class Line:
    """A connection that carries lines of words."""

    def __init__(self, connection: socket.socket) -> None:
        connection.settimeout(BEAT)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.connection, self.open, self.heard_at = connection, True, time.monotonic()
        self._buffer = b""

    def send(self, text: str) -> None:
        with suppress(OSError):  # Reading tells whether the other end has gone.
            self.connection.sendall(f"{text}\n".encode())

    def receive(self) -> None:
        try:
            data = self.connection.recv(65536)
        except OSError:
            data = b""
        self._buffer += data
        self.open, self.heard_at = bool(data) and len(self._buffer) < 2**20, time.monotonic()

    def take(self) -> Optional[List[str]]:
        line, found, rest = self._buffer.partition(b"\n")
        if not found:
            return None
        self._buffer = rest
        return line.decode(errors="replace").split()


def _receive(lines: List[Line], timeout: float = POLL) -> None:
    """poll, unlike select, takes any number of connections."""
    poller, by_number = select.poll(), {line.connection.fileno(): line for line in lines if line.open}
    for number in by_number:
        poller.register(number, select.POLLIN)
    for number, _ in poller.poll(timeout * 1000):
        by_number[number].receive()


class Group:
    def __init__(self, members: Tuple[Member, ...], me: str, lines: Dict[str, Line], port: int) -> None:
        self.members, self.me, self.port = members, me, port  # the port of torchrun's store, on the first
        self.rank = [member.uid for member in members].index(me)
        self.said: Dict[str, Set[str]] = defaultdict(set)  # by word: who has said it, or of whom it is said
        self._lines, self._beat_at = lines, 0.0
        for line in lines.values():
            line.heard_at = time.monotonic()

    def tell(self, word: str) -> None:
        self._hear(self.me, word, own=True)

    def _hear(self, uid: str, word: str, own: bool = False) -> None:
        about = self.said["silent" if word == "alive" else word]
        if (uid in about) == (word == "alive"):
            about ^= {uid}
            for line in self._lines.values() if own or not self.rank else ():
                line.send(f"{uid} {word}")

    def exchange(self) -> None:
        """Waits a moment for news."""
        _receive(list(self._lines.values()))
        now = time.monotonic()
        for uid, line in self._lines.items():
            for words in iter(line.take, None):
                if len(words) == 2:
                    self._hear(words[0], words[1])
            silent = now > line.heard_at + SILENT_AFTER
            self._hear(uid, "gone" if not line.open else "silent" if silent else "alive")
            if now > self._beat_at:
                line.send("")
        if now > self._beat_at:
            self._beat_at = now + BEAT

    def out_of_touch(self) -> Set[str]:
        """Those of whom nothing more will be heard for now. Without the first member, that is all others."""
        lost = self.said["gone"] | self.said["silent"]
        return {member.uid for member in self.members} - {self.me} if self.members[0].uid in lost else lost

    def close(self) -> None:
        """Closing a connection with unread input would reset it, and could lose what was last said."""
        lines = [line for uid, line in self._lines.items() if uid not in self.said["silent"]]
        for line in lines:
            with suppress(OSError):
                line.connection.shutdown(socket.SHUT_WR)
        until = time.monotonic() + BEAT
        while any(line.open for line in lines) and time.monotonic() < until:
            _receive(lines)
        self.forget()

    def forget(self) -> None:
        for line in self._lines.values():
            line.connection.close()


def gather(members: Tuple[Member, ...], me: str, still_wanted: Callable[[], bool]) -> Optional[Group]:
    """Returns when all members are there with the same list, or with None when that is no longer wanted."""
    token = hashlib.sha256(repr(members).encode()).hexdigest()
    while still_wanted():
        with suppress(OSError), ExitStack() as connections:  # The first is not listening yet, or cannot.
            join = _await_others if me == members[0].uid else _join_first
            group = join(members, me, token, still_wanted, connections)
            if group:
                connections.pop_all()
                return group
        time.sleep(POLL)
    return None


def _bound(ip: str, port: int) -> socket.socket:
    bound = socket.socket(socket.AF_INET6 if ":" in ip else socket.AF_INET)
    with ExitStack() as on_error:
        on_error.enter_context(bound).setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        bound.bind((ip, port))
        on_error.pop_all()
    return bound


def _await_others(
    members: Tuple[Member, ...], me: str, token: str, still_wanted: Callable[[], bool], stack: ExitStack
) -> Optional[Group]:
    others = {member.uid for member in members[1:]}
    unknown: List[Line] = []
    joined: Dict[str, Line] = {}
    with _bound(members[0].ip, PORT) as listener:
        listener.listen(len(members) + 8)
        listener.setblocking(False)
        while len(joined) < len(others):
            if not still_wanted():
                return None
            with suppress(BlockingIOError):
                while True:
                    unknown.append(Line(stack.enter_context(listener.accept()[0])))
            _receive([*unknown, *joined.values()])
            for line in list(unknown):
                words = line.take()
                if words and words[1:] == [token] and words[0] in others:
                    joined[words[0]] = line
                elif words is None and line.open:
                    continue
                else:
                    line.connection.close()
                unknown.remove(line)
            joined = {uid: line for uid, line in joined.items() if line.open}
    for line in unknown:
        line.connection.close()
    with _bound(members[0].ip, 0) as probe:
        port = probe.getsockname()[1]
    for line in joined.values():
        line.send(f"go {port}")
    return Group(members, me, joined, port)


def _join_first(
    members: Tuple[Member, ...], me: str, token: str, still_wanted: Callable[[], bool], stack: ExitStack
) -> Optional[Group]:
    line = Line(stack.enter_context(socket.create_connection((members[0].ip, PORT), BEAT)))
    line.send(f"{me} {token}")
    while line.open and still_wanted():
        _receive([line])
        words = line.take()
        if words and len(words) == 2 and words[0] == "go":
            return Group(members, me, {members[0].uid: line}, int(words[1]))
    return None
