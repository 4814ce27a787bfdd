"""Private namespaces for a command that starts kubelets, so that they cannot change or outlive it."""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from sandbox.processes import Workspace, output_of
from sandbox.real_nodes import tools

UNSHARE = ("unshare", "--net", "--mount", "--ipc", "--pid", "--fork", "--mount-proc", "--kill-child")
MARKER = Path("/run/tidegate-isolated")
# The kubelet sets these, unless it reads these values already. It is shown copies.
KUBELET_SETTINGS = {"vm/overcommit_memory": 1, "kernel/panic": 10, "kernel/panic_on_oops": 1}


def obstacle() -> str | None:
    """Why real nodes cannot run on this machine."""
    if os.geteuid():
        return "real nodes need root, because kubelets and containerd make mounts and network devices"
    if not shutil.which("apt-get"):
        return "real nodes need Debian or Ubuntu, from whose packages containerd and the images come"
    if refusal := subprocess.run([*UNSHARE, "true"], capture_output=True, text=True).stderr.strip():
        return f"real nodes need namespaces, which root may not make here ({refusal})"
    return None


def require() -> None:
    if not MARKER.exists():
        raise RuntimeError(
            "Outside private namespaces, kubelets would change this machine. "
            "Use `hack/test nodes`, or put `python -m sandbox.real_nodes` before your command."
        )


def run(command: Sequence[str]) -> int:
    """When this process ends, so does the PID namespace, and a janitor outside it removes the files."""
    workspace = Workspace()
    init = [sys.executable, "-c", f"from {__name__} import init; init()", *command]
    signal.signal(signal.SIGINT, lambda *_: None)  # the command gets it too, and decides
    try:
        env = os.environ | {"TMPDIR": str(workspace.dir)}
        return subprocess.call(["setpriv", "--pdeathsig=KILL", *UNSHARE, *init], env=env)
    finally:
        workspace.close()


def init() -> None:
    """Process 1 of the namespaces: seals them, runs the command, and reaps containerd's shims."""
    if os.getpid() != 1:
        raise RuntimeError("not the first process of a new PID namespace")
    signal.signal(signal.SIGINT, lambda *_: None)
    _seal()
    os.environ["PATH"] = f"{tools.directory()}:{os.environ['PATH']}"
    output_of("ip", "link", "set", "lo", "up")
    command = subprocess.Popen(sys.argv[1:])
    while (ended := os.wait())[0] != command.pid:
        pass
    sys.exit(os.waitstatus_to_exitcode(ended[1]))


def _seal() -> None:
    """Makes cgroups and kernel settings read-only, but for those of the private network."""
    output_of("mount", "-t", "tmpfs", "run", "/run")
    for path in ("/proc/sys", "/proc/sys/net"):
        output_of("mount", "--bind", path, path)
    mounted = (line.split()[1] for line in Path("/proc/mounts").read_text().splitlines())
    for path in ("/proc/sys", *(path for path in mounted if Path(path).is_relative_to("/sys"))):
        output_of("mount", "-o", "remount,bind,ro", path)
    for setting, value in KUBELET_SETTINGS.items():
        copy = Path("/run", Path(setting).name)
        copy.write_text(f"{value}\n")
        output_of("mount", "--bind", copy, f"/proc/sys/{setting}")
    MARKER.touch()
