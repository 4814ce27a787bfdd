"""An MPI program: the ranks meet, wait until the file named by the argument exists, and meet again."""

import socket
import sys
import time
from pathlib import Path

from mpi4py import MPI

world = MPI.COMM_WORLD
hosts = world.allgather(socket.gethostname())
if world.rank == 0:
    print("met:", *hosts, flush=True)
while not Path(sys.argv[1]).exists():
    time.sleep(0.1)
total = world.allreduce(world.rank + 1)
if world.rank == 0:
    print("sum:", total, flush=True)
