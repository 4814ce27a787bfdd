"""A private network, and containers on it: local processes with their own PID, mount and network namespaces.

Horovod's rendezvous server listens on every interface and trusts what it is sent, so this network has no
route to the host. None of it needs root: only util-linux, iproute2 and unprivileged user namespaces.
"""

import json
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from sandbox.horovod.image import HOME, UID, Image
from sandbox.waiting import wait_for

NAMESPACES = ("--user", "--mount", "--pid", "--net", "--uts", "--ipc", "--root", "--wd")


def _program(name: str) -> str:
    found = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin:/sbin")
    if found is None:
        raise RuntimeError(f"the Horovod tests need `{name}`; install util-linux and iproute2")
    return found


class Network:
    """A bridge, in namespaces that last as long as this object's pipe to their one process."""

    def __init__(self) -> None:
        argv = [_program("unshare"), "-Urn", "sh", "-c", "echo; exec cat"]
        self._holder = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        if not (self._holder.stdout and self._holder.stdout.readline()):
            raise RuntimeError("the Horovod tests need unprivileged user namespaces; try `unshare -Urn true`")
        self.enter = [_program("nsenter"), "-t", str(self._holder.pid), "-U", "-n", "--preserve-credentials"]
        self._ip("link add name pods type bridge", "link set pods up")

    def plug(self, pid: int, address: str) -> None:
        self._ip(
            f"link add pod{pid} type veth peer name eth0 netns {pid}", f"link set pod{pid} master pods up"
        )
        self._ip(f"address add {address}/16 dev eth0", "link set eth0 up", inside=pid)

    def unplug(self, pid: int) -> None:
        """From now on its packets vanish, with no reset to tell its peers."""
        self._ip(f"link set pod{pid} down")

    def close(self) -> None:
        self._holder.communicate()

    def _ip(self, *commands: str, inside: int | None = None) -> None:
        within = [_program("nsenter"), "-t", str(inside), "-n"] if inside else []
        argv = [*self.enter, *within, _program("ip"), "-batch", "-"]
        subprocess.run(argv, input="\n".join(commands), text=True, check=True)


class Container:
    """Its command is PID 1, is not root, and has a read-only root. It dies with the thread that starts it."""

    def __init__(self, image: Image, network: Network, env: Mapping[str, str], log: Path) -> None:
        self._image = image
        self._network = network
        self._env = {**image.env, **env}
        self.log = log

    def start(self, argv: Sequence[str], hostname: str, address: str, mounts: Mapping[str, Path]) -> None:
        """Returns once the command runs. Until then the mounts are unfinished, and `exec` would fail."""
        info, info_end = os.pipe()
        gate_end, gate = os.pipe()
        words = [str(self._image.prefix / "bin/bwrap"), "--unshare-all", "--as-pid-1", "--die-with-parent"]
        words += ["--uid", str(UID), "--gid", str(UID), "--cap-drop", "ALL", "--hostname", hostname]
        words += ["--info-fd", str(info_end), "--block-fd", str(gate_end), *self._image.mounts()]
        for target, source in mounts.items():
            words += ["--ro-bind", str(source), target]
        words += ["--remount-ro", "/", "--chdir", HOME, "--"]
        self._process = self._spawn([*words, *argv], self.log, info_end, gate_end)
        os.close(info_end)
        os.close(gate_end)
        with open(info) as description, open(gate, "w"):
            self.pid: int = json.load(description)["child-pid"]
            self._handle = os.pidfd_open(self.pid)
            self._network.plug(self.pid, address)
        wait_for(self._is_set_up, f"the container {hostname} to start")

    def _is_set_up(self) -> bool:
        try:
            return Path(f"/proc/{self.pid}/comm").read_text() != "bwrap\n"
        except (FileNotFoundError, ProcessLookupError):  # It has ended already.
            return True

    @property
    def exit_code(self) -> int | None:
        return self._process.poll()

    def exec(self, argv: Sequence[str], output: Path | None = None) -> subprocess.Popen[bytes]:
        inside = [_program("nsenter"), "-t", str(self.pid), *NAMESPACES, "--preserve-credentials", "--"]
        return self._spawn([*inside, *argv], output or self.log)

    def probe(self, argv: Sequence[str], timeout: int) -> tuple[bool, str]:
        """Whether the command succeeded in time, and what it printed."""
        with tempfile.NamedTemporaryFile(dir=self.log.parent) as output:
            process = self.exec(argv, Path(output.name))
            try:
                return process.wait(timeout) == 0, output.read().decode(errors="replace")
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
                return False, f'command timed out: "{" ".join(argv)}" timed out after {timeout}s'

    def signal(self, number: signal.Signals) -> None:
        with suppress(ProcessLookupError):
            signal.pidfd_send_signal(self._handle, number)

    def close(self) -> None:
        self.signal(signal.SIGKILL)
        self._process.wait()
        os.close(self._handle)

    def _spawn(self, argv: Sequence[str], output: Path, *descriptors: int) -> subprocess.Popen[bytes]:
        with output.open("ab") as log:
            return subprocess.Popen(
                [*self._network.enter, *argv],
                env=self._env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=descriptors,
                start_new_session=True,
            )
