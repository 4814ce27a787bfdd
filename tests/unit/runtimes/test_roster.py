"""Which hosts the launcher's hook offers to Horovod, and when it lets a worker go."""

import pytest

from admission.runtimes.horovod import hosts
from admission.runtimes.horovod.podfiles.tidegate_hook.listing import Host, read_listing
from admission.runtimes.horovod.podfiles.tidegate_hook.roster import GATHER_SECONDS, Roster
from admission.runtimes.horovod.podfiles.tidegate_hook.session import Session

A, B, C = (Host(name, f"uid-{name}", "127.0.0.1") for name in "abc")


class Launcher:
    """A roster whose sessions run no ssh: a test says what each has heard."""

    def __init__(self):
        self.sessions = {}
        self.roster = Roster(self.connect)
        self.now = 0

    def connect(self, host):
        self.sessions[host] = Session(host, [])
        return self.sessions[host]

    def offer(self, *listed, after=1):
        self.now += after
        return self.roster.offer(listed, self.now)

    def admit(self, *listed):
        self.offer(*listed, after=100)
        for host in listed:
            self.sessions[host].answered = True
        return self.offer(*listed)

    def train_on(self, *names):
        self.roster.trained, self.roster.busy = set(names), set(names)

    def holds(self, host):
        return not self.sessions[host].closed.is_set()


@pytest.fixture
def launcher():
    launcher = Launcher()
    launcher.train_on(*launcher.admit(A, B))
    return launcher


def test_hosts_listed_together_join_together_but_do_not_wait_long_for_a_silent_one():
    launcher = Launcher()
    assert launcher.offer(A, B) == []
    launcher.sessions[A].answered = True
    assert launcher.offer(A, B) == []
    assert launcher.offer(A, B, after=GATHER_SECONDS) == ["a"]


def test_a_delisted_worker_is_held_for_as_long_as_it_has_a_rank(launcher):
    assert launcher.offer(A) == launcher.offer(A, after=3600) == ["a"]
    assert launcher.holds(B)
    launcher.train_on("a")
    launcher.offer(A)
    assert not launcher.holds(B)


def test_a_pod_that_says_it_is_leaving_is_withdrawn_though_still_listed(launcher):
    launcher.sessions[B].leaving = True
    assert launcher.offer(A, B) == ["a"]


def test_the_last_copy_of_the_model_stays_until_a_newcomer_has_trained(launcher):
    assert launcher.admit(C) == ["a", "c"]
    launcher.roster.busy = {"a", "c"}  # c is starting
    assert launcher.offer(C) == ["a", "c"]
    launcher.train_on("a", "c")
    assert launcher.offer(C) == ["c"]


def test_a_host_that_is_relisted_before_it_has_left_still_leaves_first(launcher):
    launcher.offer(A)
    assert launcher.admit(A, B) == ["a"]
    launcher.train_on("a")
    launcher.offer(A, B)
    assert launcher.admit(A, B) == ["a", "b-stay2"]


def test_a_replaced_pod_has_a_new_name(launcher):
    launcher.sessions[B].ended = True
    assert launcher.admit(A, B._replace(uid="new")) == ["a", "b-stay2"]


def test_a_worker_that_keeps_crashing_waits_longer_each_time_up_to_a_minute(launcher):
    launcher.train_on("a")
    waits = []
    for _ in range(8):
        crashed = launcher.sessions[B]
        crashed.crashed = True
        launcher.offer(A, B)
        since = launcher.now
        while launcher.sessions[B] is crashed:
            launcher.offer(A, B)
        waits.append(launcher.now - since)
    assert waits == [2, 4, 8, 16, 32, 60, 60, 60]


def test_a_worker_is_unusable_after_three_crashes_within_an_hour(launcher):
    launcher.train_on("a")
    for crashes, pause in enumerate((3600, 0, 0, 0), 1):
        launcher.sessions[B].crashed = True
        launcher.offer(A, B)
        launcher.now += pause
        launcher.admit(A, B)
        assert launcher.roster.unusable(launcher.now) == ({B: "crashing"} if crashes == 4 else {})


def test_a_worker_is_unusable_once_ssh_has_not_reached_it_for_a_minute(launcher):
    launcher.offer(A, B, C)
    launcher.offer(A, B, C, after=59)
    assert launcher.roster.unusable(launcher.now) == {}
    launcher.offer(A, B, C)
    assert launcher.roster.unusable(launcher.now) == {C: "unreachable"}

    launcher.sessions[B].ended = True
    launcher.train_on("a")
    launcher.offer(A, B)
    launcher.offer(A, B, after=60)
    assert launcher.roster.unusable(launcher.now) == {B: "unreachable"}

    launcher.sessions[A].ended = True
    launcher.train_on()
    launcher.offer(A, B)
    launcher.offer(A, B, after=60)
    assert launcher.roster.unusable(launcher.now) == {A: "isolated", B: "isolated"}


def test_the_hook_reads_what_the_controller_writes(tmp_path):
    listed = [hosts.Host("w-0.j.n.svc", "u0", "fd00::7"), hosts.Host("w-1.j.n.svc", "u1", "")]
    (tmp_path / "hosts").write_text(hosts.render_hosts(4, 8, listed))
    expected = [("w-0.j.n.svc", "u0", "fd00::7"), ("w-1.j.n.svc", "u1", "w-1.j.n.svc")]
    assert read_listing(tmp_path / "hosts") == (4, 8, expected)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "v2 slots=1 min-np=1\n",
        "v1 slots=0 min-np=1\n",
        "v1 slots=1 min-np=1\na;b u -\n",
        "v1 slots=1 min-np=1\na u -oX\n",
    ],
)
def test_a_list_that_is_not_understood_is_ignored(tmp_path, text):
    (tmp_path / "hosts").write_text(text)
    assert read_listing(tmp_path / "hosts") is None
