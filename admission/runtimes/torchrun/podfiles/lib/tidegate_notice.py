"""For a training script that should lose no step when Tidegate resizes or stops its job.

    if tidegate_notice.given():
        save_checkpoint()
        tidegate_notice.leave()

Every rank must call `given` at the same steps. Outside Tidegate it is always false, and costs nothing.
"""

import os
import sys
from typing import Any, NoReturn

EXIT_CODE = 75


def _distributed() -> Any:
    module = sys.modules.get("torch.distributed")
    return module if module and module.is_available() and module.is_initialized() else None


def _on_any_rank(holds: bool) -> bool:
    distributed = _distributed()
    if distributed is None:
        return holds
    torch = sys.modules["torch"]
    backend = str(distributed.get_backend())
    on_cpu = "gloo" in backend or "mpi" in backend or not torch.cuda.is_available()
    votes = torch.tensor([int(holds)], device="cpu" if on_cpu else torch.cuda.current_device())
    distributed.all_reduce(votes)
    return bool(votes.item())


def given() -> bool:
    """Whether the job is asked to save. All ranks get the same answer."""
    path = os.environ.get("TIDEGATE_NOTICE")
    if not path or not _on_any_rank(os.path.exists(path) and os.path.getsize(path) > 0):
        return False
    open(f"{path}.heeded", "w").close()  # From now on the save has the whole drain timeout.
    return True


def leave() -> NoReturn:
    """Waits until every rank has saved, and exits in a way that neither fails nor finishes the job."""
    _on_any_rank(False)
    distributed = _distributed()
    if distributed:
        distributed.destroy_process_group()
    sys.exit(EXIT_CODE)
