"""Histories as their schedulers export them. The rows are made up, in each format's published layout."""

import json

import pytest

from admission.model.errors import InvalidField
from tidegate.simulator.formats.sacct import gpus_in
from tidegate.simulator.reading import read_trace

DAY = "2026-03-01T"
SACCT = f"""\
JobID|JobName|Partition|Account|State|Submit|Start|End|Elapsed|Timelimit|Priority|AllocTRES
7|fit|gpu|nlp|COMPLETED|{DAY}09:00:00|{DAY}09:00:30|2026-03-02T10:00:30|1-01:00:00|2-00:00:00|4294901757|\
cpu=64,gres/gpu:h100=16,gres/gpu=16,node=2
7.batch|batch||nlp|COMPLETED|{DAY}09:00:30|{DAY}09:00:30|2026-03-02T10:00:30|1-01:00:00|||gres/gpu=8,node=1
8_1|fit|gpu|asr|CANCELLED by 1001|{DAY}09:01:00|{DAY}09:02:00|{DAY}09:12:00|10:00|UNLIMITED|5|\
gres/gpu=3,node=2
8_[2-9%2]|fit|gpu|asr|PENDING|{DAY}09:01:00|Unknown|Unknown|00:00:00|UNLIMITED|5|
9|prep|cpu|asr|FAILED|{DAY}09:03:00|{DAY}09:03:00|{DAY}09:04:00|00:01:00|01:00:00|5|cpu=8,node=1
10+0|fit|gpu|nlp|RUNNING|{DAY}09:05:00|{DAY}09:05:00|Unknown|00:45:10|Partition_Limit|5|gres/gpu:a100=2,node=1
"""
SACCT_JOBS = [
    ("7", "nlp", 0, 16, 8, 90000, 172800),
    ("8_1", "asr", 60, 3, 1, 600, None),
    ("10+0", "nlp", 300, 2, 2, 2710, None),
]


def read(text, **columns):
    return read_trace(text.encode(), columns, 8)


def jobs(text, **columns):
    return [
        (job.name, job.queue, job.submit, job.gpus, job.gpus_per_worker, job.curve[0][1], job.time_limit)
        for job in read(text, **columns).jobs
    ]


def refusal(text, **columns):
    with pytest.raises(InvalidField) as caught:
        read(text, **columns)
    return str(caught.value)


def aligned(width):
    def line(cells):
        return "".join(
            f"{cell if len(cell) <= width else cell[: width - 1] + '+':>{width}} " for cell in cells
        )

    header, *rows = (each.split("|") for each in SACCT.splitlines())
    return "\n".join(map(line, [header, ["-" * width] * len(header), *rows]))


EXPORTS = {
    "-P": SACCT,
    "-p": SACCT.replace("\n", "|\n"),
    "aligned": aligned(50),
    "semicolons": SACCT.replace("|", ";"),
    "commas": SACCT.replace("|", ","),
    "quoted CSV": "".join('"' + line.replace("|", '","') + '"\n' for line in SACCT.splitlines()),
    "a spreadsheet's CSV": "".join(
        ",".join(f'"{cell}"' if "," in cell else cell for cell in line.split("|")) + "\n"
        for line in SACCT.splitlines()
    ),
    "below its command": "$ sacct -a -P -o JobID,JobName,Submit,Elapsed,AllocTRES\n" + SACCT,
    "a bar in a name": SACCT.replace("|fit|", "|fit | tee log|"),
    "a quote in a name": SACCT.replace("|fit|", '|"fit|'),
    "ReqTRES": SACCT.replace("AllocTRES", "ReqTRES"),
}


@pytest.mark.parametrize("text", EXPORTS.values(), ids=EXPORTS)
def test_sacct(text):
    trace = read(text)
    assert jobs(text) == SACCT_JOBS
    assert (trace.format, trace.skipped) == ("sacct", {"job_step": 1, "never_started": 1, "no_gpus": 1})
    assert [job.priority for job in trace.jobs] == [0, 0, 0] and not trace.warnings
    assert (
        "Jobs that still ran at the export, and run for as long as they had by then: 1." in trace.assumptions
    )


@pytest.mark.parametrize(
    ("resources", "gpus"),
    [
        ("billing=4,gres/gpu=4,gres/gpumem=80G,gres/gpuutil=97", 4),
        ("gres/gpu:a100=2,gres/gpu:h100=3", 5),
        ("gres/gpu=5,gres/gpu:a100=2", 5),
        ("gres/gpu:1g.10gb=2", 2),
        ("gres/gpu:2080=3", 3),
        ("gpu:4", 4),
        ("gpu:v100:2(IDX:0,3)", 2),
        ("gres:gpu:8", 8),
        ("7696487:2", 2),
        ("gpu", 1),
        ("cpu=4,gres/mps=50,gres/gpumem=0", 0),
    ],
)
def test_slurm_spells_gpus_in_many_ways(resources, gpus):
    assert gpus_in(resources) == gpus


