"""How the supervisor talks to the controller, the kubelet's hooks and the script: through files."""

import os
import subprocess
import sys
from contextlib import suppress
from typing import NamedTuple, Tuple

HERE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))


class Member(NamedTuple):
    uid: str
    ip: str


class Listing(NamedTuple):
    members: Tuple[Member, ...] = ()
    least: int = 1
    released: bool = False

    def includes(self, uid: str) -> bool:
        return any(member.uid == uid for member in self.members)


def read_listing() -> Listing:
    """The kubelet replaces the file at one stroke. It is empty until the controller has written a list."""
    with open(os.path.join(HERE, "hosts")) as file:
        head, *rows = [line.split() for line in file] or [[]]
    if head[:1] != ["v1"]:
        return Listing()
    settings = dict(word.partition("=")[::2] for word in head[1:])
    members = tuple(Member(*row[:2]) for row in rows if len(row) > 1)
    return Listing(members, int(settings.get("min", 1)), "released" in settings)


class Flag:
    """A file beside the notice."""

    def __init__(self, name: str) -> None:
        self._path = f"{os.path.splitext(os.environ['TIDEGATE_NOTICE'])[0]}.{name}"

    def __bool__(self) -> bool:
        return os.path.exists(self._path)

    def set(self) -> None:
        open(self._path, "w").close()

    def clear(self) -> None:
        with suppress(FileNotFoundError):
            os.remove(self._path)


class Notice:
    """It always exists, so that a script can read it as well as look at its size."""

    def __init__(self) -> None:
        self._path = os.environ["TIDEGATE_NOTICE"]
        self.write("")

    def __bool__(self) -> bool:
        return os.path.getsize(self._path) > 0

    def give(self) -> None:
        self.write("save, and exit with 75\n")
        if os.path.exists(os.path.join(HERE, "signal")):
            subprocess.call(["/bin/sh", os.path.join(HERE, "signal.sh")])

    def write(self, text: str) -> None:
        with open(self._path, "w") as file:
            file.write(text)


def say(text: str) -> None:
    print(f"tidegate: {text}", file=sys.stderr, flush=True)
