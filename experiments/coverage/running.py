"""Runs one cell in a worker."""

import sys
import warnings

import jaxreg


def run_cell(job):
    function, *arguments = job
    warnings.simplefilter("ignore", jaxreg.JaxregWarning)
    row = function(*arguments)
    print(*row.values(), sep=" | ", file=sys.stderr, flush=True)
    return row
