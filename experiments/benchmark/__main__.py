"""Times jaxreg against its peers, checks the accuracy of both, and prints the tables for docs/.

    python -m experiments.benchmark [SECTION ...] [--only TEXT] [--seed N]
    python -m experiments.benchmark [SECTION ...] --against DIR [--seconds S]

Each job runs in a new process with no kept programs, so its first call is cold, compilation
included, and its peak memory is its own.
R's fixest and mgcv are shown if `Rscript` is on the PATH, and superglm if it is installed.
With --against there are no peers: jaxreg is timed here and in another checkout.
"""

import argparse
import multiprocessing
import os
import secrets
import sys
from concurrent.futures import ProcessPoolExecutor

import pandas as pd

from experiments.benchmark import against, timing
from experiments.benchmark.sections import DENSE, SECTIONS, jobs_of, row_of, run_job
from experiments.tables import publish


def against_peers(section, seed, only):
    for name in (name for name in jobs_of(section, seed) if only in name):
        spawn = multiprocessing.get_context("spawn")
        with timing.new_machine(), ProcessPoolExecutor(1, spawn) as process:
            yield row_of(name, process.submit(run_job, section, seed, name).result)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sections", nargs="*", help=f"of {', '.join(SECTIONS)}; or gpu")
    parser.add_argument("--only", default="", help="run the jobs whose names contain this")
    parser.add_argument("--seed", type=int, help="of the fresh shapes; by default a new one")
    parser.add_argument("--against", metavar="DIR", help="by default for the first six sections")
    parser.add_argument("--seconds", type=float, default=3, help="for each job, with --against")
    arguments = parser.parse_args()
    seed = secrets.randbelow(10**6) if arguments.seed is None else arguments.seed
    print(f"Fresh shapes come from --seed {seed}")
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)
    failed, other = False, arguments.against
    for section in arguments.sections or (DENSE if other else SECTIONS):
        if section != "gpu":
            os.environ["JAX_PLATFORMS"] = "cpu"
        chosen, rows = (section, seed, arguments.only), []
        for row in (
            against.rows(*chosen, other, arguments.seconds) if other else against_peers(*chosen)
        ):
            print(*row.values(), sep=" | ", file=sys.stderr, flush=True)
            rows.append(row)
            failed |= "failed" in row
        if rows:
            publish(
                f"{'against' if other else 'benchmark'}_{section}", pd.DataFrame(rows, dtype=object)
            )
    return failed


if __name__ == "__main__":
    sys.exit(main())
