"""Plays the kubelet and the controller for torchrun's supervisors, and steers their ranks by files."""

import os
import signal
import subprocess
import uuid
from contextlib import suppress
from pathlib import Path

from sandbox import wait_for
from sandbox.horovod.build import horovod_prefix
from tests.support.pod_files import mounted

# It runs until the file `exit`, or `exit-RANK`, gives it a code. With `heed`, it saves on the notice.
RANK = """
trap 'echo "rank $RANK got TERM"; exit 143' TERM
trap 'echo "rank $RANK got INT"; exit 130' INT
echo "rank $RANK of $WORLD_SIZE, pid $$"
while sleep 0.05; do
    if [ -e heed ] && [ -s "$TIDEGATE_NOTICE" ]; then
        while [ -e "saving-$RANK" ]; do sleep 0.05; done
        echo "rank $RANK saved"
        exit 75
    fi
    for file in exit "exit-$RANK"; do [ -s "$file" ] && exit "$(cat "$file")"; done
done
"""


def torch_prefix():
    """TORCH_PREFIX names another conda prefix to test with."""
    return Path(os.environ.get("TORCH_PREFIX") or horovod_prefix())


class Pod:
    def __init__(self, directory, ip, command, drain):
        self.uid, self.ip, self.drain = str(uuid.uuid4()), ip, drain
        self.volume = mounted("torchrun", directory / self.uid)
        self.tell("")
        self.env = {
            "PATH": f"{torch_prefix()}/bin:/usr/bin:/bin",
            "TIDEGATE_POD_UID": self.uid,
            "TIDEGATE_NOTICE": f"{self.volume}/state.notice",
            "TIDEGATE_DRAIN_SECONDS": str(drain),
            "TIDEGATE_GRACE_SECONDS": "4",
            "OMP_NUM_THREADS": "1",
        }
        argv = ["env", "--default-signal", "/bin/sh", self.volume / "start.sh", *command]
        with (self.volume / "log").open("w") as log:
            options = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, "start_new_session": True}
            self.process = subprocess.Popen(argv, cwd=directory, env=self.env, **options)

    @property
    def log(self):
        return (self.volume / "log").read_text()

    def tell(self, members):
        (self.volume / "hosts.new").write_text(members)
        (self.volume / "hosts.new").replace(self.volume / "hosts")

    def probe(self):
        return subprocess.run(
            ["/bin/sh", self.volume / "ready.sh"], env=self.env, capture_output=True, text=True
        )

    def pre_stop(self):
        argv = ["/bin/sh", self.volume / "drain.sh", str(self.drain), str(self.drain + 4)]
        return subprocess.Popen(argv, env=self.env)

    def processes(self):
        """All that it has started. Ranks have sessions of their own."""
        for path in Path("/proc").glob("[0-9]*/environ"):
            with suppress(OSError):
                if f"TIDEGATE_POD_UID={self.uid}".encode() in path.read_bytes():
                    yield int(path.parent.name)

    def kill(self, number=signal.SIGKILL):
        for pid in list(self.processes()):
            with suppress(ProcessLookupError):
                os.kill(pid, number)
        if number == signal.SIGKILL:
            self.process.wait()

    def wait_log(self, text, times=1):
        wait_for(lambda: self.log.count(text) >= times, f"{text!r} in the log")

    def exit_code(self):
        return self.process.wait(60)


class Supervisors:
    def __init__(self, directory):
        self.directory, self.pods = directory, []
        (directory / "rank.sh").write_text(RANK)
        self.put("heed")

    def put(self, name, text=""):
        (path := self.directory / name).write_text(str(text))
        return path

    def add(self, count, *flags, drain=300, command=None, prefix=()):
        """Returns the new pods when they are ready."""
        command = command or [
            "torchrun",
            "--nnodes=1:9",
            "--nproc-per-node=2",
            *flags,
            "--no-python",
            "sh",
            "rank.sh",
        ]
        for _ in range(count):
            self.pods.append(Pod(self.directory, f"127.0.0.{len(self.pods) + 1}", [*prefix, *command], drain))
        wait_for(lambda: not any(pod.probe().returncode for pod in self.pods[-count:]), "ready pods")
        return self.pods[-count:]

    def publish(self, *members, least=1):
        for pod in self.pods:
            pod.tell(f"v1 min={least}\n" + "".join(f"{each.uid} {each.ip}\n" for each in members))

    def run_on(self, *members):
        """Returns when each has started its two ranks anew."""
        lines = {
            pod: [f"rank {2 * i + j} of {2 * len(members)}," for j in (0, 1)] for i, pod in enumerate(members)
        }
        seen = {(pod, line): pod.log.count(line) for pod in members for line in lines[pod]}
        self.publish(*members)
        for (pod, line), before in seen.items():
            pod.wait_log(line, before + 1)
