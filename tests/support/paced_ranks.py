"""paced_ranks.py SCRIPT [ARGUMENTS]: runs a rank of torchrun's as a test says with files, and logs to `log`.

Steps are slow until `hurry` exists. With `deaf` the script ignores the notice, and while `slow-save` exists
a save that follows the notice does not end.
"""

import os
import runpy
import socket
import sys
import time
from pathlib import Path

control = Path(__file__).parent


def log(text, **_):
    with (control / "log").open("a") as file:
        file.write(f"{time.time()} {text}\n")


log(f"rank {os.environ['RANK']} starts on {socket.gethostname()}")

import tidegate_notice  # noqa: E402
import torch  # noqa: E402

backward, save, given = torch.Tensor.backward, torch.save, tidegate_notice.given


def slow_backward(loss):
    if not (control / "hurry").exists():
        time.sleep(0.4)
    backward(loss)


def slow_save(*arguments):
    if os.path.exists(os.environ["TIDEGATE_NOTICE"] + ".heeded"):
        log("saving on notice")
        while (control / "slow-save").exists():
            time.sleep(0.1)
    save(*arguments)


torch.Tensor.backward, torch.save = slow_backward, slow_save
tidegate_notice.given = lambda: not (control / "deaf").exists() and given()
del sys.argv[0]
runpy.run_path(sys.argv[0], {"print": log}, "__main__")
