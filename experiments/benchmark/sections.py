"""The sections of the benchmark. Each is a module whose `jobs(seed)` names its measurements."""

import importlib
import warnings

SECTIONS = ("bootstraps", "fits", "paths", "descents", "resources", "interfaces")


def jobs_of(section, seed):
    return importlib.import_module(f"experiments.benchmark.{section}").jobs(seed)


def run_job(section, seed, name):
    warnings.showwarning = lambda *_: None  # Peers set filters of their own.
    return {"job": name, **jobs_of(section, seed)[name]()}
