"""For a training script that should lose no step when Tidegate resizes or stops its job.

    tidegate_notice.report(samples_done, samples_in_all)  # optional
    if tidegate_notice.given():
        save_checkpoint()
        tidegate_notice.leave()

Every rank must call `given` at the same steps. Outside Tidegate it is always false, and costs nothing.
The ranks agree through torch.distributed, Horovod or mpi4py, whichever the script has set up.
"""

import os
import sys
import time
from contextlib import suppress
from typing import Any, Callable, NamedTuple, NoReturn, Optional

EXIT_CODE = 75
# A kubelet posts one Event about a pod every five minutes, once it has posted its first 25.
FIRST_REPORT_AFTER, REPORT_EVERY = 60.0, 300.0
_HOROVODS = ("horovod.torch", "horovod.tensorflow", "horovod.mxnet")


class _World(NamedTuple):
    rank: int
    size: int
    on_any_rank: Callable[[bool], bool]
    close: Callable[[], Any] = bool


def _torch_vote(holds: bool) -> bool:
    torch, distributed = sys.modules["torch"], sys.modules["torch.distributed"]
    backend = str(distributed.get_backend())
    on_cpu = "gloo" in backend or "mpi" in backend or not torch.cuda.is_available()
    votes = torch.tensor([int(holds)], device="cpu" if on_cpu else torch.cuda.current_device())
    distributed.all_reduce(votes)
    return bool(votes.item())


def _world() -> _World:
    torch = sys.modules.get("torch.distributed")
    if torch and torch.is_available() and torch.is_initialized():
        return _World(torch.get_rank(), torch.get_world_size(), _torch_vote, torch.destroy_process_group)
    horovod = next(filter(None, map(sys.modules.get, _HOROVODS)), None)
    if horovod and horovod.is_initialized():
        gather = horovod.allgather_object
        return _World(horovod.rank(), horovod.size(), lambda holds: any(gather(holds, name="tidegate")))
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi and mpi.Is_initialized() and not mpi.Is_finalized():
        ranks = mpi.COMM_WORLD
        return _World(ranks.rank, ranks.size, lambda holds: bool(ranks.allreduce(int(holds))))
    return _World(0, 1, bool)


def given() -> bool:
    """Whether the job is asked to save. All ranks get the same answer."""
    path = os.environ.get("TIDEGATE_NOTICE")
    if not path or not _world().on_any_rank(os.path.exists(path) and os.path.getsize(path) > 0):
        return False
    open(f"{path}.heeded", "w").close()  # From now on the save has the whole drain timeout.
    return True


def leave() -> NoReturn:
    """Waits until every rank has saved, and exits in a way that neither fails nor finishes the job."""
    world = _world()
    world.on_any_rank(False)
    world.close()
    sys.exit(EXIT_CODE)


class _Lap(NamedTuple):
    size: int
    began: float
    done: float
    due: float


_lap: Optional[_Lap] = None


def report(done: float, total: float) -> None:
    """Says how much of the whole job is done, over all its starts. It is cheap enough for every step.

    Count something that does not change with the number of ranks, such as samples.
    """
    global _lap
    world, now, part = _world(), time.monotonic(), min(1.0, max(0.0, done / total)) if total > 0 else 0.0
    if _lap is None or _lap.size != world.size or part < _lap.done:
        _lap = _Lap(world.size, now, part, now + FIRST_REPORT_AFTER)
    elif now >= _lap.due and not world.rank:
        rate = (part - _lap.done) / (now - _lap.began)
        _lap = _lap._replace(due=now + REPORT_EVERY)
        here = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
        with suppress(OSError), open(os.path.join(here, "uid")) as uid:
            path = f"/dev/shm/tidegate-{uid.read().strip()}.report"
            with open(path, "w") as file:
                file.write(f"tidegate: progress {part:.6f} rate {rate:.4g} processes {world.size}\n")
