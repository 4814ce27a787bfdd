"""paced.py SCRIPT [ARGUMENTS]: runs a training script in a worker, at a pace that a test sets with files.

Steps are slow until `hurry` exists. A rank waits, before it reaches Horovod, while `hold-HOSTNAME` exists.
"""

import runpy
import socket
import sys
import time
from pathlib import Path

control = Path(__file__).parent
print(f"starting on {socket.gethostname()}")

import torch  # noqa: E402

backward = torch.Tensor.backward


def slow_backward(loss):
    if not (control / "hurry").exists():
        time.sleep(0.4)
    backward(loss)


while (control / f"hold-{socket.gethostname()}").exists():
    time.sleep(0.1)
torch.Tensor.backward = slow_backward
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
