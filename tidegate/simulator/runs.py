"""The two replays of a trace: Tidegate's and the rigid one. For a long trace they run side by side."""

import gc
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

from tidegate.simulator.progress import progress
from tidegate.simulator.replay import Outcomes, replay, replay_rigid
from tidegate.simulator.setting import Setting
from tidegate.simulator.trace import TraceJob

LONG = 2000  # jobs
YOUNG_OBJECTS = 100_000  # With Python's default, a third of the time goes to looking for cycles.


def _collect_seldom() -> None:
    gc.freeze()
    gc.set_threshold(YOUNG_OBJECTS, 50, 100)


def replay_both(jobs: list[TraceJob], setting: Setting) -> tuple[Outcomes, Outcomes]:
    if len(jobs) < LONG:
        with progress("Replaying", len(jobs)) as step:
            outcomes = replay(jobs, setting, step)
        with progress("Replaying rigid", len(jobs)) as step:
            return outcomes, replay_rigid(jobs, setting, step)
    _collect_seldom()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _collect_seldom) as process:
        rigid = process.submit(replay_rigid, jobs, setting)
        with progress("Replaying", len(jobs)) as step:
            outcomes = replay(jobs, setting, step)
        return outcomes, rigid.result()
