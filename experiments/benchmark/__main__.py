"""Times jaxreg against its peers, checks the accuracy of both, and prints the tables for docs/.

    python -m experiments.benchmark [SECTION ...] [--only TEXT] [--seed N]

Each job runs in a new process, so its first call is cold and its peak memory is its own.
"""

import argparse
import multiprocessing
import os
import secrets
import sys
from concurrent.futures import ProcessPoolExecutor

import pandas as pd

from experiments.benchmark.sections import SECTIONS, jobs_of, run_job
from experiments.tables import publish


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"of {', '.join(SECTIONS)}; or gpu")
    parser.add_argument("--only", default="", help="run the jobs whose names contain this")
    parser.add_argument("--seed", type=int, help="of the fresh shapes; by default a new one")
    arguments = parser.parse_args()
    seed = secrets.randbelow(10**6) if arguments.seed is None else arguments.seed
    print(f"Fresh shapes come from --seed {seed}")
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)
    for section in arguments.sections or SECTIONS:
        if section != "gpu":
            os.environ["JAX_PLATFORMS"] = "cpu"
        rows = []
        for name in (name for name in jobs_of(section, seed) if arguments.only in name):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                rows.append(process.submit(run_job, section, seed, name).result())
            print(*rows[-1].values(), sep=" | ", file=sys.stderr, flush=True)
        if rows:
            publish(f"benchmark_{section}", pd.DataFrame(rows))


if __name__ == "__main__":
    main()
