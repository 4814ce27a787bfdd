"""The directory, the ports and the child processes of one sandbox."""

import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from sandbox.waiting import wait_for

# Below the range from which Linux gives ports to outgoing connections.
PORTS = range(15000, 32000)


def output_of(*argv: str | Path) -> str:
    """Runs a command to its end. A failure shows what it printed."""
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"`{' '.join(map(str, argv))}` failed:\n{(done.stdout + done.stderr)[-6000:]}")
    return done.stdout


class Process:
    """A child that can be stopped, killed, frozen and started again, always with the same log."""

    def __init__(self, argv: Sequence[str | Path], env: Mapping[str, str], log: Path, group: int) -> None:
        self.name = log.stem
        self.argv = [str(word) for word in argv]
        self.env = dict(env)
        self.log = log
        self._group = group
        self.start()

    def start(self) -> None:
        with self.log.open("ab") as log:
            self._child = subprocess.Popen(
                self.argv,
                env=os.environ | self.env,
                cwd=self.log.parent,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=self._group,
            )

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def exit_code(self) -> int | None:
        return self._child.poll()

    @property
    def running(self) -> bool:
        return self.exit_code is None

    def stop(self) -> int:
        """Ask it to end, as a kubelet would, and return its exit code."""
        self._child.terminate()
        self.thaw()
        return self._child.wait(30)

    def kill(self) -> None:
        self._child.kill()
        self._child.wait()

    def freeze(self) -> None:
        self._child.send_signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self._child.send_signal(signal.SIGCONT)

    def logs(self, since: int = 0) -> str:
        """What it has printed from this byte on."""
        return self.log.read_bytes()[since:].decode(errors="replace")

    def wait_until(self, condition: Callable[[], object], what: str = "ready") -> None:
        """Like `wait_for`, but fails at once if the process ends, and shows its log."""

        def check() -> object:
            if not self.running:
                raise RuntimeError(f"{self.name} exited with {self.exit_code}:\n{self.logs()[-4000:]}")
            return condition()

        try:
            wait_for(check, timeout=120)
        except TimeoutError:
            raise TimeoutError(f"{self.name} is not {what}:\n{self.logs()[-4000:]}") from None


P = TypeVar("P", bound=Process)


class Workspace:
    """Nothing made through this outlives it, or the process that made it."""

    def __init__(self) -> None:
        self.dir = Path(tempfile.mkdtemp(prefix="tidegate-sandbox-"))
        self.processes: list[Process] = []
        self._claims: list[socket.socket] = []
        self._janitor = subprocess.Popen(
            [sys.executable, "-IS", Path(__file__).with_name("janitor.py"), self.dir],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            process_group=0,
        )

    def spawn(self, name: str, argv: Sequence[str | Path], env: Mapping[str, str] | None = None) -> Process:
        return self.spawn_as(Process, name, argv, env or {})

    def spawn_as(self, kind: type[P], name: str, argv: Sequence[str | Path], env: Mapping[str, str]) -> P:
        process = kind(argv, env, self.dir / f"{name}.log", self._janitor.pid)
        self.processes.append(process)
        return process

    def write(self, name: str, text: str) -> Path:
        path = self.dir / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def free_port(self) -> int:
        """A loopback port that no other sandbox will choose, even while nothing listens on it."""
        for _ in PORTS:
            port = secrets.choice(PORTS)
            claim = socket.socket(socket.AF_UNIX)
            try:
                claim.bind(f"\0tidegate-sandbox-port-{port}")
                with socket.socket() as trial:
                    trial.bind(("127.0.0.1", port))
            except OSError:
                claim.close()
                continue
            self._claims.append(claim)
            return port
        raise RuntimeError("no free port on 127.0.0.1; in a new network namespace, bring lo up first")

    def close(self) -> None:
        for process in reversed(self.processes):
            process.kill()
        self._janitor.communicate()
        for claim in self._claims:
            claim.close()
