"""The notice's files, run by the machine's own shell and Python. Each container has namespaces of its own."""

import os
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from admission.model.progress import Report
from admission.runtimes.notice.reports import report_in
from tests.support.pod_files import mounted

HANDLER = """
import os, signal, sys, time
signal.signal(signal.SIGUSR1, lambda *_: print(sys.argv[1] if os.getpid() == top else "child", flush=True))
top = os.getpid()
if os.fork():
    open(sys.argv[1], "w").close()
time.sleep(60)
"""


@pytest.fixture
def volume(tmp_path):
    volume = mounted("notice", tmp_path / "volume")
    (volume / "uid").write_text(uid := str(uuid.uuid4()))
    (tmp_path / "handler.py").write_text(HANDLER)
    yield volume
    Path(f"/dev/shm/tidegate-{uid}.report").unlink(missing_ok=True)


def in_container(volume, script, **env):
    """The script is PID 1, so all that it starts ends with it. `hook` runs as the kubelet's exec does."""
    prelude = f'python={sys.executable}; await() {{ while [ ! -e "$1" ]; do sleep 0.02; done; }}\n'
    argv = ["unshare", "-Urmpf", "--mount-proc", "--kill-child", "/bin/sh", "-c", prelude + script]
    env = os.environ | {"TIDEGATE_NOTICE": str(volume.parent / "notice"), "V": str(volume)} | env
    done = subprocess.run(argv, cwd=volume.parent, env=env, capture_output=True, text=True, timeout=50)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_the_signal_goes_once_to_each_topmost_handler_and_harms_nothing_else(volume):
    (volume / "signal").write_text("10\n")
    script = """
    sleep 60 & plain=$!
    bash -c "trap 'echo died' EXIT; $python handler.py under-bash; true" &
    unshare -m $python handler.py other-container &
    $python handler.py alone &
    await under-bash; await alone; await other-container
    sh $V/signal.sh; sleep 0.5; kill -0 $plain
    """
    assert sorted(in_container(volume, script)) == ["alone", "under-bash"]


def test_the_hook_gives_the_notice_waits_until_its_time_is_up_and_runs_the_users_hook(volume):
    script = """
    sh $V/begin.sh sh -c 'test -e notice && test ! -s notice && echo empty; touch up
        while [ ! -s notice ]; do sleep 0.02; done; sleep 0.5; echo saved; sleep 60' &
    await up; sh $V/notice.sh 2 32 echo own-hook
    """
    assert in_container(volume, script) == ["empty", "saved", "own-hook"]


def test_a_worker_that_only_serves_waits_for_its_ranks_and_no_longer(volume):
    script = """
    sleep 60 &
    cp /bin/sh orted; ./orted -c 'touch up; until [ -s notice ]; do sleep 0.02; done; sleep 1; echo saved' &
    await up; (sh $V/notice.sh 600 630 echo own-hook; touch over) & wait $!
    """
    assert in_container(volume, script, TIDEGATE_SERVES="1") == ["saved", "own-hook"]


def test_the_ssh_wrapper_hands_the_notice_and_the_helper_to_the_remote_command(volume, tmp_path):
    (tmp_path / "ssh").write_text('#!/bin/sh\necho "$1$2$3$4"; shift 4; exec env -i /bin/sh -c "$*"')
    (tmp_path / "ssh").chmod(0o755)
    script = "PATH=$PWD:$PATH $V/bin/ssh -x -o Port=22 worker-0 'echo $TIDEGATE_NOTICE' '$PYTHONPATH'"
    assert in_container(volume, script) == ["-x-oPort=22worker-0", f"{tmp_path}/notice", f"{volume}/lib"]


def test_a_report_reaches_the_controller_once_through_the_probe(volume):
    script = """
    sh $V/report.sh && sh $V/begin.sh $python -c "
import time, tidegate_notice
for now, done in ((0, 100), (59, 120), (80, 140), (379, 900)):
    time.monotonic = lambda: now
    tidegate_notice.report(done, 1000)"
    ! sh $V/report.sh && sh $V/report.sh
    """
    assert report_in("Liveness probe failed: " + " ".join(in_container(volume, script))) == Report(
        0.14, 0.0005, 1
    )


@pytest.mark.parametrize("numbers", ["nan rate 1", "0.5 rate inf", "-1 rate 1", "0.5 rate 1e999"])
def test_a_report_that_is_no_number_is_not_heard(numbers):
    assert report_in(f"tidegate: progress {numbers} processes 4") is None