def test_sacct_with_raw_columns_and_gres_for_each_node():
    text = "JobIDRaw|Partition|Submit|ElapsedRaw|TimelimitRaw|NNodes|AllocTRES|ReqGRES\n"
    assert jobs(text + "5|gpu|1772355600|70|90|2|cpu=4|gpu:4") == [("5", "gpu", 1772355600, 8, 4, 70, 5400)]


def test_a_history_may_be_mapped_too():
    assert [job[:2] for job in jobs(SACCT, name="JobName", queue="partition")] == [
        ("fit", "gpu"),
        ("fit (2)", "gpu"),
        ("fit (3)", "gpu"),
    ]
    assert jobs(SACCT, queue="", nodes="", time_limit_seconds="")[0] == ("7", "", 0, 16, 1, 90000, None)


def test_exports_that_overlap_count_a_job_once_and_a_requeued_job_twice():
    later = SACCT.replace("Unknown|00:45:10", f"{DAY}10:05:00|01:00:00").replace("RUNNING", "COMPLETED")
    text = SACCT + later.replace(f"1001|{DAY}09:01:00", f"1001|{DAY}09:20:00")
    assert [(job[0], job[5]) for job in jobs(text)] == [
        ("7", 90000),
        ("8_1", 600),
        ("10+0", 3600),
        ("8_1 (2)", 600),
    ]
    assert read(text).skipped["duplicate"] == 2


def test_workers_are_split_to_fit_smaller_nodes():
    trace = read_trace(SACCT.encode(), gpus_per_node=6)
    assert [job.gpus_per_worker for job in trace.jobs] == [4, 1, 2]
    assert "Jobs that had larger nodes than these, so their workers are split: 1." in trace.assumptions


@pytest.mark.parametrize("wrap", [int, lambda number: {"set": True, "infinite": False, "number": number}])
def test_sacct_json(wrap):
    def job(number, start, limit):
        gres = [{"type": "gres", "name": name, "count": 8} for name in ("gpu", "gpu:h100", "gpumem")]
        times = {"submission": 1000, "start": start, "end": 1700, "elapsed": 600, "limit": limit}
        tres = {"allocated": [{"type": "cpu", "name": "", "count": 4}, *gres]}
        return {"job_id": number, "account": "nlp", "allocation_nodes": 2, "time": times, "tres": tres}

    unlimited = {"set": False, "infinite": True, "number": 0}
    text = json.dumps(
        {"meta": {}, "jobs": [job(1, 1100, wrap(30)), job(2, 0, None), job(3, 1100, unlimited)]}
    )
    assert jobs(text) == [("1", "nlp", 1000, 8, 4, 600, 1800), ("3", "nlp", 1000, 8, 4, 600, None)]
    assert read(text).skipped == {"never_started": 1}


HELIOS = """\
job_id,user,vc,gpu_num,cpu_num,node_num,state,submit_time,start_time,end_time,duration,queue
11,uA,vcA,16,64,2,COMPLETED,2020-06-01 10:00:00,2020-06-01 10:00:20,2020-06-01 11:00:20,3600,20
12,uA,vcA,0,4,1,COMPLETED,2020-06-01 10:00:05,2020-06-01 10:00:05,2020-06-01 10:00:15,10,0
13,uB,vcB,1,4,1,FAILED,2020-06-01 10:01:00,2020-06-01 10:01:00,2020-06-01 10:01:00,0,0
14,uB,vcB,4,4,1,CANCELLED,2020-06-01 10:02:00,2020-06-01 10:02:00,2020-06-01 10:07:00,300,0
"""


def test_helios():
    assert jobs(HELIOS) == [("11", "vcA", 0, 16, 8, 3600, None), ("14", "vcB", 120, 4, 4, 300, None)]
    assert read(HELIOS)[1:3] == ("Helios", {"no_gpus": 1, "no_run_time": 1})


def test_acme_seren():
    text = """\
job_id,user,node_num,gpu_num,cpu_num,type,state,submit_time,start_time,end_time,duration,queue,gpu_time
1,u1,1,8,128,SFT,FAILED,2023-03-02 01:00:00+08:00,2023-03-02 01:00:30+08:00,2023-03-02 01:02:30+08:00,120,30,0
"""
    assert jobs(text) == [("1", "", 0, 8, 8, 120, None)]
    assert read(text).assumptions[0].startswith("Second 0 is the first arrival, 2023-03-01T17:00:00Z.")


def test_acme_kalos_counts_the_wait_in_its_durations():
    text = """\
job_id,user,node_num,gpu_num,cpu_num,mem_per_pod_GB,shared_mem_per_pod,type,state,submit_time,start_time,\
end_time,fail_time,stop_time,duration,queue,gpu_time
a,u1,2,16,240,1000,100.0,Eval,COMPLETED,@00:00+00:00,@00:10+00:00,@01:10+00:00,,,70,10.0,1120.0
b,u1,1,1,8,100,,Eval,CANCELLED,@02:00+00:00,,@03:00+00:00,,@03:00+00:00,60,,60.0
c,u1,1,1,8,100,,Eval,FAILED,@04:00+00:00,@04:00+00:00,,@04:09+00:00,,,0.0,
d,u1,1,1,8,100,,Eval,RUNNING,@05:00+00:00,@05:00+00:00,,,,,0.0,
""".replace("@", "2023-05-17 11:")
    assert jobs(text) == [("a", "", 0, 16, 8, 60, None), ("c", "", 240, 1, 1, 9, None)]
    assert read(text)[1:3] == ("Acme", {"never_started": 1, "no_end": 1})


