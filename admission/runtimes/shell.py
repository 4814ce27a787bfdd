"""Finds the simple commands that a container would run, without running anything.

Launch commands are often shell scripts. This reads enough of the shell to split one into commands and words,
in time linear in its length, since it runs in a webhook on anyone's input. A word whose value is known only
at run time keeps its `$` or backquote.
"""

import re
import shlex
from collections.abc import Container, Iterator, Mapping, Sequence
from posixpath import basename

from admission.model.keys import Json

Words = Sequence[str]

SHELLS = frozenset({"sh", "ash", "bash", "dash", "ksh", "zsh"})
# Programs whose arguments are not a command to run.
_NOT_WRAPPERS = frozenset(
    {"[", "[[", "cat", "chmod", "echo", "grep", "ls", "pgrep", "printf", "test", "type", "which"}
)
MAX_LENGTH = 64 * 1024
_MAX_NESTING = 3
_MAX_VARIABLES = 256

_PARENTHESES = r"\((?:[^()]++|\((?:[^()]++|\([^()]*+\))*+\))*+\)"
_EXPANSION = rf"\${_PARENTHESES} | \$\{{[^}}]*+\}} | `[^`]*+` | \$(?![({{])"
_WORD = rf"""(?: '[^']*+' | "(?:\\.|[^"\\])*+" | \\. | {_EXPANSION} | [^\s;&|()<>'"\\`$] )++"""
_TOKEN = re.compile(
    rf"""  (?: [^\S\n] | \\\n | \\\Z )++ | \#[^\n]*+ | [<>](?=\()
         | \d*+<<(?!<)-?[ \t]*+ (?P<heredoc>{_WORD})
         | (?: \d*+[<>]++[&|]? | &>>? ) [ \t]*+ (?:{_WORD})?
         | (?P<separator>[;&|()\n])
         | (?P<word>{_WORD})""",
    re.VERBOSE | re.DOTALL,
)
_VARIABLE = re.compile(r"'[^']*+'|\\.|\$(\w++)|\$\{(\w++)\}")


class Unreadable(Exception):
    """The command is too long, or is a script that this module cannot split."""


def is_literal(word: str) -> bool:
    return "$" not in word and "`" not in word


def program_in(words: Words, programs: Container[str]) -> tuple[str | None, Words]:
    """Which of these a command runs, behind any wrappers such as `exec` or `env`, and its arguments."""
    for index, word in enumerate(words):
        if (program := basename(word)) in _NOT_WRAPPERS:
            break
        if program in programs:
            return program, words[index + 1 :]
    return None, ()


def container_commands(container: Json) -> list[Words]:
    """Every simple command in a container's `command` and `args`, with literal variables filled in."""
    argv = [str(word) for word in (*(container.get("command") or ()), *(container.get("args") or ()))]
    env = _literal_env(container)
    _check_length(argv)
    argv = [re.sub(r"\$\$|\$\((\w++)\)", lambda m: env.get(m[1], m[0]) if m[1] else "$", w) for w in argv]
    _check_length(argv)
    if argv and not container.get("command"):
        # The image's entrypoint is unseen, but these arguments make sense only to a shell.
        if argv[0].startswith("-") and _script_of(["sh", *argv]) is not None:
            argv = ["sh", *argv]
        elif len(argv[0].split()) > 1:
            argv = ["sh", "-c", *argv]
    return list(_unwrap(argv, env, _MAX_NESTING)) if argv else []


def _check_length(argv: Words) -> None:
    if sum(len(word) + 1 for word in argv) > MAX_LENGTH:
        raise Unreadable(f"it is longer than {MAX_LENGTH // 1024} KiB")


def _literal_env(container: Json) -> dict[str, str]:
    values = {str(entry.get("name")): str(entry.get("value") or "") for entry in container.get("env") or ()}
    return {name: value for name, value in values.items() if 0 < len(value) <= 256 and is_literal(value)}


def _unwrap(words: Words, env: Mapping[str, str], depth: int) -> Iterator[Words]:
    script = _script_of(words)
    if script is None:
        yield words
    elif depth == 0:
        raise Unreadable("its shells are nested too deeply")
    else:
        env = _unchanged_by(" ".join(words), env)
        for command in _split(script, env):
            yield from _unwrap(command, env, depth - 1)


def _script_of(words: Words) -> str | None:
    """The string that `[wrapper ...] bash -lc STRING` would run."""
    in_shell = takes_script = is_value = False
    for word in words:
        if not in_shell:
            if basename(word) in ("horovodrun", "mpirun", "mpiexec", "torchrun"):
                return None  # a shell after these runs on the workers
            in_shell = basename(word) in SHELLS
        elif is_value:
            is_value = False
        elif not word.startswith(("-", "+")):
            return word if takes_script else None
        elif not word.startswith("--"):
            takes_script |= "c" in word
            is_value = "o" in word.lower()
    return None


def _unchanged_by(script: str, env: Mapping[str, str]) -> dict[str, str]:
    """The variables that are one plain word, and that the script has no way to set."""
    used = re.findall(r"\$\{?(\w++)", script)
    if len(used) > _MAX_VARIABLES or re.search(r"(?:^|[\s;&|(])(?:source|eval|\.)\s", script):
        return {}
    only_read = set(used).difference(re.findall(r"(?<![\w${])\w++", script))
    return {name: env[name] for name in only_read if re.fullmatch(r"[\w./:,=-]{1,64}", env.get(name, ""))}


def _split(script: str, env: Mapping[str, str]) -> Iterator[Words]:
    _check_length([script])
    words: list[str] = []
    heredocs: list[str] = []
    position = 0
    while position < len(script):
        token = _TOKEN.match(script, position)
        if token is None:
            raise Unreadable("it has a quote or a substitution that does not close")
        position = token.end()
        if token["word"]:
            words.append(_value(token["word"], env))
        elif token["heredoc"]:
            heredocs.append(_value(token["heredoc"], {}))
        elif token["separator"]:
            if words:
                yield words
            words = []
            if token["separator"] == "\n":
                position = _skip_heredocs(script, position, heredocs)
                heredocs = []
    if words:
        yield words


def _value(word: str, env: Mapping[str, str]) -> str:
    word = _VARIABLE.sub(lambda m: env.get(m[1] or m[2], m[0]), word.replace("\\\n", ""))
    if not re.search(r"""['"\\]""", word):
        return word
    try:
        return " ".join(shlex.split(word))
    except ValueError:  # a lone quote inside a substitution
        return word


def _skip_heredocs(script: str, position: int, delimiters: Words) -> int:
    for delimiter in delimiters:
        while position < len(script):
            end = script.find("\n", position) + 1 or len(script)
            line, position = script[position:end], end
            if line.strip() == delimiter:
                break
    return position
