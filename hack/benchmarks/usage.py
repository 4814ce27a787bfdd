"""The usage records of a busy cluster: their size, and the time that a report takes on a real API server."""

import random
import time
from collections.abc import Iterator
from string import ascii_lowercase

import orjson

from admission.accounting.entries import Change, Ending, Holder, Stop
from admission.accounting.journal import Journal
from admission.accounting.ledger import Ledger
from admission.accounting.records import DAY
from admission.model import keys
from admission.model.keys import Json
from admission.planner.view import View
from benchmarks.instruments import Figures
from sandbox import Sandbox
from sandbox.install import Tidegate

JOBS_A_DAY, DAYS, KEPT_DAYS = 10_000, 31, 90
KIND = {"apiVersion": "tidegate.io/v1alpha1", "kind": "UsageRecord"}
STEP = 3600  # between two writes. The controller's are more frequent, which changes little in the pages.
# The mean hours of a job, the random letters in its name, and its resizes.
WORKLOADS = {"jobs of 3 hours": (3, 5, 0), "jobs of a day, 20 random letters, 3 resizes": (24, 20, 3)}


def _job(pick: random.Random, at: float, hours: float, letters: int, resizes: int) -> list[Change | Ending]:
    user, gpus = pick.randrange(500), 1000 * pick.choice([1, 1, 2, 4, 8, 8, 16, 64])
    name = f"{pick.choice(['train', 'sweep', 'eval'])}-{''.join(pick.choices(ascii_lowercase, k=letters))}"
    who = {"queue": f"team-{user % 100}", "user": f"user{user}@example.com"}
    sizes = {"least": gpus, "most": gpus * (2 if resizes else 1), "per_worker": min(gpus, 8000)}
    submitted = round(1000 * (at - pick.expovariate(1 / 600)))
    holder = Holder(f"ns-{user % 100}", "h100", keys.GPU, name, "MPIJob", submitted, 1)._replace(
        **who, **sizes
    )
    end, held = at + pick.expovariate(1 / (3600 * hours)), gpus
    entries: list[Change | Ending] = [Change(at, holder, gpus)]
    for moment in sorted(pick.uniform(at, end) for _ in range(resizes)):
        entries.append(Change(moment, holder, by := gpus if held == gpus else -gpus))
        held += by
    stop = Stop.EVICTED if pick.random() < 0.05 else Stop.ENDED
    return [*entries, Ending(end, holder, stop), Change(end + pick.uniform(0, 5), holder, -held)]


def records(hours: float, letters: int, resizes: int, days: int = DAYS) -> list[Json]:
    pick, began = random.Random(0), (time.time() // DAY - days + 1) * DAY
    ledger, due, pages = Ledger(View(), began), dict[int, list[Change | Ending]](), {}
    journal = Journal(ledger, lambda queue, pool: (128_000, ""), began)
    for _ in range(JOBS_A_DAY * days):
        for each in _job(pick, began + pick.uniform(0, days * DAY), hours, letters, resizes):
            due.setdefault(int((each.at - began) // STEP), []).append(each)
    for step in range(days * DAY // STEP):
        for each in due.get(step, ()):
            if isinstance(each, Ending):
                ledger.endings.append(each)
            else:
                ledger.changes.append(each)
                ledger.amounts[each.holder] += each.by
        ledger.amounts = +ledger.amounts
        pages |= {each["metadata"]["name"]: each for each in journal.advance(began + (step + 1) * STEP)}
        ledger.forget_before(journal.until)
    return list(pages.values())


def run() -> Iterator[tuple[str, Figures]]:
    for name, workload in WORKLOADS.items():
        pages = records(*workload)
        with Sandbox(scheduler=False, controller_manager=False, kubelet=None, operator=False) as box:
            tidegate = Tidegate(box)
            size = sum(len(orjson.dumps(box.api.create(KIND | each))) for each in pages)
            figures = {
                f"{KEPT_DAYS} days of records, MiB": size / 2**20 * KEPT_DAYS / DAYS,
                "records a day": len(pages) / DAYS,
            }
            for line in (
                "usage",
                "usage --by user",
                "usage --by job",
                "usage --by job -o csv",
                "usage --by job -o json",
                "trace",
            ):
                began = time.perf_counter()
                tidegate.cli(*line.split(), "--since", "30d")
                figures[f"{line}, for 30 days, s"] = time.perf_counter() - began
        yield name, figures
