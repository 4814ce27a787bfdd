"""Any table can be a trace: `--column`, dates and durations, limits, and rows that are no GPU job."""

import pytest

from admission.model.errors import InvalidField
from tidegate.simulator.reading import read_trace

HEADER = "name,submit_seconds,gpus,run_seconds"
PODS = """\
pod,num_gpu,creation_time,deletion_time,scheduled_time
a,2,10,700,100
b,0,20,700,20
c,1,30,700,
"""
MAPPING = "--column name=pod --column gpus=num_gpu --column submit_seconds=creation_time"


def read(*lines, **columns):
    return read_trace("\n".join(lines).encode(), columns)


def test_a_table_is_mapped_by_its_headings(simulate):
    document = simulate.json(
        PODS, f"{MAPPING} --column start_time=scheduled_time --column end_time=deletion_time"
    )
    assert [(job["sizes"], job["finish_seconds"]) for job in document["jobs"]] == [([[10, 2]], 640)]
    assert document["trace"]["skipped"] == {"no_gpus": 1, "never_started": 1}


def test_an_unknown_table_is_told_what_to_map(simulate):
    assert simulate.error(PODS).startswith(
        "trace.csv: row 1, column name: is missing; add --column name=HEADING "
        "--column submit_seconds=HEADING --column gpus=HEADING --column run_seconds=HEADING, "
        "choosing from 'pod', 'num_gpu', "
    )
    assert "row 1 has no heading 'gpu'; write one of 'pod'" in simulate.error(PODS, "--column gpus=gpu")


@pytest.mark.parametrize("options", ["--column gpus", "--column size=a", "--column gpus=a --column gpus=b"])
def test_a_bad_mapping(simulate, options):
    assert "write NAME=HEADING once for each NAME" in simulate(PODS, options, code=2).stderr


def test_a_start_or_nodes_beside_the_run_time_is_ignored():
    trace = read(f"{HEADER},start_time,end_time,nodes", "a,0,4,60,,,1")
    assert (trace.jobs[0].curve, trace.jobs[0].gpus_per_worker) == (((4, 60),), 1)
    assert trace.warnings == ["ignoring 3 unknown columns: 'start_time', 'end_time', 'nodes'"]


@pytest.mark.parametrize(
    "text", ["93784", "26:03:04", "1-02:03:04", "1 days 02:03:04", '"1 day, 2:03:04"', "26h3m4s"]
)
def test_durations(text):
    [job] = read(f"{HEADER},time_limit_seconds", f"a,0,1,{text},{text}").jobs
    assert (job.curve, job.time_limit) == (((1, 93784),), 93784)


def test_two_numbers_with_a_colon_are_a_pair_only_under_our_heading():
    assert read(HEADER, "a,0,12,12:30").jobs[0].curve == ((12, 30),)
    with pytest.raises(InvalidField, match="column took: '12:30' looks like a clock's time"):
        read("name,submit_seconds,gpus,took", "a,0,12,12:30", run_seconds="took")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("2026-03-12T09:00:00", "2026-03-13 09:30"),
        ("2026-03-12T17:00:00+08:00", "2026-03-13T09:30:00Z"),
        ("2026/03/12 09:00", "2026/3/13 9:30"),
        ("12.03.2026 09:00", "13.03.2026 09:30"),
        ("12/03/2026 09:00", "13/03/2026 09:30"),
        ("3/12/26 9:00 AM", "3/13/26 9:30 AM"),
        ("Thu Mar 12 09:00:00 2026", "13 March 2026 09:30 UTC"),
    ],
)
def test_dates_count_from_the_first_arrival(first, second):
    trace = read(HEADER, f"b,{second},1,5", f"a,{first},1,5")
    assert [job.submit for job in trace.jobs] == [88200, 0]
    assert "2026-03-12T09:00:00Z" in trace.assumptions[0]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("03/04/2026 09:00", "may start with its day or its month"),
        ("09:00:00", "is not a number or a date"),
        ("March 2026", "is not a number or a date"),
        ("2026-02-30", "is not a number or a date"),
    ],
)
def test_a_date_is_never_guessed(text, problem):
    with pytest.raises(InvalidField, match=f"row 2, column submit_seconds: '{text}' {problem}"):
        read(HEADER, f"a,{text},1,5")


def test_a_spreadsheets_day_numbers_are_not_taken_for_seconds():
    rows = ("a,46082.375,1,5", "b,46083.41667,1,5")
    assert read(HEADER, *rows).jobs[0].submit == 46082.375
    with pytest.raises(InvalidField, match="column sent: looks like a spreadsheet's numbers for days"):
        read("name,sent,gpus,run_seconds", *rows, submit_seconds="sent")


def test_time_limits_and_restartable():
    rows = ("a,0,1,5,4h,FALSE", "b,0,1,5,,", "c,0,1,5,UNLIMITED,yes", "d,0,1,5,0,0")
    assert [
        (job.time_limit, job.restartable) for job in read(f"{HEADER},time_limit,restartable", *rows).jobs
    ] == [
        (14400, False),
        (None, True),
        (None, True),
        (None, False),
    ]


@pytest.mark.parametrize(
    ("cells", "message"),
    [("-1,", "column time_limit_seconds: '-1' is not a time limit"), (",maybe", "is neither true nor false")],
)
def test_a_bad_limit_or_flag(cells, message):
    with pytest.raises(InvalidField, match=message):
        read(f"{HEADER},time_limit_seconds,restartable", f"a,0,1,5,{cells}")


def test_rows_that_are_no_gpu_job_are_skipped_with_a_warning():
    trace = read(HEADER, "a,0,1,5", "b,0,0,5", "c,0,,5", "d,0,1,0", "e,0,1,00:00:00", "f,0,1,NA")
    assert [job.name for job in trace.jobs] == ["a"]
    assert trace.warnings == ["skipping 5 rows (3 without run time, 2 without GPUs); the first is row 3"]


def test_repeated_names_are_numbered_around_those_in_use():
    trace = read(HEADER, "a,0,1,5", "a,0,1,5", "a (2),0,1,5", "a,0,1,5")
    assert [job.name for job in trace.jobs] == ["a", "a (3)", "a (2)", "a (4)"]


def test_a_queue_column_of_numbers_is_doubted():
    lines = (f"{HEADER},queue,vc", "a,0,1,5,0,x", "b,0,1,5,3540,y")
    assert "which make 2 queues: '0', '3540'. If they are waiting times" in read(*lines).warnings[1]
    for heading, queues in (("vc", ["x", "y"]), ("", ["", ""]), ("queue", ["0", "3540"])):
        trace = read(*lines, queue=heading)
        assert [job.queue for job in trace.jobs] == queues and len(trace.warnings) == 1
