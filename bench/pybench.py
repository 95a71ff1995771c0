"""Times calls through mpi4py, on buffers and on pickled objects.

pybench.py CASE     prints "CASE NANOSECONDS_PER_OPERATION"
"""

import statistics
import sys
import time
from collections.abc import Callable

from mpi4py import MPI

WORLD = MPI.COMM_WORLD
LEFT, RIGHT = (WORLD.rank - 1) % WORLD.size, (WORLD.rank + 1) % WORLD.size
RECORD = {"step": 3, "values": list(range(40))}
BLOB, OUT, IN = bytes(700_000), bytearray(480), bytearray(480)

CASES: dict[str, Callable[[], object]] = {
    "shift-480": lambda: WORLD.Sendrecv(OUT, RIGHT, 0, IN, LEFT),
    "allreduce-480": lambda: WORLD.Allreduce([OUT, MPI.DOUBLE], [IN, MPI.DOUBLE]),
    "shift-object": lambda: WORLD.sendrecv(RECORD, RIGHT, source=LEFT),
    "shift-object-700k": lambda: WORLD.sendrecv(BLOB, RIGHT, source=LEFT),
    "bcast-object": lambda: WORLD.bcast(RECORD),
    "bcast-object-700k": lambda: WORLD.bcast(BLOB),
    "gather-object": lambda: WORLD.gather(RECORD),
    "alltoall-object": lambda: WORLD.alltoall([RECORD] * WORLD.size),
    "allreduce-object": lambda: WORLD.allreduce(1.5),
}


def slowest(call: Callable[[], object], reps: int) -> float:
    WORLD.Barrier()
    start = time.perf_counter()
    for _ in range(reps):
        call()
    return float(WORLD.allreduce(time.perf_counter() - start, MPI.MAX))


def main(case: str) -> None:
    reps = 4
    while slowest(CASES[case], reps) < 0.02:
        reps *= 2
    seconds = statistics.median(slowest(CASES[case], reps) for _ in range(5))
    if WORLD.rank == 0:
        print(case, 1e9 * seconds / reps)


if __name__ == "__main__":
    main(sys.argv[1])
