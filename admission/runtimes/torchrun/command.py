"""Reads the `torchrun` calls in a container's command, as its own parser would.

Flags beat `PET_*` variables, the last repeat wins, a flag may be shortened to a prefix, and parsing stops at
the training script.
"""

import re
from typing import NamedTuple

from admission.model.keys import Json
from admission.runtimes.shell import Unreadable, Words, container_commands, is_literal, program_in

_PROGRAMS = {"torchrun", "torch.distributed.run", "-mtorch.distributed.run", "torch.distributed.launch"}
_SWITCHES = ("--standalone", "--module", "--no-python", "--run-path", "--use-env", "--virtual-local-rank")
_READ = ("--nnodes", "--nproc-per-node", "--rdzv-endpoint", "--standalone")
_SHELL_DEFAULT = re.compile(r":[-=?+]")  # as in ${NODES:-2}
_OWN_NODE = ("localhost", "127.0.0.1")


class Call(NamedTuple):
    nnodes: str | None = None
    nproc: str | None = None
    alone: bool = False  # It meets no other node.

    @property
    def has_range(self) -> bool:
        low, _, high = _SHELL_DEFAULT.sub("", self.nnodes or "").partition(":")
        return high not in ("", low)


def calls_in(container: Json) -> list[Call]:
    """None are found in a command that cannot be read."""
    try:
        commands = container_commands(container)
    except Unreadable:
        return []
    found = (program_in(words, _PROGRAMS)[1] for words in commands)
    return [_call(container, words) for words in found if words and words[0] not in ("-h", "--help")]


def call_of_env(container: Json) -> Call:
    """What is known of a call that a script or an entrypoint makes."""
    return _call(container, ())


def _call(container: Json, words: Words) -> Call:
    env = {each.get("name"): each.get("value") for each in container.get("env") or ()}
    flags = {flag: env.get("PET_" + flag[2:].upper().replace("-", "_")) for flag in _READ}
    rest, given, settled = iter(words), set[str](), set[str]()
    for word in rest:
        if word == "--" or (not word.startswith("-") and is_literal(word)):
            break
        if not word.startswith("-"):  # More flags, or else the script, whose own may repeat them.
            settled |= given
        name, equals, value = word.partition("=")
        name = name.replace("_", "-")
        if name == "-m" or any(switch.startswith(name) for switch in _SWITCHES):
            value = "1"
        elif not equals and name.startswith("-") and (name.startswith("--") or len(name) == 2):
            value = next(rest, "")
        if len(meant := [flag for flag in _READ if flag.startswith(name)]) == 1 and meant[0] not in settled:
            flags[meant[0]] = value
            given.add(meant[0])
    nnodes, nproc, endpoint, standalone = (
        None if flags[each] is None else str(flags[each]) for each in _READ
    )
    return Call(nnodes, nproc, standalone not in (None, "0") or (endpoint or "").startswith(_OWN_NODE))


def training_container(spec: Json) -> Json:
    """The one that calls torchrun; else the one that the training operator takes for it; else the first."""
    containers: list[Json] = spec.get("containers") or [{}]
    named = (each for each in containers if each.get("name") == "pytorch")
    return next(filter(calls_in, containers), None) or next(named, containers[0])