def philly(name, *attempts):
    def time(minute):
        return f"2017-10-07 01:{minute:02}:00" if isinstance(minute, int) else minute

    detail = [{"ip": ip, "gpus": ["gpu0", "gpu1"]} for ip in ("m1", "m2")]
    tries = [{"start_time": time(start), "end_time": time(end), "detail": detail} for start, end in attempts]
    return {"status": "Pass", "vc": "123e45", "jobid": name, "attempts": tries, "submitted_time": time(0)}


PHILLY = [
    philly("a", (1, 3), ("None", 4), (5, None), (10, 15)),
    philly("b"),
    philly("c", (None, None)),
    philly("d", (1, 2), (3, "None")),
]


@pytest.mark.parametrize("text", [json.dumps(PHILLY, indent=4), "\n".join(map(json.dumps, PHILLY))])
def test_philly(text):
    assert jobs(text) == [("a", "123e45", 0, 4, 2, 420, None)]
    assert jobs(text, queue="", nodes="") == [("a", "", 0, 4, 1, 420, None)]
    assert read(text)[1:3] == ("Philly", {"never_started": 2, "no_end": 1})


def test_pai_counts_in_percent():
    text = """\
job_name,task_name,inst_num,status,start_time,end_time,plan_cpu,plan_mem,plan_gpu,gpu_type
j,worker,4.0,Terminated,100.0,700.0,400.0,29.3,50.0,T4
j,ps,1.0,Terminated,100.0,700.0,600.0,29.3,,MISC
k,worker,2.0,Failed,200.0,300.0,600.0,29.3,200.0,V100
"""
    assert jobs(text) == [("j/worker", "", 100, 4, 1, 600, None), ("k/worker", "", 200, 4, 2, 100, None)]


def test_mpijobs():
    def job(name, **status):
        pod = {"spec": {"containers": [{"resources": {"limits": {"nvidia.com/gpu": "4", "cpu": "500m"}}}]}}
        metadata = {"name": name, "namespace": "nlp", "creationTimestamp": f"{DAY}09:00:00Z"}
        spec = {"mpiReplicaSpecs": {"Worker": {"replicas": 3, "template": pod}}}
        return {"kind": "MPIJob", "metadata": metadata, "spec": spec, "status": status}

    start = {"startTime": f"{DAY}09:10:00Z"}
    items = [job("a", **start, completionTime=f"{DAY}09:30:00Z"), job("b", **start), job("c")]
    text = json.dumps({"kind": "List", "items": items})
    assert jobs(text) == [("nlp/a", "nlp", 0, 12, 4, 1200, None)]
    assert read(text).skipped == {"no_end": 1, "never_started": 1}


@pytest.mark.parametrize(
    ("text", "start", "fix"),
    [
        ("JobID|JobName|AllocCPUS|State\n1|a|4|FAILED", "row 1, column Submit: is missing", "sacct -a -X -P"),
        (SACCT.partition("\n")[2], "row 1: there is no header", "leave out -n"),
        (aligned(20), "row 3: sacct has cut", "export with -P"),
        (SACCT[:-60], "row 7: has 7 fields, but the header has 12", "export with"),
        (SACCT.replace("gres/gpu", "license/x"), "the file: has no GPU job", "AccountingStorageTRES"),
        (SACCT.replace(f"{DAY}09:00:00", "Ystday 09:00"), "row 2, column Submit: 'Ystday", "write seconds"),
        (HELIOS.replace(",16,", ",many,"), "row 2, column gpu_num: 'many'", "write one such as 12"),
        (json.dumps(PHILLY)[:200], "line 1, column ", "export it again"),
        (json.dumps([philly("a", ("soon", 2))]), "job 1: is not as Philly writes a job", "'soon'"),
        ('{"jobs": []}', "the file: is JSON, but has no job", "write a table"),
    ],
)
def test_a_bad_history_is_refused_with_its_cause_and_its_fix(text, start, fix):
    message = refusal(text)
    assert message.startswith(start) and fix in message


def test_the_report_says_what_was_skipped_and_assumed(simulate):
    result = simulate(HELIOS, "--gpus-per-node 8")
    assert not result.stderr and result.stdout.splitlines()[-3:] == [
        "Read as a history from Helios.",
        "Skipped 2 rows (1 without GPUs, 1 without run time).",
        "Second 0 is the first arrival, 2020-06-01T10:00:00Z. A date without an offset is taken as UTC.",
    ]
    document = simulate.json(HELIOS, "--gpus-per-node 8")
    assert (document["trace"]["skipped_rows"], document["trace"]["skipped"]["no_gpus"]) == (2, 1)
    assert [job["finish_seconds"] for job in document["jobs"]] == [3630, 3960]
