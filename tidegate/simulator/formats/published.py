"""The published histories that are tables: SenseTime's Helios, Shanghai AI Lab's Acme and Alibaba's PAI."""

import math

from tidegate.simulator.formats.rows import Cells, Row, TableFormat, given

# Their `queue` is the seconds that a job waited. In Acme's Kalos cluster `duration` includes that wait, so
# the run time is taken from the start and the end.
_SHARED = {
    "name": ("job_id",),
    "id": ("job_id",),
    "submit_seconds": ("submit_time",),
    "gpus": ("gpu_num",),
    "nodes": ("node_num",),
    "start_time": ("start_time",),
    "end_time": ("end_time",),
}
_SIGNATURE = {"jobid", "gpunum", "submittime"}


def _acme(row: Row, raw: Cells) -> Row:
    if not given(row.cells.get("end_time")):
        row.cells["end_time"] = given(raw.get("failtime")) or given(raw.get("stoptime"))
    return row


def _pai(row: Row, raw: Cells) -> Row:
    """A task has `inst_num` instances, each with `plan_gpu` percent of a GPU."""
    try:
        percent, instances = (float(given(raw.get(name)) or 0) for name in ("plangpu", "instnum"))
        per_worker = math.ceil(percent / 100)
        row.cells.update(gpus=str(per_worker * int(instances)), gpus_per_worker=str(per_worker))
    except (ValueError, OverflowError) as error:
        raise ValueError("plan_gpu or inst_num is not a number; write one such as 100.0") from error
    row.cells["name"] = "/".join(filter(None, (raw.get("jobname"), raw.get("taskname"))))
    return row._replace(assumption="are PAI tasks, which arrive when they started and hold whole GPUs")


HELIOS = TableFormat(
    "Helios",
    lambda header: {*_SIGNATURE, "vc"} <= {*header.names},
    _SHARED | {"queue": ("vc",), "run_seconds": ("duration",)},
)
ACME = TableFormat(
    "Acme",
    lambda header: {*_SIGNATURE, "nodenum", "starttime", "endtime"} <= {*header.names},
    _SHARED,
    translate=_acme,
)
PAI = TableFormat(
    "PAI",
    lambda header: {"jobname", "instnum", "plangpu"} <= {*header.names},
    {
        "name": ("job_name",),
        "submit_seconds": ("start_time",),
        "gpus": ("plan_gpu",),
        "start_time": ("start_time",),
        "end_time": ("end_time",),
    },
    translate=_pai,
)
