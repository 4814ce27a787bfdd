"""A stand-in for the system bus and systemd-logind, which tells one real kubelet that its node shuts down.

It has a socket of its own, and shuts nothing down.
"""

import array
import itertools
import os
import socket
import threading
from contextlib import suppress
from pathlib import Path
from typing import Self

from jeepney import DBusAddress, HeaderFields, Message, Parser, new_method_return, new_signal

LOGIND = DBusAddress("/org/freedesktop/login1", interface="org.freedesktop.login1.Manager")
# In microseconds. Offered less than it needs, a kubelet would write to /etc/systemd to get more.
LONGEST_DELAY = 24 * 3600 * 10**6
GREETINGS = {
    b"AUTH": b"REJECTED EXTERNAL",
    b"AUTH EXTERNAL": b"OK " + b"0" * 32,
    b"NEGOTIATE_UNIX_FD": b"AGREE_UNIX_FD",
}


class StandInLogind:
    """Give the kubelet `env`. `watched` is set once it has asked to hear of a shutdown."""

    def __init__(self, path: Path) -> None:
        self.env = {"DBUS_SYSTEM_BUS_ADDRESS": f"unix:path={path}"}
        self.watched = threading.Event()
        self._path = path
        self._serials = itertools.count(1)

    def __enter__(self) -> Self:
        self._listener = socket.create_server(str(self._path), family=socket.AF_UNIX)
        threading.Thread(target=self._serve, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._listener.close()
        self._path.unlink()

    def announce_shutdown(self) -> None:
        self._send(new_signal(LOGIND, "PrepareForShutdown", "b", (True,)))

    def _serve(self) -> None:
        self._peer, _ = self._listener.accept()
        with self._peer, self._peer.makefile("rb") as stream, suppress(ConnectionError):
            while (words := stream.readline().strip(b"\0\r\n").split()) not in ([b"BEGIN"], []):
                self._peer.sendall(GREETINGS[b" ".join(words[:2])] + b"\r\n")
            parser = Parser()
            while data := stream.read1():
                for call in parser.feed(data):
                    self._answer(call)

    def _answer(self, call: Message) -> None:
        match call.header.fields[HeaderFields.member]:
            case "Hello":
                self._send(new_method_return(call, "s", (":1.1",)))
            case "Get":
                self._send(new_method_return(call, "v", (("t", LONGEST_DELAY),)))
            case "Inhibit":
                with open(os.devnull) as lock:
                    self._send(new_method_return(call, "h", (lock,)))
            case "AddMatch":
                self._send(new_method_return(call))
                self.watched.set()

    def _send(self, message: Message) -> None:
        descriptors = array.array("i")
        data = message.serialise(next(self._serials), descriptors)
        socket.send_fds(self._peer, [data], descriptors)
