"""The ssh session that the launcher holds open to each worker, running hold.sh there.

It proves that ssh works before Horovod hears of the host, brings the news that the pod is being deleted, and
keeps the pod's preStop hook waiting until the launcher closes it or dies.
"""

import contextlib
import os
import subprocess
import sys
import threading
import time
import uuid
from typing import List

from .listing import Host

ASK_EVERY = 0.25


def log(message: str) -> None:
    sys.stderr.write(f"tidegate: {message}\n")
    sys.stderr.flush()


def notice_file() -> str:
    """Empty unless the job has asked for the notice."""
    return os.environ.get("TIDEGATE_NOTICE", "")


def has_notice() -> bool:
    """Whether the launcher is being stopped, and the ranks are to save."""
    return os.path.isfile(notice_file()) and os.path.getsize(notice_file()) > 0


class Session:
    """One stay of a pod in the job. Once offered, Horovod knows it by a `name` of its own."""

    def __init__(self, host: Host, ssh: List[str]) -> None:
        self.host = host
        self.name = ""
        self.token = uuid.uuid4().hex
        self.ssh = [*ssh, host.address]
        self.answered = False
        self.leaving = False  # its pod is being deleted
        self.dismissed = False  # its ranks were stopped before they had trained
        self.crashed = False  # one of its ranks has died
        self.exits = 0
        self.ended = False
        self.last_words = ""
        self.closed = threading.Event()

    def open(self, hold_script: str) -> "Session":
        threading.Thread(target=self._hold, args=(hold_script,), daemon=True).start()
        return self

    @property
    def failed(self) -> bool:
        return self.crashed or self.ended

    def close(self) -> None:
        self.closed.set()

    def _hold(self, hold: str) -> None:
        command = [*self.ssh, f"exec /bin/sh {hold} {self.token} {notice_file()}"]
        pipe = subprocess.PIPE
        try:
            with subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, bufsize=0
            ) as ssh:
                self._converse(ssh)
        except OSError as error:
            self.last_words = str(error)
        finally:
            self.ended = True

    def _converse(self, ssh: "subprocess.Popen[bytes]") -> None:
        assert ssh.stdin and ssh.stdout
        with contextlib.suppress(BrokenPipeError):
            ssh.stdin.write(b"\n")
        for line in ssh.stdout:
            text = line.decode(errors="replace").strip()
            if not text.endswith(("tidegate:staying", "tidegate:leaving")):
                self.last_words = text or self.last_words
                continue
            self.leaving = self.leaving or text.endswith("leaving")
            if self.leaving and not self.answered:
                self.close()
            self.answered = True
            time.sleep(ASK_EVERY)
            if self.closed.is_set():
                ssh.stdin.close()
            else:
                with contextlib.suppress(BrokenPipeError):
                    ssh.stdin.write(f"{notice_file() if has_notice() else ''}\n".encode())
