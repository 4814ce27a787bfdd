"""saving_ranks.py CHECKPOINT END: an MPI program that saves only on notice, and ends once END exists.

With --signal it goes by SIGUSR1 and knows nothing of Tidegate, as a script for Slurm does.
"""

import signal
import sys
import time
from pathlib import Path

from mpi4py import MPI

world, signals = MPI.COMM_WORLD, []
checkpoint, end = map(Path, sys.argv[1:3])
if by_signal := "--signal" in sys.argv:
    signal.signal(signal.SIGUSR1, lambda *_: signals.append(1))
else:
    import tidegate_notice

step = int(checkpoint.read_text()) if checkpoint.exists() else 0
while not world.bcast(end.exists()):
    time.sleep(0.1)
    step += 1
    if world.rank == 0:
        with checkpoint.with_suffix(".steps").open("a") as steps:
            print(step, file=steps)
    if world.allreduce(len(signals)) if by_signal else tidegate_notice.given():
        time.sleep(3)  # longer than the pods' own grace period
        if world.rank == 0:
            checkpoint.write_text(str(step))
        if not by_signal:
            tidegate_notice.leave()
        world.barrier()
        sys.exit(75)
