"""The pod files, run by the machine's own shell and Python."""

import ast
import http.server
import json
import os
import signal
import subprocess
import sys
import threading
import time
import uuid
from contextlib import suppress
from pathlib import Path

import pytest

from admission.runtimes.horovod.hosts import COMPLAINTS, Host, complaints_in, render_hosts
from admission.runtimes.horovod.podfiles.tidegate_hook.discovery import Discovery
from admission.runtimes.horovod.podfiles.tidegate_hook.listing import read_listing
from admission.runtimes.horovod.podfiles.tidegate_hook.roster import UNREACHABLE_SECONDS, Roster
from admission.runtimes.horovod.podfiles.tidegate_hook.session import Session
from sandbox import wait_for
from tests.support.pod_files import ROOT, mounted


@pytest.fixture
def volume(tmp_path):
    volume = mounted("horovod", tmp_path / "volume")
    (volume / "uid").write_text(uid := str(uuid.uuid4()))
    yield volume
    for path in Path("/dev/shm").glob(f"tidegate-{uid}.*"):
        path.unlink()


def start(script, *arguments, **env):
    pipe = subprocess.PIPE
    argv = ["/bin/sh", script, *arguments]
    return subprocess.Popen(argv, stdin=pipe, stdout=pipe, text=True, bufsize=1, env=os.environ | env)


def run(script, *arguments, **env):
    process = start(script, *arguments, **env)
    return process.communicate(timeout=60)[0], process.returncode


def ask(hold):
    hold.stdin.write("\n")
    return hold.stdout.readline().strip()


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("**/podfiles/**/*.py")), ids=lambda path: str(path.relative_to(ROOT))
)
def test_the_python_files_parse_in_python_3_6_and_import_nothing_of_tidegate(path):
    tree = ast.parse(path.read_text(), feature_version=(3, 6))
    imported = {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) and not node.level}
    imported |= {name.name for node in ast.walk(tree) if isinstance(node, ast.Import) for name in node.names}
    assert {name.partition(".")[0] for name in imported} <= sys.stdlib_module_names - {"__future__"}


def test_the_users_pythonpath_and_sitecustomize_still_work(volume, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('own'); mine = 1")
    code = "import sitecustomize, sys; print(sitecustomize.mine, type(sys.meta_path[0]).__name__)"
    done = run(volume / "start.sh", sys.executable, "-c", code, PYTHONPATH=str(tmp_path))
    assert done == ("own\n1 Finder\n", 0)


def test_the_launcher_is_ready_once_hooked_and_if_its_own_probe_passes(volume):
    assert run(volume / "hooked.sh", "true")[1] == 1
    Path(f"/dev/shm/tidegate-{(volume / 'uid').read_text()}.hooked").touch()
    assert [run(volume / "hooked.sh", *own)[1] for own in ([], ["true"], ["false"])] == [0, 0, 1]


def test_a_complaint_fails_the_launchers_probe_once_and_reads_as_it_was_meant(volume):
    state = f"/dev/shm/tidegate-{(volume / 'uid').read_text()}"
    Path(f"{state}.hooked").touch()
    (volume / "hosts").write_text(render_hosts(1, 1, [Host("w-0", "uid-0", "")]))
    roster = Roster(lambda host: Session(host, []))
    roster.offer(read_listing(volume / "hosts").hosts, time.monotonic() - UNREACHABLE_SECONDS)
    Discovery(roster, volume / "hosts", Path(f"{state}.complaint")).find_available_hosts_and_slots()
    said, code = run(volume / "hooked.sh")
    assert (complaints_in(f"Readiness probe failed: {said}"), code) == ({"uid-0": COMPLAINTS["isolated"]}, 1)
    assert run(volume / "hooked.sh") == ("", 0)


@pytest.mark.parametrize(
    ("name", "action", "grace", "code"),
    [
        ("TERM", "exit 7", "300", 7),
        ("TERM", "", "0", 137),
        ("TERM", "-", "300", 143),
        ("INT", "exit 7", "300", 7),
    ],
)
def test_a_workers_command_gets_the_stop_signal_and_then_only_its_own_grace(
    volume, name, action, grace, code
):
    script = f"trap '{action}' {name}; read -r word; echo $word; while :; do sleep 0.1; done"
    argv = ["env", "--default-signal", "/bin/sh", volume / "init.sh", grace, "/bin/sh", "-c", script]
    pipe = subprocess.PIPE
    with subprocess.Popen(argv, stdin=pipe, stdout=pipe, text=True, bufsize=1, process_group=0) as init:
        init.stdin.write("started\n")
        assert init.stdout.readline() == "started\n"
        init.send_signal(signal.Signals[f"SIG{name}"])
        assert init.wait(60) == code
        with suppress(ProcessLookupError):  # In a pod, the timer ends with the container.
            os.killpg(init.pid, signal.SIGKILL)


def test_a_workers_command_keeps_its_words_and_its_exit_code(volume):
    assert run(volume / "init.sh", "30", "sh", "-c", 'echo "$0"; exit 3', "a; $b") == ("a; $b\n", 3)


def test_a_drain_tells_the_launcher_and_waits_until_it_lets_go(volume):
    hold = start(volume / "hold.sh", uuid.uuid4().hex)
    assert ask(hold) == "tidegate:staying"
    drain = start(volume / "drain.sh", "300", "330", "echo", "own; $hook")
    wait_for(lambda: ask(hold) == "tidegate:leaving")
    assert drain.poll() is None
    hold.communicate()
    assert drain.communicate(timeout=60)[0] == "own; $hook\n"


def test_a_drain_gives_up_at_its_timeout_and_its_notice_expires(volume):
    hold = start(volume / "hold.sh", uuid.uuid4().hex)
    ask(hold)
    assert run(volume / "drain.sh", "0", "0") == ("", 0)
    assert ask(hold) == "tidegate:staying"
    hold.communicate()


def test_a_hold_that_was_killed_does_not_delay_a_drain(volume):
    hold = start(volume / "hold.sh", uuid.uuid4().hex)
    ask(hold)
    hold.kill()
    hold.communicate()
    assert run(volume / "drain.sh", "300", "330") == ("", 0)


def test_the_end_of_a_session_kills_its_ranks_and_no_others(volume):
    mine, other = uuid.uuid4().hex, uuid.uuid4().hex
    ranks = [
        subprocess.Popen(["sleep", "60"], env=os.environ | {"TIDEGATE_SESSION": s}) for s in (mine, other)
    ]
    run(volume / "hold.sh", mine)
    ranks[1].terminate()
    assert [rank.wait() for rank in ranks] == [-9, -15]


def test_a_users_http_and_tcp_actions_are_made_for_them(volume):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(204 if (self.path, self.headers["X-Key"]) == ("/quit", "1") else 404)
            self.end_headers()

    def request(kind, **action):
        handler = json.dumps({kind: {"port": server.server_port, **action}})
        return run(volume / "request.sh", handler, TIDEGATE_POD_IP="127.0.0.1")[1]

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        assert request("httpGet", path="/quit", httpHeaders=[{"name": "X-Key", "value": "1"}]) == 0
        assert request("httpGet", path="/other") == 1
        assert request("tcpSocket") == 0
        server.shutdown()
    assert request("tcpSocket") == 1
