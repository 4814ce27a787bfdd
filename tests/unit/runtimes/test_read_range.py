"""The elastic range, read from annotations and from launch commands in the shapes that people write."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from admission.model import keys
from admission.model.errors import InvalidField
from admission.runtimes.horovod.ranges import read_range

CALL = "horovodrun -np 2 --min-np 2 --max-np 8 --host-discovery-script /etc/mpi/discover_hosts.sh python t.py"


def read(command=None, args=None, *, low=None, high=None, slots=1, replicas=None, env=None):
    container = {
        "command": command.split() if isinstance(command, str) else command,
        "args": args,
        "env": [{"name": name, "value": value} for name, value in (env or {}).items()],
    }
    annotations = {
        key: value for key, value in ((keys.MIN_NP, low), (keys.MAX_NP, high)) if value is not None
    }
    return read_range(annotations, {"containers": [container]}, slots, replicas)


def sh(script):
    return ["sh", "-c", script]


@pytest.mark.parametrize(
    ("command", "args"),
    [
        (CALL, None),
        (["horovodrun"], CALL.split()[1:]),
        (None, CALL.split()),
        (None, [CALL]),
        (None, ["-c", CALL]),
        (f"/usr/local/bin/{CALL}", None),
        (f"tini -- env A=b {CALL}", None),
        (["/bin/bash", "-lc"], [CALL]),
        (["bash", "-euo", "pipefail", "-c", f"{CALL} 2>&1 | tee log"], None),
        (["bash", "--login", "-x", "-c", f"bash -c '{CALL}'"], None),
        (sh(f"sleep 10 && exec {CALL}"), None),
        (sh(CALL.replace(" --", " \\\n  --")), None),
        (sh(f"# don't use horovodrun -np 9 --min-np 9 x\n{CALL} # --max-np 99"), None),
        (
            sh(f'until [ "$(/etc/mpi/discover_hosts.sh | wc -l)" -ge $((1+1)) ]; do sleep 1; done; {CALL}'),
            None,
        ),
        (
            sh(
                f"for h in $(cut -d' ' -f1 /etc/mpi/hostfile); do ssh $h true; done\nif true; then {CALL}; fi"
            ),
            None,
        ),
        (sh(f"cat >t.py <<'END'\nprint('it is # horovodrun -np 1 --min-np 1 (\nEND\n{CALL}"), None),
        (sh(f"which horovodrun; horovodrun --check-build; echo horovodrun -np 1 --min-np 1 x; {CALL}"), None),
        (sh(f"horovodrun -np 1 python prepare.py; {CALL}"), None),
        (sh(f"echo ${{#x}} $# a#b; (cd /app; {CALL}) &> log"), None),
        (sh("horovodrun -np '2' --min-np \"2\" --max-np=8 $VENV/bin/python t.py"), None),
        ("horovodrun --num-proc=2 --min-num-proc 2 --max-num-proc 8 python t.py", None),
        ("horovodrun -np 2 --min 2 --max-np 3 --max 8 python t.py", None),
        (
            "horovodrun --gloo --verbose -np 2 -p2222 --autotune --min-np 2 -i key --max-np 8 python t.py",
            None,
        ),
        ("horovodrun -np 2 --blacklist-cooldown-range 1 9 --gloo-timeout 5 --min-np 2 --max-np 8 x", None),
        (["horovodrun", "-np", "2", "--min-np", "2", "--max-np", "8", "bash", "-c", "python t.py"], None),
    ],
)
def test_a_literal_range_is_read_and_stated_back(command, args):
    found, warnings = read(command, args)
    assert found == (2, 8)
    assert "between 2 and 8 processes" in warnings[0]


@pytest.mark.parametrize("high", ["$(HIGH)", "${HIGH}", "$HIGH", '"$HIGH"'])
def test_literal_variables_are_filled_in(high):
    assert read(sh(f"horovodrun -np 2 --min-np 2 --max-np {high} x"), env={"HIGH": "8"})[0] == (2, 8)


@pytest.mark.parametrize(
    ("command", "options", "expected"),
    [
        ("horovodrun -np 8 --host-discovery-script d.sh --slots 4 x", {"slots": 4, "replicas": 4}, (8, 16)),
        ("horovodrun -np 4 --min-np 2 x", {"replicas": 2}, (2, 4)),
        ("horovodrun -np 6 --min-np 6 x", {"slots": 4}, (6, 8)),
        (CALL, {"low": "3"}, (3, 8)),
        (CALL, {"high": "30"}, (2, 30)),
        ("/start.sh", {"low": "2", "replicas": 5}, (2, 5)),
        ("horovodrun -np $(N) --min-np 2 --max-np 8 x", {}, (2, 8)),
    ],
)
def test_missing_bounds_have_defaults(command, options, expected):
    assert read(command, **options)[0] == expected


@pytest.mark.parametrize(
    "command", [CALL, "/start.sh", sh("horovodrun -np $((a*b)) --min-np $X python t.py")]
)
def test_annotations_win_and_need_no_warning(command):
    assert read(command, low="1", high="3") == ((1, 3), [])


@pytest.mark.parametrize(
    "command",
    ["mpirun -np 2 python t.py", "horovodrun -np 2 python t.py", "/start.sh", None, sh("echo 'open")],
)
def test_an_ordinary_job_is_rigid_without_a_warning(command):
    assert read(command) == (None, [])


@pytest.mark.parametrize(
    ("command", "says"),
    [
        ("mpirun python t.py --host-discovery-script x --min-np 1", "not elastic: mpirun cannot resize"),
        ("horovodrun -np 2 python t.py --min-np=1", "does not read --min-np after the training command"),
        ("horovodrun -np 2 --max-np 4 python t.py", "add --min-np"),
        ("horovodrun -np 2 --min-np $(LOW) x", "--min-np is '$(LOW)'"),
        (sh("horovodrun -np 2 --min-np 2 --max-np $((a * b)) x"), "--max-np is '$((a * b))'"),
        (sh("HIGH=3; horovodrun -np 2 --min-np 2 --max-np $HIGH x"), "--max-np is '$HIGH'"),
        (sh(". ./env; horovodrun -np 2 --min-np 2 --max-np $HIGH x"), "--max-np is '$HIGH'"),
        (sh("horovodrun -np 2 $FLAGS python t.py"), "a variable may hold"),
        (sh(f"{CALL}; {CALL}"), "more than once"),
        (sh(f"{CALL} 'open"), "does not close"),
        (sh(f"{CALL} {'x' * 70_000}"), "longer than 64 KiB"),
        ("/start.sh --min-np 2", "no plain horovodrun call"),
    ],
    ids=lambda value: str(value)[:50],
)
def test_a_job_that_only_looks_elastic_is_rigid_and_is_told_what_to_write(command, says):
    found, warnings = read(command, env={"HIGH": "8"})
    assert found is None
    assert len(warnings) == 1 and says in warnings[0]


@pytest.mark.parametrize(
    ("command", "says"),
    [
        ("horovodrun -np 2 --min-np 2 --reset-limit 3 x", "--reset-limit"),
        ("horovodrun -np 2 python t.py", "hvd.elastic.run"),
        (sh(f"export PYTHONPATH=/app; {CALL}"), "replaces PYTHONPATH"),
        (None, "image's entrypoint"),
    ],
)
def test_hazards_to_an_elastic_job_are_named(command, says):
    found, warnings = read(command, low="1", high="3")
    assert found == (1, 3)
    assert len(warnings) == 1 and says in warnings[0]


@pytest.mark.parametrize(
    "script",
    [f"PYTHONPATH=/app:$PYTHONPATH {CALL}", "horovodrun -np 1 --min-np 1 env PYTHONPATH=/app python t.py"],
)
def test_a_pythonpath_that_keeps_the_hook_is_no_hazard(script):
    assert read(sh(script), low="1", high="3")[1] == []


@pytest.mark.parametrize(
    ("command", "options", "field", "says"),
    [
        (CALL, {"low": "5", "high": "4"}, keys.MIN_NP, "min-np 5 is above max-np 4"),
        (CALL, {"high": "1"}, keys.MAX_NP, "min-np 2 is above max-np 1"),
        ("horovodrun -np 2 --min-np 5 --max-np 4 x", {}, "command", "min-np 5 is above max-np 4"),
        ("horovodrun -np 2 --min-np 0 x", {}, "command", "--min-np is '0'"),
        ("horovodrun -np 2 --min-np 1 --max-np many x", {}, "command", "--max-np is 'many'"),
        ("horovodrun -np 2 --min-np", {}, "command", "--min-np is ''"),
        *(
            (CALL, {"low": bad}, keys.MIN_NP, "whole number")
            for bad in ("0", "-1", "", "1.5", "٣", "9" * 5000)
        ),
        (CALL, {"low": "5", "high": "7", "slots": 4}, keys.MIN_NP, "raise max-np to 8"),
        ("horovodrun -np 4 --min-np 4 --slots 2 x", {"slots": 4}, "command", "set slotsPerWorker to 2"),
        (sh("sleep 1; mpirun python t.py"), {"low": "1", "high": "2"}, keys.MIN_NP, "runs mpirun"),
        ("/start.sh", {"high": "2"}, keys.MIN_NP, "set this annotation"),
    ],
)
def test_bad_input_is_refused_with_the_field_and_the_fix(command, options, field, says):
    with pytest.raises(InvalidField) as refusal:
        read(command, **options)
    assert field in refusal.value.field and says in refusal.value.problem


@pytest.mark.parametrize(
    "piece", ["$(", "${", "(", "'", '"', "`", "\\", "<<a\n", "1", "$A", "$(A)", "sh -c ", ";sh -c a", "/a"]
)
def test_a_huge_repetition_is_read_to_an_end(piece):
    env = {"A": "a" * 64} | {f"V{index}": "v" for index in range(5000)}
    for frame in ("horovodrun $X{}", 'horovodrun "{}"'):
        script = frame.format(piece * (60_000 // len(piece)))
        assert read(sh(script), low="1", high="2", env=env)[0] == (1, 2)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.lists(
        st.sampled_from([*CALL.split(), *" \n;|&()<>#'\"`\\$={}0", "sh -c", "<<", "mpirun"]), max_size=25
    )
)
def test_any_script_is_rigid_or_has_a_sound_range_or_is_refused(pieces):
    for script in (" ".join(pieces), "".join(pieces)):
        try:
            found, _ = read(sh(script))
        except InvalidField:
            continue
        assert found is None or 1 <= found.min_np <= found.max_np
