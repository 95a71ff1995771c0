"""The implementations that the benchmarks compare: how to build for each, and how to run under it."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
CORES = len(os.sched_getaffinity(0))
# By default the provider keeps only 64 unexpected messages, and MPICH hangs in backlog-8.
TCP = {"FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo", "FI_TCP_MAX_SAVED": "8192"}
TIME_LIMIT = 120

Figures = dict[str, float]


@dataclass
class Runtime:
    name: str
    cc: list[str]
    libs: list[str]
    launcher: list[str]
    env: dict[str, str]

    def build(self, source: str, folder: str, suffix: str = "c") -> str:
        program = f"{folder}/{source}.{self.name}"
        command = [*self.cc, "-O2", "-w", f"{HERE}/{source}.{suffix}", "-o", program, *self.libs]
        subprocess.run(command, check=True)
        return program

    def run(self, ranks: int, command: list[str]) -> Figures:
        line = ["timeout", str(TIME_LIMIT), *self.launcher, "-n", str(ranks), *command]
        done = subprocess.run(line, env=os.environ | self.env, text=True, capture_output=True,
                              stdin=subprocess.DEVNULL)
        if done.returncode and self.name == "rmpi":
            sys.exit(f"rmpi failed with status {done.returncode}: {done.stderr[-400:]}")
        if done.returncode:
            print(f"note: {self.name} ended with status {done.returncode}", file=sys.stderr)
        rows = (row.split() for row in done.stdout.splitlines())
        return {r[0]: float(r[1]) for r in rows if len(r) == 2 and r[1][0].isdigit()}


def peers_folder() -> str:
    return subprocess.check_output([HERE / "peers"], text=True).strip()


def peers(suite: str) -> list[Runtime]:
    """Each peer set up for one machine: bound when it fits, yielding when not."""
    root = peers_folder()
    fits = suite not in ("crowded", "bulk", "launch", "network")

    def peer(name: str, prefix: str, libs: list[str], flags: list[str], **env: str) -> Runtime:
        home = f"{root}/{prefix}"
        cc = ["gcc", f"-I{home}/include"]
        if suite == "fortran":
            cc = ["gfortran", f"-I{home}/include/mpi/gfortran/12.4.0", *cc[1:], "-fallow-argument-mismatch"]
            libs = ["-lmpi_usempi_ignore_tkr", "-lmpi_mpifh", *libs] if name == "openmpi" else ["-lmpifort", *libs]
        link = [f"-L{home}/lib", f"-Wl,-rpath,{home}/lib", *libs]
        launcher = [f"{home}/bin/mpiexec", *flags]
        paths = {"PATH": f"{home}/bin:{os.environ['PATH']}", "LD_LIBRARY_PATH": f"{home}/lib"}
        return Runtime(name, cc, link, launcher, paths | env)

    ompi = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "core" if fits else "none"]
    local = {"UCX_TLS": "self,sm"}
    if suite == "network":
        return [peer("mpich", "mpich4", ["-lmpi"], ["-bind-to", "core"], MPIR_CVAR_CH4_NETMOD="ofi",
                     MPIR_CVAR_NOLOCAL="1", **TCP)]
    if suite == "shmem":
        return [peer("oshmem", "openmpi", ["-loshmem", "-lmpi"], ompi, OMPI_MCA_opal_common_ucx_tls="any",
                     OMPI_MCA_opal_common_ucx_devices="any", **local)]
    return [
        peer("openmpi", "openmpi", ["-lmpi"], ompi, OMPI_MCA_pml="ob1", OMPI_MCA_btl="self,sm",
             OMPI_MCA_osc="^ucx", **local),
        peer("mpich", "mpich4" if fits else "mpich", ["-lmpi"], ["-bind-to", "core"] if fits else [], **local,
             **({} if fits else {"MPIR_CVAR_CH4_PROGRESS_THROTTLE": "1",
                                 "MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT": "16"})),
        peer("intel", "impi", ["-lmpi"], ["-bootstrap", "fork", "-hosts", "localhost"],
             I_MPI_FABRICS="shm", **({} if fits else {"I_MPI_THREAD_YIELD": "2", "I_MPI_SPIN_COUNT": "1"})),
    ]


def rmpi(rmpirun: str, wrapper: str = "cc") -> Runtime:
    path = str(Path(rmpirun).resolve())
    return Runtime("rmpi", [path, wrapper], [], [path], {})


def line_time(floor: str) -> float:
    """The nanoseconds that a cache line takes to cross just now, by the program from floor.c."""
    return float(subprocess.check_output([floor, "line"]).split()[1])
