"""Reads the `horovodrun` and `mpirun` calls in a launcher's command, as Horovod's own parser would.

The last repeat of a flag wins, a flag may be shortened to a prefix, and parsing stops at the training
command.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from admission.model.keys import Json
from admission.runtimes.shell import Unreadable, Words, container_commands, is_literal, program_in

NP = "-np"
MIN_NP = "--min-np"
MAX_NP = "--max-np"
SLOTS = "--slots-per-host"
DISCOVERY = "--host-discovery-script"
RESET_LIMIT = "--reset-limit"

_SPELLINGS = {
    **{flag: flag for flag in (NP, MIN_NP, MAX_NP, SLOTS, DISCOVERY, RESET_LIMIT)},
    "--num-proc": NP,
    "--min-num-proc": MIN_NP,
    "--max-num-proc": MAX_NP,
}
_ELASTIC_FLAGS = (MIN_NP, MAX_NP, DISCOVERY)
_TWO_VALUES = "--blacklist-cooldown-range"
_SWITCHES = re.findall(
    r"\S+",
    """--disable-cache --verbose --gloo --mpi --jsrun --tcp --autotune --no-autotune
    --hierarchical-allreduce --no-hierarchical-allreduce --hierarchical-allgather --no-hierarchical-allgather
    --torus-allreduce --no-torus-allreduce --timeline-mark-cycles --no-timeline-mark-cycles
    --stall-check --no-stall-check --mpi-threads-disable --no-mpi-threads-disable
    --log-with-timestamp --log-without-timestamp --log-hide-timestamp --no-log-hide-timestamp
    -prefix-timestamp --prefix-output-with-timestamp""",
)
_ONLY_PRINTS = frozenset({"-h", "--help", "-v", "-V", "--version", "-cb", "--check-build"})
_MPI_LAUNCHERS = frozenset({"mpirun", "mpiexec", "mpiexec.hydra", "orterun"})


@dataclass(frozen=True)
class Call:
    """One `horovodrun` call. `opaque` means that a variable may hold more flags."""

    flags: Mapping[str, str]
    opaque: bool

    @property
    def elastic(self) -> bool:
        return MIN_NP in self.flags or DISCOVERY in self.flags


@dataclass(frozen=True)
class Launch:
    """What a launcher's command shows. `stray_flags` are elastic flags that `horovodrun` never sees."""

    calls: tuple[Call, ...] = ()
    runs_mpirun: bool = False
    stray_flags: tuple[str, ...] = ()
    replaces_pythonpath: bool = False
    unreadable: str | None = None

    @property
    def plainly_static(self) -> bool:
        """There is just one call, and it has no elastic flag."""
        return len(self.calls) == 1 and not self.calls[0].elastic


def read_launch(container: Json) -> Launch:
    try:
        commands = container_commands(container)
    except Unreadable as error:
        return Launch(unreadable=str(error))
    calls: list[Call] = []
    stray: set[str] = set()
    runs_mpirun = False
    for words in commands:
        program, rest = _launcher_in(words)
        if program == "horovodrun":
            call, rest = _parse(rest)
            calls.append(call)
            stray |= _elastic_flags_in(rest) - call.flags.keys()
        elif program:
            runs_mpirun = True
            stray |= _elastic_flags_in(rest)
    replaces_pythonpath = any(
        word.startswith("PYTHONPATH=") and not re.search(r"\$\{?PYTHONPATH", word)
        for words in commands
        for word in words[: len(words) - len(_launcher_in(words)[1])]
    )
    return Launch(tuple(calls), runs_mpirun, tuple(sorted(stray)), replaces_pythonpath)


def _launcher_in(words: Words) -> tuple[str | None, Words]:
    program, rest = program_in(words, {"horovodrun", *_MPI_LAUNCHERS})
    return (program, rest) if rest and rest[0] not in _ONLY_PRINTS else (None, ())


def _parse(words: Words) -> tuple[Call, Words]:
    """Splits `horovodrun`'s arguments into its flags and the training command."""
    flags: dict[str, str] = {}
    opaque = False
    index = 0
    while index < len(words) and words[index] != "--":
        word = words[index]
        if not word.startswith("-"):
            if is_literal(word) or re.search(r"/[\w.-]++$", word):
                break
            opaque = True
            index += 1
            continue
        name, equals, value = word.partition("=")
        taken = 0 if equals else _values_after(name)
        if taken and index + 1 < len(words):
            value = words[index + 1]
        meanings = {flag for spelling, flag in _SPELLINGS.items() if spelling.startswith(name)}
        if len(meanings) == 1:
            flags[meanings.pop()] = value
        index += 1 + taken
    return Call(flags, opaque), words[index:]


def _values_after(name: str) -> int:
    if name in ("-p", "-i", "-H"):
        return 1
    if any(switch.startswith(name) for switch in _SWITCHES) or re.fullmatch(r"-p\d+|-[iH].+", name):
        return 0
    return 2 if _TWO_VALUES.startswith(name) else 1


def _elastic_flags_in(words: Words) -> set[str]:
    return {_SPELLINGS.get(word.partition("=")[0], "") for word in words}.intersection(_ELASTIC_FLAGS)
